"""The Ray executor: a placement group reserves room for each piece of work, and one actor a node does it."""

"""A check is a function of a case, or a rule over a script's lines, and a line in `audits/table.py`."""

"""Runs jobs on Ray. A placement group reserves CPUs and memory on a node, and that node's actor runs the job."""

"""Reads SWE-bench's datasets and predictions, grades with its parsers, and converts its rows into tasks."""

"""Audits graded trials, to tell which passes were earned and which failures were fair.

Only the `judge` package calls a model.
"""

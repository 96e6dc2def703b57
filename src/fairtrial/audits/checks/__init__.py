"""The audit checks that need no model.

A check is either a function of an `AuditCase`, or a rule that reads the lines of a `ParsedScript`. To add one, write it
here and list it in `audits/registry.py`.
"""

"""Reads the result of each test from a verifier's reports and output.

This package has the formats that many runners share: CTRF, JUnit XML and TAP. A format that only one runner writes is
read in its language's file, such as pytest's output in `languages/python.py`.
"""

"""Imports and exports results in other tools' formats: Harbor, SWE-bench, transcripts and tables."""

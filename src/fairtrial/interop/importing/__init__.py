"""Recognises results that other tools wrote, and stores them as runs."""

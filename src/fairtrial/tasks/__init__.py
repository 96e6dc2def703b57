"""Reads, checks, hashes and archives task folders, in Harbor's format or the plain layout."""

"""The agent CLIs: for each, what to install, how to start it, and where its log is."""

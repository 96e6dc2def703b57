"""The runtime on the Docker Engine API."""

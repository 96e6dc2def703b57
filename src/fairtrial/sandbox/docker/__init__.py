"""The `docker` runtime, and the client for the Docker Engine API that `local` also gets images from."""

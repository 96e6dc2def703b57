# One image for a cluster's head, its workers and the driver. From a clone: docker build -f deploy/Dockerfile .
FROM python:3.12-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap passt && rm -rf /var/lib/apt/lists/*
RUN --mount=source=.,target=/source pip install --no-cache-dir '/source[ray,postgres,s3]' 'ray[default]==2.61.0'

# PostgreSQL and an S3 server, for a store that several machines share. See docs/scale.md.
name: fairtrial

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    command: postgres -c max_connections=500
    environment:
      POSTGRES_USER: fairtrial
      POSTGRES_PASSWORD: ${PGPASSWORD:?choose a password for the database}
    ports:
      - ${LISTEN_ON:-127.0.0.1}:5432:5432
    volumes:
      - records:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready -h 127.0.0.1 -U fairtrial
      interval: 2s
      retries: 30

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # SeaweedFS's other ports ask for no credentials. Publish none of them.
    command: server -s3 -ip=127.0.0.1 -s3.ip.bind=0.0.0.0
    environment:
      AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a key id for the bucket}
      AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret for the bucket}
    ports:
      - ${LISTEN_ON:-127.0.0.1}:8333:8333
    volumes:
      - artifacts:/data
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1:8333/healthz
      interval: 2s
      retries: 30

volumes:
  records:
  artifacts:

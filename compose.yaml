# One project on one machine. docs/deploying.md describes the file .env that this needs.
name: travel-dagster

x-container: &container
  build:
    context: .
    args:
      EXTRAS: ${EXTRAS:-serve}
  user: ${RUN_AS:?Set it in .env to the UID:GID that owns the project}
  init: true
  restart: unless-stopped
  env_file: .env
  environment:
    DAGSTER_HOME: ${PROJECT}/.dagster
    TRAVEL_DAGSTER_PROJECT: ${PROJECT}
    TRAVEL_DAGSTER_WEBSERVER: ui:3000
  # The paths are those of the host, so that travel.toml works on both sides.
  volumes:
    - ${PROJECT:?Set it in .env to the absolute path of the project}:${PROJECT}
    - ${DATA:?Set it in .env to the absolute path of the input files}:${DATA}:ro

services:
  # Loads the assets for the UI and the daemon, and executes their runs.
  code:
    <<: *container
    command: dagster code-server start --host 0.0.0.0 --port 4000 --module-name travel_dagster.assets.workspace
    healthcheck:
      test: dagster api grpc-health-check --host code --port 4000
      interval: 60s
      start_period: 5m

  # The UI has no login, so it is published only to this machine.
  ui:
    <<: *container
    command: dagster-webserver --host 0.0.0.0 --port 3000 --grpc-host code --grpc-port 4000
    depends_on:
      code:
        condition: service_healthy
    ports:
      - 127.0.0.1:3000:3000

  daemon:
    <<: *container
    command: dagster-daemon run --grpc-host code --grpc-port 4000
    depends_on:
      code:
        condition: service_healthy

  # Put a proxy with TLS in front of it before you publish it to other machines.
  service:
    <<: *container
    command: travel-dagster serve ${PROJECT} --host 0.0.0.0 --port 8000
    healthcheck:
      test: python -c "import urllib.request; urllib.request.urlopen('http://service:8000/health')"
      start_period: 5m
    stop_grace_period: 60s
    ports:
      - 127.0.0.1:8000:8000

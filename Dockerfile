# One image for the Dagster UI, its daemon and the service. See docs/deploying.md.
FROM python:3.11-slim-bookworm

# The extras to install, such as "serve,postgresql".
ARG EXTRAS=serve

RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode \
        --constraints /source/requirements.lock "/source[${EXTRAS}]"

# The container can run under a user id that has no name or home directory.
ENV USER=travel-dagster HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1
ENV DAGSTER_DISABLE_TELEMETRY=1 GX_ANALYTICS_ENABLED=false
USER nobody
WORKDIR /tmp
CMD ["travel-dagster", "--help"]

# From the repository's root:
#   docker build -f docker/Dockerfile --target site -t fedntcp-site .
#   docker build -f docker/Dockerfile --target coordinator -t fedntcp-coordinator .
# For a graphics card, add: --build-arg TORCH=cuda

FROM python:3.11-slim-bookworm AS build
ARG TORCH=cpu
COPY . /source
RUN python -m venv /opt/fedntcp \
 && if [ "$TORCH" = cpu ]; then /opt/fedntcp/bin/pip install --no-cache-dir --no-deps --constraint /source/constraints.txt \
        --index-url https://download.pytorch.org/whl/cpu torch; fi \
 && /opt/fedntcp/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim-bookworm AS base
COPY --from=build /opt/fedntcp /opt/fedntcp
RUN useradd --uid 10001 --no-create-home fedntcp \
 && install -d -o fedntcp -g fedntcp -m 700 /work
# Caches go to /tmp, so the root file system can be read-only.
ENV PATH=/opt/fedntcp/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1
USER 10001
WORKDIR /work

# Mount the folder with site.toml at /work. No port is opened.
FROM base AS site
ENTRYPOINT ["fedntcp", "site"]
CMD ["run", "site.toml"]

# Mount the folder with coordinator.state and the studies at /work.
FROM base AS coordinator
EXPOSE 8443
ENTRYPOINT ["fedntcp", "server"]
CMD ["start"]

# From the repository's root: docker build -f deploy/Dockerfile -t mahalo .
FROM python:3.11-slim AS base
ENV NUMBA_CACHE_DIR=/var/cache/mahalo NUMBA_CPU_FEATURES=""

# Numba's cache holds for one named processor. Naming a family lets it hold wherever the image runs.
FROM base AS amd64
ENV NUMBA_CPU_NAME=x86-64-v3
FROM base AS arm64
ENV NUMBA_CPU_NAME=generic

FROM ${TARGETARCH}
RUN --mount=target=/source pip install --no-cache-dir '/source[avro,msk]' \
    && useradd --uid 10001 --create-home mahalo \
    && install -d -o mahalo "$NUMBA_CACHE_DIR"
USER 10001
WORKDIR /home/mahalo
# Compiles the kernels into the cache. Numba only reads a cache that it could also write.
RUN mahalo demo --duration 0 --port 0 \
    && python -c 'import mahalo; mahalo.Detector(interval="1s").process([[1.0]], times=[0])'

ENV MAHALO_HTTP__HOST=0.0.0.0
EXPOSE 9464
ENTRYPOINT ["mahalo"]
CMD ["run"]

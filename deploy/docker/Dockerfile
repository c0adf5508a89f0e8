# From the root of the checkout:
#
#   docker build -f deploy/docker/Dockerfile -t weft:0.1.0 .
#   docker build -f deploy/docker/Dockerfile -t weft:0.1.0-cuda --build-arg DEVICE=cuda .

ARG DEVICE=cpu

FROM debian:12-slim AS cpu-build
FROM debian:12-slim AS cpu-run
FROM nvidia/cuda:12.8.1-devel-ubuntu24.04 AS cuda-build
# It has NCCL and cuBLAS.
FROM nvidia/cuda:12.8.1-runtime-ubuntu24.04 AS cuda-run

FROM ${DEVICE}-build AS build
ARG DEVICE
COPY . /weft
RUN /weft/tools/package.sh -DWEFT_CUDA="$(test "$DEVICE" = cuda && echo ON || echo OFF)"

FROM ${DEVICE}-run
RUN --mount=from=build,source=/weft/build/packages,target=/packages \
    apt-get update && \
    apt-get install -y --no-install-recommends /packages/weft_*.deb && \
    rm -rf /var/lib/apt/lists/* && \
    install -d -o 10001 -g 10001 /cache /state /pki
USER 10001:10001
ENV WEFT_CACHE_DIR=/cache
EXPOSE 7070 8080
ENTRYPOINT ["weft"]

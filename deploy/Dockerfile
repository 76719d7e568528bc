# One image for the API, the scheduler and the workers. The CUDA libraries come as wheels, so the base needs no toolkit.
ARG BASE=nvidia/cuda:13.0.1-base-ubuntu24.04
FROM ${BASE}

RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && useradd --uid 10001 --create-home kmdr \
    && install -d -o kmdr -g kmdr /data /cache
ENV PATH=/opt/venv/bin:$PATH

WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY kmdr_service kmdr_service
ARG TARGET=".[gpu]"
RUN pip install --no-cache-dir --constraint constraints.txt "${TARGET}"

WORKDIR /app
COPY deploy/probe.py deploy/

ENV CUPY_CACHE_DIR=/cache/cupy NUMBA_CACHE_DIR=/cache/numba KMDR_DATA_DIR=/data PYTHONUNBUFFERED=1
USER kmdr
# A new cache volume starts with these. The CPU's code is for the kind of processor that builds the image.
ARG PRECOMPILE="cpu 80 89 90a"
RUN python -m kmdr_service.cluster.precompile ${PRECOMPILE}
CMD ["kmdr", "serve"]

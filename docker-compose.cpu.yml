# The same service without GPUs:
#   KMDR_API_KEY=... docker compose -f docker-compose.yml -f docker-compose.cpu.yml up --build

x-cpu-image: &cpu-image
  build:
    args:
      BASE: ubuntu:24.04
      TARGET: "."
      PRECOMPILE: cpu

services:
  scheduler: *cpu-image

  worker:
    <<: *cpu-image
    # One task at a time, which spreads over KMDR_THREADS cores by itself.
    command:
      - dask
      - worker
      - tcp://${INTERNAL_SCHEDULER_HOST:-scheduler}:${INTERNAL_SCHEDULER_PORT:-8786}
      - --nworkers=1
      - --nthreads=1
      - --memory-limit=${KMDR_WORKER_MEMORY:-1.0} # a share of the container's memory, or a size such as 16GiB
      - --no-dashboard
      - --dashboard-address=127.0.0.1:${INTERNAL_WORKER_PORT:-8790}
    environment:
      KMDR_THREADS: ${KMDR_THREADS:-}
    deploy: !reset {}

  api:
    <<: *cpu-image
    environment:
      KMDR_DEVICE: cpu
    deploy: !reset {}

# The API, a Dask scheduler with its dashboard, and one worker for each GPU, on one data volume.
#   KMDR_API_KEY=... docker compose up --build
# docs/deployment.md describes the variables, and docker-compose.cpu.yml runs the same on CPUs.
name: kmdr

x-service: &service
  build:
    context: .
    dockerfile: deploy/Dockerfile
  # A worker exits when its scheduler does, and must come back with it.
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - data:/data
    - cache:/cache

x-gpus: &gpus
  resources:
    reservations:
      devices:
        - { driver: nvidia, count: all, capabilities: [gpu] }

x-health: &health
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 5m # a machine that the image's kernels are not for compiles its own

services:
  scheduler:
    <<: *service
    command:
      - dask
      - scheduler
      - --preload=kmdr_service.cluster.local # or it grows with each job
      - --host=${INTERNAL_BIND:-0.0.0.0}
      - --port=${INTERNAL_SCHEDULER_PORT:-8786}
      - --dashboard-address=${INTERNAL_BIND:-0.0.0.0}:${KMDR_DASHBOARD_PORT:-8787}
    environment:
      DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL: 2 minutes
    # Whoever reaches the scheduler's own port can run code, so it is never published. The dashboard has no login.
    ports:
      - 127.0.0.1:${KMDR_DASHBOARD_PORT:-8787}:${KMDR_DASHBOARD_PORT:-8787}
    healthcheck:
      <<: *health
      test: [CMD, python, deploy/probe.py, "${KMDR_DASHBOARD_PORT:-8787}", /health]

  worker:
    <<: *service
    # Workers listen on the interface that leads to the scheduler.
    command:
      - dask
      - cuda
      - worker
      - &scheduler tcp://${INTERNAL_SCHEDULER_HOST:-scheduler}:${INTERNAL_SCHEDULER_PORT:-8786}
      - --no-dashboard
      - --dashboard-address=127.0.0.1:${INTERNAL_WORKER_PORT:-8790}
    deploy: *gpus
    depends_on:
      scheduler: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, deploy/probe.py, "${INTERNAL_WORKER_PORT:-8790}", /health]

  api:
    <<: *service
    command: [kmdr, serve]
    environment:
      KMDR_API_KEY: ${KMDR_API_KEY:?set KMDR_API_KEY to a secret, for instance from openssl rand -hex 32}
      KMDR_HOST: ${INTERNAL_BIND:-0.0.0.0}
      KMDR_PORT: ${KMDR_PORT:-8000}
      KMDR_DATA_DIR: ${INTERNAL_DATA:-/data}
      KMDR_SCHEDULER: *scheduler
      KMDR_DEVICE: cuda
      DASK_DISTRIBUTED__DASHBOARD__LINK: ${KMDR_DASHBOARD_LINK:-http://127.0.0.1:${KMDR_DASHBOARD_PORT:-8787}/status}
    deploy: *gpus
    ports:
      - ${KMDR_PUBLISH:-127.0.0.1}:${KMDR_PORT:-8000}:${KMDR_PORT:-8000}
    # Prediction needs no cluster, so the API does not wait for a healthy one.
    depends_on: [scheduler]
    healthcheck:
      <<: *health
      test: [CMD, python, deploy/probe.py, "${KMDR_PORT:-8000}", /readyz]

volumes:
  data:
  cache:

# Copy .env.example to .env and fill it in; then: docker compose up --build --scale worker=2
name: tidewire

x-service: &service
  build: .
  restart: unless-stopped
  init: true
  stop_grace_period: 140s # TIDEWIRE_SHUTDOWN_GRACE_S, and time to hand over
  ulimits:
    nofile: 200000
  depends_on:
    redis:
      condition: service_healthy
    postgres:
      condition: service_healthy
  volumes:
    - ./config:/home/tidewire/config:ro # for TIDEWIRE_UPSTREAMS=config/upstreams.toml and the like

x-settings: &settings
  TIDEWIRE_REDIS_URL: redis://redis:6379/0
  TIDEWIRE_DATABASE_URL: ${TIDEWIRE_DATABASE_URL:-postgresql://tidewire@postgres:5432/tidewire}
  TIDEWIRE_RETENTION_S: ${TIDEWIRE_RETENTION_S:-}
  TIDEWIRE_UPSTREAMS: ${TIDEWIRE_UPSTREAMS:-}
  TIDEWIRE_LOG_LEVEL: ${TIDEWIRE_LOG_LEVEL:-}
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
  OTEL_EXPORTER_OTLP_HEADERS: ${OTEL_EXPORTER_OTLP_HEADERS:-}
  TIDEWIRE_WEBHOOK_SECRET: ${TIDEWIRE_WEBHOOK_SECRET:-}
  TIDEWIRE_WEBHOOK_ALLOW_HOSTS: ${TIDEWIRE_WEBHOOK_ALLOW_HOSTS:-}

x-tokens: &tokens
  TIDEWIRE_SECRET: ${TIDEWIRE_SECRET:?set it in .env, to 32 or more random characters}
  TIDEWIRE_EXTRA_SECRETS: ${TIDEWIRE_EXTRA_SECRETS:-}

x-often: &often
  interval: 5s
  timeout: 3s
  start_period: 20s

# Only nginx publishes a port. Redis and PostgreSQL have no password, and must stay on this file's network.
services:
  redis:
    image: redis:7
    command: redis-server --appendonly yes --appendfsync always --save "" --maxmemory ${REDIS_MAXMEMORY:-2gb} --maxmemory-policy noeviction
    restart: unless-stopped
    volumes:
      - redis:/data
    healthcheck:
      <<: *often
      test: [CMD, redis-cli, -e, ping]

  postgres:
    image: postgres:17
    command: postgres -c shared_buffers=256MB -c max_wal_size=2GB
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: tidewire
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *often
      # Over TCP, because the image sets itself up with a server that listens only on a local socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, tidewire]

  api:
    <<: *service
    command: tidewire api --host 0.0.0.0 --metrics-port 9100
    environment:
      <<: [*settings, *tokens]
      TIDEWIRE_API_KEYS: ${TIDEWIRE_API_KEYS:?set it in .env, as tenant:key}
      TIDEWIRE_PUBLIC_URL: ${TIDEWIRE_PUBLIC_URL:-http://127.0.0.1:8080}
      TIDEWIRE_WS_URL: ${TIDEWIRE_WS_URL:-ws://127.0.0.1:8080}
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]

  broadcaster:
    <<: *service
    command: tidewire broadcaster --host 0.0.0.0 --metrics-port 9101
    environment:
      <<: [*settings, *tokens]
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8001/readyz')"]

  worker:
    <<: *service
    command: tidewire worker --host 0.0.0.0 --metrics-port 9102
    env_file:
      - path: .env.worker # the keys that the upstreams file names, which only workers may have
        required: false
    environment:
      <<: *settings
      TIDEWIRE_TOOLS: ${TIDEWIRE_TOOLS:-}
      TIDEWIRE_HTTP_TOOLS: ${TIDEWIRE_HTTP_TOOLS:-}
      TIDEWIRE_TOOL_TENANTS: ${TIDEWIRE_TOOL_TENANTS:-}
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
      TIDEWIRE_UPSTREAM_URL: ${TIDEWIRE_UPSTREAM_URL:-}
      TIDEWIRE_FALLBACK_UPSTREAM_URL: ${TIDEWIRE_FALLBACK_UPSTREAM_URL:-}
      TIDEWIRE_FALLBACK_UPSTREAM_KEY: ${TIDEWIRE_FALLBACK_UPSTREAM_KEY:-}
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9102/metrics')"]

  nginx:
    image: nginx:stable
    command: nginx -g "daemon off;"
    restart: unless-stopped
    stop_grace_period: 10s
    ports:
      - ${TIDEWIRE_LISTEN:-127.0.0.1:8080}:8080
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/nginx.conf:ro
    # nginx looks its upstreams' addresses up once, so it restarts when they do.
    depends_on:
      api:
        condition: service_healthy
        restart: true
      broadcaster:
        condition: service_healthy
        restart: true
    healthcheck:
      <<: *often
      test: [CMD, curl, -fsS, "http://127.0.0.1:8080/healthz"]

volumes:
  redis:
  postgres:

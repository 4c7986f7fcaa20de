# Stepwell on one machine, with Prometheus and Grafana. docs/guides/deploy.md builds the image and makes the .env file.
name: stepwell

x-service: &service
  image: ${STEPWELL_IMAGE:-stepwell:0.2.0}
  restart: unless-stopped
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # STEPWELL_SCHEDULER__GRACE, and time to close.
  stop_grace_period: 70s
  healthcheck: &healthcheck
    test:
      - CMD
      - python
      - -c
      - |
        import grpc
        from grpc_health.v1 import health_pb2 as pb, health_pb2_grpc as rpc
        reply = rpc.HealthStub(grpc.insecure_channel("localhost:50050")).Check(pb.HealthCheckRequest(), timeout=5)
        assert reply.status == reply.SERVING
    interval: 10s
    timeout: 10s
    start_period: 3m

x-settings: &settings
  STEPWELL_AUTH__SECRET: ${STEPWELL_AUTH__SECRET:?set it in deploy/.env, as docs/guides/deploy.md shows}
  STEPWELL_ADDRESS: scheduler:50051
  STEPWELL_SCHEDULER_ADDRESS: scheduler:50051
  STEPWELL_STATE_ADDRESS: state:50052
  STEPWELL_TOOLGATEWAY_ADDRESS: toolgateway:50053
  STEPWELL_OBSERVER_ADDRESS: observer:50054
  STEPWELL_SCHEDULER__GRACE: 60s

x-with-stores: &with-stores
  <<: *service
  environment:
    <<: *settings
    STEPWELL_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in deploy/.env, as docs/guides/deploy.md shows}@redis:6379
    STEPWELL_DATABASE_URL: postgresql://stepwell:${POSTGRES_PASSWORD:?set it in deploy/.env, as docs/guides/deploy.md shows}@postgresql:5432/stepwell
  healthcheck:
    <<: *healthcheck
    # These migrate an earlier release's data before they listen.
    start_period: 1h
  depends_on:
    redis: {condition: service_healthy}
    postgresql: {condition: service_healthy}

services:
  scheduler:
    <<: *service
    command: [serve, scheduler, --host=0.0.0.0, --health-port=50050]
    environment:
      <<: *settings
      STEPWELL_SECRETS_KEY: ${STEPWELL_SECRETS_KEY:?set it in deploy/.env, as docs/guides/deploy.md shows}
      # Passed on from .env or the shell, if they are set.
      STEPWELL_MODEL:
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8123:8123"]
    # It waits out a migration. Compose stops in the reverse order, so a scheduler can hand its runs back.
    depends_on:
      state: {condition: service_healthy}
      toolgateway: {condition: service_healthy}

  state:
    <<: *with-stores
    command: [serve, state, --host=0.0.0.0, --health-port=50050]

  toolgateway:
    <<: *with-stores
    command: [serve, toolgateway, --host=0.0.0.0, --health-port=50050]

  observer:
    <<: *with-stores
    command: [serve, observer, --host=0.0.0.0, --health-port=50050]
    ports: ["127.0.0.1:8124:8124"]

  redis:
    image: redis:7.4.6-alpine
    restart: unless-stopped
    command: >-
      redis-server --bind 0.0.0.0 --dir /data --appendonly yes --appendfsync always
      --requirepass "${REDIS_PASSWORD:?set it in deploy/.env, as docs/guides/deploy.md shows}"
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in deploy/.env, as docs/guides/deploy.md shows}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, -h, localhost, ping]
      interval: 2s
      start_period: 3m

  postgresql:
    image: pgvector/pgvector:0.8.1-pg17-bookworm
    restart: unless-stopped
    command: [postgres, --listen_addresses=0.0.0.0]
    user: "999:999"
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Parallel queries and index builds can need more than the default of 64 MB.
    shm_size: 256mb
    stop_grace_period: 60s
    environment:
      POSTGRES_USER: stepwell
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env, as docs/guides/deploy.md shows}
      PGDATA: /var/lib/postgresql/data
    volumes: ["postgresql:/var/lib/postgresql/data"]
    healthcheck:
      # By TCP, since the server that the image runs while it makes the database answers on the Unix socket.
      test: [CMD, pg_isready, --host=localhost, --username=stepwell]
      interval: 2s
      start_period: 3m

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.compose.yml, --storage.tsdb.path=/prometheus]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.2.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env, as docs/guides/deploy.md shows}
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes:
  redis:
  postgresql:
  prometheus:
  grafana:

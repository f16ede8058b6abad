# The demo with a PostgreSQL state, watched by Prometheus and Grafana.
# It is for a laptop: the password is public, anyone may view Grafana, and ports are on loopback.
name: sweeper-demo

services:
  sweeper:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    command: [demo, /tmp/demo, --keep-running, --listen, "0.0.0.0:9464"]
    environment:
      SWEEPER_DEMO_STATE: postgresql://sweeper:demo-only@postgres/sweeper
      SWEEPER_CONFIG: /tmp/demo/sweeper.toml
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 40s
    ports: ["127.0.0.1:9464:9464"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: sweeper
      POSTGRES_PASSWORD: demo-only
    tmpfs: [/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, since the server that sets the database up listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sweeper]
      interval: 2s
      retries: 30

  prometheus:
    image: prom/prometheus:v2.53.4
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../grafana/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
    volumes:
      - ../../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../../grafana/dashboards:/var/lib/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

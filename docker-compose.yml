# HAProxy in front of any number of workers. See docs/deploy.md.
#   export MELWIRE_API_KEY=$(openssl rand -hex 24)
#   docker compose up --detach --wait --scale worker=2
name: melwire

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-key: &key
  MELWIRE_API_KEY: "${MELWIRE_API_KEY:?choose a key, such as the output of openssl rand -hex 24}"

x-build: &build
  context: .
  dockerfile: deploy/Dockerfile

services:
  worker:
    <<: *confined
    build: *build
    restart: unless-stopped
    environment:
      <<: *key
      MELWIRE_WORKERS: ${MELWIRE_WORKERS:-2}  # threads; by default, each container would count all the machine's cores
      MELWIRE_ALLOW_PLAINTEXT: 1  # TLS ends at HAProxy, and no port of a worker is published
      MELWIRE_DRAIN_NOTICE_SECONDS: 4
    stop_grace_period: 30s
    volumes:
      - model:/var/cache/melwire
      - /var/spool/melwire  # uploads, which may be larger than memory
      - /tmp

  balancer:
    <<: *confined
    image: haproxy:2.6-alpine
    restart: unless-stopped
    environment:
      BALANCER_HOST: 0.0.0.0
      BALANCER_PUBLISHED_HOST: ${MELWIRE_PUBLISH:-127.0.0.1}  # beyond loopback, HAProxy starts only with TLS
      BALANCER_PEM: ${MELWIRE_PEM:+/run/balancer.pem}
      BALANCER_ALLOW_PLAINTEXT: ${BALANCER_ALLOW_PLAINTEXT:-}
      STATUS_HOST: 0.0.0.0
    ports:
      - ${MELWIRE_PUBLISH:-127.0.0.1}:8800:8800
      - ${MELWIRE_PUBLISH:-127.0.0.1}:8801:8801
    volumes:
      - ./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
      - ${MELWIRE_PEM:-/dev/null}:/run/balancer.pem:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8404/readyz"]
      interval: 5s
      start_period: 30m

  load:
    <<: *confined
    profiles: [load]
    build: *build
    command: [load, /speech/speech.tsv, --server, "grpc://balancer:8801", --streams, "${STREAMS:-20}"]
    environment:
      <<: *key
      MELWIRE_ALLOW_PLAINTEXT: 1  # the key stays on the Compose network
    volumes:
      - ./tests/speech:/speech:ro
    healthcheck:
      disable: true
    depends_on:
      balancer:
        condition: service_healthy

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: prom/prometheus:v2.42.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - metrics:/prometheus

  grafana:
    <<: *confined
    profiles: [monitoring]
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      # There is no account, and so no default password. Anonymous access is read-only.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/melwire/dashboard.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/melwire.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/melwire/dashboard.json:ro
      - /var/lib/grafana
      - /tmp

volumes:
  model:
  metrics:

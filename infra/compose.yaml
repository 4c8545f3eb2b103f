# Two nodes, two workers and the console on one machine, against a Kafka that you already have.
# docs/deploying.md lists the files that go in secrets/.
name: tidegate

x-role: &role
  image: ${IMAGE:-tidegate-app:1}
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file:
    - path: secrets/app.env
      required: false
  environment: &environment
    TIDEGATE_KAFKA_CONFIG: /run/secrets/kafka.properties
    TIDEGATE_METRICS_HOST: 0.0.0.0
    TIDEGATE_METRICS_PORT: "9464"
    TIDEGATE_JSON: "true"
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import http.client as h; c = h.HTTPConnection('127.0.0.1', 9464); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)
    interval: 15s
    timeout: 5s
    start_period: 30s
  # A stop takes seconds, but each request to a Kafka that is away may take ten.
  stop_grace_period: 45s

x-node: &node
  <<: *role
  command: [node, "${APP:?set APP to module:attribute or file.py}"]
  secrets: [{source: node, target: kafka.properties}]

services:
  # Each node needs a volume of its own, so add services instead of replicas.
  node-1:
    <<: *node
    volumes: ["node-1:/var/lib/tidegate"]
  node-2:
    <<: *node
    volumes: ["node-2:/var/lib/tidegate"]

  worker:
    <<: *role
    command: [worker, "${APP}"]
    secrets: [{source: worker, target: kafka.properties}]
    # Longer than your longest step. One that is cut off runs again elsewhere.
    stop_grace_period: 2m
    deploy:
      replicas: 2

  # Only for an app that declares a source: --profile sources
  sources:
    <<: *role
    profiles: [sources]
    command: [sources, "${APP}"]
    secrets: [{source: sources, target: kafka.properties}]

  console:
    <<: *role
    command: [console, "${APP}", --host, 0.0.0.0, --port, "8377"]
    environment:
      <<: *environment
      TIDEGATE_TOKEN: ${TIDEGATE_TOKEN:?set TIDEGATE_TOKEN to the password of the console}
    secrets: [{source: console, target: kafka.properties}]
    ports: ["127.0.0.1:8377:8377"]

volumes:
  node-1:
  node-2:

secrets:
  node:
    file: secrets/node.properties
  worker:
    file: secrets/worker.properties
  sources:
    file: secrets/sources.properties
  console:
    file: secrets/console.properties

# `docker compose up`, then:
#
#   curl -i localhost:10000/v1/ask -H 'authorization: Bearer acme-demo-key' \
#     -H 'content-type: application/json' -d '{"question": "What is the refund policy?"}'
#
# To put your own backend behind it, edit compose/policy.yaml and run `docker compose restart gateway`.
# The status page is at http://localhost:9701/, and its token is demo-admin-token.
# The default secrets are public, so ports are published on loopback only.

x-build: &build
  context: .
  # Taken from the environment when set there. The Dockerfile has the defaults.
  args: [RUST_IMAGE, DEBIAN_IMAGE, ENVOY_IMAGE, PYTHON_IMAGE, REDIS_IMAGE]

services:
  gateway:
    build: { <<: *build, target: gateway }
    command:
      - --policy=/etc/ragweir/policy.yaml
      - --listen=0.0.0.0:10000
      - --admin=0.0.0.0:9701
      - --control-redis=redis://control:6379
      - --request-log=-
      # Delete these two once you have keys from `docker compose exec gateway ragweir key add TENANT`.
      - --api-key=acme=acme-demo-key
      - --api-key=globex=globex-demo-key
    volumes: ["./compose:/etc/ragweir:ro"]
    environment:
      - RAGWEIR_ADMIN_TOKEN=${RAGWEIR_ADMIN_TOKEN:-demo-admin-token}
      # For a backend's `key` in the policy. Each is taken from your environment.
      - BACKEND_KEY
      - OPENAI_API_KEY
      - ANTHROPIC_API_KEY
    extra_hosts: ["host.docker.internal:host-gateway"]
    ports: ["127.0.0.1:${GATEWAY_PORT:-10000}:10000", "127.0.0.1:${ADMIN_PORT:-9701}:9701"]
    # Time to finish the calls under way, and to book them.
    stop_grace_period: 45s
    depends_on: [backend, control]

  # The books: keys, budgets, usage and tenants' settings. They outlast `docker compose down`.
  control:
    build: { <<: *build, target: redis }
    command: ["redis-server", "--dir", "/data", "--appendonly", "yes", "--save", "", "--protected-mode", "no"]
    volumes: ["data:/data"]

  backend:
    build: { <<: *build, target: backend }
    # A simulation of generation time.
    command: ["--delay", "0.5"]

volumes:
  data:

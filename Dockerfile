# `docker build .` makes the gateway's image, and `--target bridge` that of a bridge alone.
# Each base image can be replaced with a build argument.
ARG RUST_IMAGE=rust:1.96-bookworm
ARG DEBIAN_IMAGE=debian:bookworm-slim
ARG ENVOY_IMAGE=envoyproxy/envoy:v1.40.2
ARG PYTHON_IMAGE=python:3.13-slim
ARG REDIS_IMAGE=redis:8

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
# A base image that already holds /dist supplies the binaries, and nothing is compiled.
RUN [ -d /dist ] || { make build && mv dist /dist; }
# An empty folder, for the gateway's books.
WORKDIR /books

FROM ${ENVOY_IMAGE} AS envoy

FROM ${DEBIAN_IMAGE} AS bridge
# Debian's slim image has no root certificates, which rediss:// and https:// need.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /dist/ragweir-bridge /usr/local/bin/ragweir-bridge
USER 65534:65534
ENTRYPOINT ["ragweir-bridge"]

FROM ${PYTHON_IMAGE} AS backend
COPY examples/sample-backend /app
USER 65534:65534
# As process 1, Python ignores SIGTERM.
STOPSIGNAL SIGINT
ENTRYPOINT ["python3", "/app/server.py", "--host", "0.0.0.0"]

FROM ${REDIS_IMAGE} AS redis

FROM redis AS gateway
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=envoy /usr/local/bin/envoy /usr/local/bin/envoy
COPY --from=build /dist/ragweir /usr/local/bin/ragweir
COPY --from=build --chown=65534:65534 /books /var/lib/ragweir
USER 65534:65534
EXPOSE 10000
ENTRYPOINT ["ragweir", "up"]
CMD ["--policy", "/etc/ragweir/policy.yaml", "--listen", "0.0.0.0:10000", "--data-dir", "/var/lib/ragweir"]

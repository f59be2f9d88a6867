# What an Istio ingress gateway needs beside ragweir.yaml or traffic-extension.yaml. It has not run on a cluster:
# see docs/guides/kubernetes.md. The gateway also needs a RequestAuthentication of your own, and
# RAGWEIR_BRIDGE_SECRET in its environment.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: ragweir-gateway
  namespace: istio-system
spec:
  workloadSelector:
    labels: { istio: ingressgateway }
  configPatches:
    # A body is buffered while ragweir reads it. Past this limit Envoy answers 413.
    - applyTo: LISTENER
      match: { context: GATEWAY }
      patch:
        operation: MERGE
        value: { per_connection_buffer_limit_bytes: 16777216 }
    - applyTo: NETWORK_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter: { name: envoy.filters.network.http_connection_manager }
      patch:
        operation: MERGE
        value:
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
            # A client that stalls must not hold memory for ever.
            request_headers_timeout: 60s
            # This also runs while ragweir holds a GET: it is 300 s and the policy's longest `wait`.
            request_timeout: 360s
            # Apache's Java client offers `Upgrade: TLS/1.2`, which Envoy would answer with a 403.
            http_protocol_options:
              ignore_http_11_upgrade: [{ prefix: TLS/ }]
            # On HTTP/2 the stream window is the buffer limit.
            http2_protocol_options: { initial_stream_window_size: 16777216, initial_connection_window_size: 16777216 }
    # The bridges of the chart, or of ../kubernetes-bridge.yaml.
    - applyTo: CLUSTER
      match: { context: GATEWAY }
      patch:
        operation: ADD
        value:
          name: ragweir_bridge
          connect_timeout: 1s
          type: STRICT_DNS
          dns_lookup_family: V4_PREFERRED
          load_assignment:
            cluster_name: ragweir_bridge
            endpoints:
              - lb_endpoints:
                  - endpoint:
                      address:
                        socket_address: { address: ragweir-bridge.ragweir.svc.cluster.local, port_value: 9700 }
          circuit_breakers:
            thresholds:
              - { max_connections: 100000, max_pending_requests: 100000, max_requests: 100000, max_retries: 100000 }
          outlier_detection:
            split_external_local_origin_errors: true
            consecutive_local_origin_failure: 1
            max_ejection_percent: 100
          health_checks:
            - http_health_check: { path: /readyz, host: ragweir-bridge, codec_client_type: HTTP2 }
              interval: 1s
              no_traffic_interval: 1s
              timeout: 1s
              healthy_threshold: 1
              unhealthy_threshold: 1
          common_lb_config: { update_merge_window: 0s, healthy_panic_threshold: { value: 1 } }
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config:
                http2_protocol_options:
                  max_concurrent_streams: 10000
                  connection_keepalive: { interval: 5s, timeout: 5s }

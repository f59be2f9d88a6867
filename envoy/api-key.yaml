# Each API key belongs to a tenant. It takes issued keys, and two demo keys whose digests end the policy.
# Copy it and edit the copy: `make envoy-configs` rewrites this file.
# Printed by `ragweir envoy`, for Envoy 1.36 or later.

admin:
  # Whoever reaches it can stop Envoy, or have it log every key. So only its owner can: 384 is 0600.
  address: { pipe: { path: "/tmp/ragweir-envoy-9901.sock", mode: 384 } }
  ignore_global_conn_limit: true

static_resources:
  listeners:
    - name: gateway
      address:
        socket_address: { address: "127.0.0.1", port_value: 10000 }
      traffic_direction: INBOUND
      # A body is buffered while the filter waits for the bridge. Past this limit Envoy answers 413.
      per_connection_buffer_limit_bytes: 67633152
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                generate_request_id: false
                # A client that stalls must not hold memory for ever.
                request_headers_timeout: 60s
                # This also runs while ragweir holds a GET, so it includes the policy's longest `wait`.
                request_timeout: 360s
                # A model may think for minutes before its first byte.
                stream_idle_timeout: 600s
                # Auth, ragweir and the backend must agree on which path was asked for.
                normalize_path: true
                merge_slashes: true
                # `client_ip` is then the peer's address. Behind a load balancer, add xff_num_trusted_hops.
                use_remote_address: true
                # Java's Apache HttpClient offers an upgrade to TLS, which Envoy would answer with a 403.
                http_protocol_options:
                  ignore_http_11_upgrade: [{ prefix: TLS/, ignore_case: true }]
                # On HTTP/2 the stream window is the buffer limit.
                http2_protocol_options:
                  initial_stream_window_size: 67633152
                  initial_connection_window_size: 67633152
                # Each request gets an id, whatever its client sent.
                early_header_mutation_extensions:
                  - name: request_id
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
                      mutations:
                        - append: { header: { key: ragweir-request-id, value: "%UNIQUE_ID%" }, append_action: OVERWRITE_IF_EXISTS_OR_ADD }
                local_reply_config:
                  mappers:
                    # Envoy refuses a WebSocket with an empty 403. On a 426, clients fall back to HTTP.
                    - filter: { header_filter: { header: { name: upgrade, string_match: { exact: websocket, ignore_case: true } } } }
                      status_code: 426
                      body: { inline_string: '{"error":{"message":"This gateway serves no WebSockets. Send the call over HTTP.","type":"invalid_request_error","code":"upgrade_not_supported"}}' }
                      body_format_override: { text_format_source: { inline_string: "%LOCAL_REPLY_BODY%" }, content_type: application/json }
                      headers_to_add: [{ header: { key: ragweir-request-id, value: "%REQ(ragweir-request-id)%" }, append_action: OVERWRITE_IF_EXISTS_OR_ADD }]
                    # A route with a `direct_response` adds no header to a filter's reply.
                    - filter:
                        or_filter:
                          filters:
                            - status_code_filter: { comparison: { op: GE, value: { default_value: 400, runtime_key: ragweir.least_error } } }
                            - header_filter: { header: { name: ":path", string_match: { exact: /_ragweir/ready } } }
                      headers_to_add: [{ header: { key: ragweir-request-id, value: "%REQ(ragweir-request-id)%" }, append_action: OVERWRITE_IF_EXISTS_OR_ADD }]
                route_config:
                  internal_only_headers: [ragweir-live]
                  virtual_hosts:
                    - name: backend
                      domains: ["*"]
                      response_headers_to_add: [{ header: { key: ragweir-request-id, value: "%REQ(ragweir-request-id)%" }, append_action: OVERWRITE_IF_EXISTS_OR_ADD }]
                      typed_per_filter_config:
                        envoy.filters.http.cors:
                          "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.CorsPolicy
                          allow_origin_string_match:
                            - exact: "https://app.example.com"
                          allow_methods: "*"
                          allow_headers: "*"
                          expose_headers: "*"
                      routes:
                        # ragweir sends a client here to read a live stream. It removes this header from what clients send.
                        - name: ragweir_relay
                          match: { prefix: /, headers: [{ name: ragweir-live, present_match: true }] }
                          route:
                            cluster: ragweir_relay
                            timeout: 3600s
                            regex_rewrite: { pattern: { regex: "^.*$" }, substitution: /v1/live }
                            # Another bridge will do, until the stream has begun.
                            retry_policy:
                              retry_on: 5xx
                              num_retries: 2
                              per_try_timeout: 1.5s
                              retry_host_predicate:
                                - name: envoy.retry_host_predicates.previous_hosts
                                  typed_config:
                                    "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
                              host_selection_retry_max_attempts: 3
                        # ragweir answers this itself, for a health check.
                        - name: ready
                          match: { path: /_ragweir/ready }
                          direct_response: { status: 503 }
                          typed_per_filter_config:
                            draining:
                              "@type": type.googleapis.com/envoy.config.route.v3.FilterConfig
                              config: {}
                        # A browser sends no credentials with a preflight. So it gets no key, and no header that names a tenant.
                        - name: preflight
                          match:
                            prefix: /
                            headers:
                              - { name: ":method", string_match: { exact: OPTIONS } }
                              - { name: origin, present_match: true }
                              - { name: access-control-request-method, present_match: true }
                          route:
                            cluster: backend
                        - name: backend
                          match: { prefix: / }
                          route:
                            cluster: backend
                            # The timeout covers a whole streamed answer, and its default is 15 s.
                            timeout: 3600s
                # A hit is answered by ragweir, so only the filters before it see every request.
                http_filters:
                  # While Envoy drains, this fails the health check. Only that one route enables it.
                  - name: draining
                    disabled: true
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.health_check.v3.HealthCheck
                      pass_through_mode: true
                  - name: envoy.filters.http.cors
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors
                  - name: ragweir
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: ragweir
                        # Holds the headers while the body is read, so that a hit never touches the backend.
                        allow_on_headers_stop_iteration: true
                        vm_config:
                          runtime: envoy.wasm.runtime.v8
                          code: { local: { filename: "dist/ragweir.wasm" } }
                          environment_variables:
                            # What the filter may read of Envoy's environment. A bridge that is not on loopback needs its secret.
                            host_env_keys: [RAGWEIR_BRIDGE_SECRET]
                            # What the filter must know of this Envoy: whether it checks clients, and holds a backend's key.
                            key_values:
                              RAGWEIR_GATEWAY: "{\"authentication\":\"key_file\"}"
                        # After a crash, the next request starts the filter afresh.
                        failure_policy: FAIL_RELOAD
                        reload_config: { backoff: { base_interval: 0.1s, max_interval: 1s } }
                        configuration:
                          "@type": type.googleapis.com/google.protobuf.StringValue
                          value: |2
                            # A client's key names its tenant, and the backend gets that name in x-tenant-id.
                            tenant: api_key

                            # For a million tokens. The sample backend costs nothing, so this price is made up.
                            prices: [{ model: "*", input: 500, output: 1500 }]
                            limits:
                              rpm: { requests: 60/min, burst: 10 }
                              month: { spend: 50, each: month }

                            routes:
                              - name: ask
                                match: { path: /v1/ask }
                                question: /question
                                limits: [rpm, month]
                                reserve_tokens: 50
                                answer:
                                  documents: /sources/*/id
                                  llm_tokens: /usage/total_tokens
                                  done_when: { data: "[DONE]" }
                                cache:
                                  ttl: 5m
                                  # Right when everyone in a tenant may read the same documents. Otherwise use `caller`.
                                  share: tenant
                                  # Everyone who asks the same question watches the same stream.
                                  live: true

                            # The digest of each key in --api-keys, and its tenant:
                            # d7d0ceaabaf9301d8333d775793ee3a2 acme
                            # 51224554de84f75e7a8663379084b206 globex
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      dynamic_stats: false
                      suppress_envoy_headers: true

    # Background refreshes enter here. Give it the gateway's routes, and neither auth nor ragweir.
    - name: ragweir_refresh
      internal_listener: {}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: ragweir_refresh
                generate_request_id: false
                stream_idle_timeout: 600s
                route_config:
                  virtual_hosts:
                    - name: backend
                      domains: ["*"]
                      routes:
                        - name: backend
                          match: { prefix: / }
                          route:
                            cluster: backend
                            # The timeout covers a whole streamed answer, and its default is 15 s.
                            timeout: 3600s
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      dynamic_stats: false
                      suppress_envoy_headers: true
    # The same for the calls of live streams, which outlive their first client.
    - name: ragweir_live
      internal_listener: {}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: ragweir_live
                generate_request_id: false
                stream_idle_timeout: 600s
                route_config:
                  virtual_hosts:
                    - name: backend
                      domains: ["*"]
                      routes:
                        - name: backend
                          match: { prefix: / }
                          route:
                            cluster: backend
                            # The timeout covers a whole streamed answer, and its default is 15 s.
                            timeout: 3600s
                http_filters:
                  # It shows ragweir each chunk, and must have the same vm_config.
                  - name: ragweir_tap
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: ragweir_tap
                        vm_config:
                          runtime: envoy.wasm.runtime.v8
                          code: { local: { filename: "dist/ragweir.wasm" } }
                          environment_variables:
                            # What the filter may read of Envoy's environment. A bridge that is not on loopback needs its secret.
                            host_env_keys: [RAGWEIR_BRIDGE_SECRET]
                            # What the filter must know of this Envoy: whether it checks clients, and holds a backend's key.
                            key_values:
                              RAGWEIR_GATEWAY: "{\"authentication\":\"key_file\"}"
                        # After a crash, the next request starts the filter afresh.
                        failure_policy: FAIL_RELOAD
                        reload_config: { backoff: { base_interval: 0.1s, max_interval: 1s } }
                        configuration:
                          "@type": type.googleapis.com/google.protobuf.StringValue
                          value: tap
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      dynamic_stats: false
                      suppress_envoy_headers: true
    # It passes a few GETs to Envoy's admin interface, which asks nobody who they are.
    - name: ragweir_admin
      stat_prefix: ragweir_admin
      address:
        socket_address: { address: "127.0.0.1", port_value: 9901 }
      # Statistics are needed most when the gateway is full.
      ignore_global_conn_limit: true
      bypass_overload_manager: true
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: ragweir_admin
                request_headers_timeout: 10s
                route_config:
                  virtual_hosts:
                    - name: ragweir_admin
                      domains: ["*"]
                      routes:
                        # Envoy itself is ready even if the filter is not.
                        - match: { path: /ready, headers: [{ name: ":method", string_match: { safe_regex: { regex: GET|HEAD } } }] }
                          route: { cluster: ragweir_admin_ready, prefix_rewrite: /_ragweir/ready }
                        - match:
                            safe_regex: { regex: /(clusters|stats|stats/prometheus) }
                            headers: [{ name: ":method", string_match: { exact: GET } }]
                          route: { cluster: ragweir_admin }
                        - match: { prefix: / }
                          direct_response:
                            status: 403
                            body: { inline_string: "This port serves only GET /ready, /clusters, /stats and /stats/prometheus.\n" }
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      dynamic_stats: false
                      suppress_envoy_headers: true

  clusters:
    - name: backend
      load_assignment:
        cluster_name: "backend"
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: "127.0.0.1", port_value: 8000 }
      # The default of 1,024 is soon reached by requests that last as long as a generation.
      circuit_breakers:
        thresholds:
          - { max_connections: 100000, max_pending_requests: 100000, max_requests: 100000 }
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http_protocol_options: {} }
          # uvicorn and Node close idle connections after 5 s; a request that races them gets a 503.
          common_http_protocol_options: { idle_timeout: 4s }
    - name: "ragweir_bridge"
      connect_timeout: 1s
      load_assignment:
        cluster_name: "ragweir_bridge"
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: "127.0.0.1", port_value: 9700 }
      # The default of 1,024 is soon reached by requests that last as long as a generation.
      circuit_breakers:
        thresholds:
          - { max_connections: 100000, max_pending_requests: 100000, max_requests: 100000, max_retries: 100000 }
      # Among several bridges, one that fails a call is left out until it is ready again.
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
      # Workers hear of that at once. If every bridge is left out, all are tried.
      common_lb_config: { update_merge_window: 0s, healthy_panic_threshold: { value: 1 } }
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              max_concurrent_streams: 10000
              # Drops the connection to a host that vanished without closing it.
              connection_keepalive: { interval: 5s, timeout: 5s }
    - name: "ragweir_refresh"
      load_assignment:
        cluster_name: "ragweir_refresh"
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    envoy_internal_address: { server_listener_name: ragweir_refresh }
      # The default of 1,024 is soon reached by requests that last as long as a generation.
      circuit_breakers:
        thresholds:
          - { max_connections: 100000, max_pending_requests: 100000, max_requests: 100000 }
    - name: "ragweir_live"
      load_assignment:
        cluster_name: "ragweir_live"
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    envoy_internal_address: { server_listener_name: ragweir_live }
      # The default of 1,024 is soon reached by requests that last as long as a generation.
      circuit_breakers:
        thresholds:
          - { max_connections: 100000, max_pending_requests: 100000, max_requests: 100000 }
    # The bridges again, on connections of their own, so that slow clients hold up no lookup.
    - name: ragweir_relay
      connect_timeout: 1s
      load_assignment:
        cluster_name: "ragweir_relay"
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: "127.0.0.1", port_value: 9700 }
      # The default of 1,024 is soon reached by requests that last as long as a generation.
      circuit_breakers:
        thresholds:
          - { max_connections: 100000, max_pending_requests: 100000, max_requests: 100000, max_retries: 100000 }
      # Among several bridges, one that fails a call is left out until it is ready again.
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
      # Workers hear of that at once. If every bridge is left out, all are tried.
      common_lb_config: { update_merge_window: 0s, healthy_panic_threshold: { value: 1 } }
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              # All its streams together cannot fill a connection's window.
              max_concurrent_streams: 1000
              initial_stream_window_size: 262144
              initial_connection_window_size: 268435456
              connection_keepalive: { interval: 1s, timeout: 3s }
    - name: ragweir_admin
      load_assignment:
        cluster_name: ragweir_admin
        endpoints: [{ lb_endpoints: [{ endpoint: { address: { pipe: { path: "/tmp/ragweir-envoy-9901.sock" } } } }] }]
    # The listener `gateway`. Change the two addresses together.
    - name: ragweir_admin_ready
      load_assignment:
        cluster_name: "ragweir_admin_ready"
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: "127.0.0.1", port_value: 10000 }
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http_protocol_options: {} }
          # A connection that stayed open would outlast a drain.
          common_http_protocol_options: { max_requests_per_connection: 1 }

overload_manager:
  refresh_interval: 0.25s
  resource_monitors:
    - name: envoy.resource_monitors.global_downstream_max_connections
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
        max_active_downstream_connections: 50000
    - name: envoy.resource_monitors.fixed_heap
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig
        # 4608 MiB, for `--workers 8`. The filter's own memory comes on top.
        max_heap_size_bytes: 4831838208
  # A stream counts as large from 256 KiB.
  buffer_factory_config: { minimum_account_to_track_power_of_two: 18 }
  # As memory fills, clients that do not read go first, and then the largest streams. Refusing everyone comes last.
  actions:
    - name: envoy.overload_actions.shrink_heap
      triggers: [{ name: envoy.resource_monitors.fixed_heap, threshold: { value: 0.7 } }]
    - name: envoy.overload_actions.reset_high_memory_stream
      triggers: [{ name: envoy.resource_monitors.fixed_heap, scaled: { scaling_threshold: 0.7, saturation_threshold: 0.85 } }]
    - name: envoy.overload_actions.reduce_timeouts
      triggers: [{ name: envoy.resource_monitors.fixed_heap, scaled: { scaling_threshold: 0.55, saturation_threshold: 0.6 } }]
      typed_config:
        "@type": type.googleapis.com/envoy.config.overload.v3.ScaleTimersOverloadActionConfig
        timer_scale_factors:
          # An answer that its client does not read stays with the idle connection.
          - { timer: HTTP_DOWNSTREAM_CONNECTION_IDLE, min_timeout: 2s }
    - name: envoy.overload_actions.stop_accepting_requests
      triggers: [{ name: envoy.resource_monitors.fixed_heap, threshold: { value: 0.95 } }]

bootstrap_extensions:
  - name: envoy.bootstrap.internal_listener
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener

# A Wasm metric has only a name. These turn parts of it into labels.
stats_config:
  stats_tags:
    - { tag_name: route, regex: '^wasmcustom\.ragweir\.(route\.([^.]+)\.)' }
    - { tag_name: backend, regex: '^wasmcustom\.ragweir\.backend(\.([^.]+))\.' }
    - { tag_name: outcome, regex: '^wasmcustom\.ragweir\.route\.[^.]+\.(?:shadow\.)?outcome(\.([^.]+))' }
    - { tag_name: reason, regex: '^wasmcustom\.ragweir\.route\..*(\.reason\.([^.]+))$' }
    - { tag_name: limit, regex: '^wasmcustom\.ragweir\.route\.[^.]+\.(?:shadow\.)?limit(\.([^.]+))\.(?:refusals|queue_[a-z_]+)$' }
    - { tag_name: event, regex: '^wasmcustom\.ragweir\.route\.[^.]+\.(?:shadow\.)?event(\.([^.]+))$' }

# ragweir on the HTTPRoute `rag` of the Gateway `eg`. It has not run on a cluster: see docs/guides/kubernetes.md.
# The route needs a SecurityPolicy of your own that verifies JWTs.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: ragweir
spec:
  targetRefs:
    - { group: gateway.networking.k8s.io, kind: HTTPRoute, name: rag }
  wasm:
    - name: ragweir
      code:
        type: Image
        # Push the image that `make package` writes, and name it here.
        image: { url: "registry.example.com/ragweir:0.1.0" }
      env:
        hostKeys: [RAGWEIR_BRIDGE_SECRET]
      config:
        tenant: { claim: tenant }
        limits:
          rpm: { requests: 600/min, burst: 100 }
        routes:
          - name: ask
            match: { path: /v1/ask }
            question: /question
            limits: [rpm]
            answer:
              documents: /sources/*/id
            cache:
              ttl: 5m
              # Users share answers only with those in exactly the same groups.
              share: [{ claim: groups }]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata:
  name: ragweir
spec:
  targetRefs:
    - { group: gateway.networking.k8s.io, kind: HTTPRoute, name: rag }
  # This covers a whole streamed answer.
  timeout:
    http: { requestTimeout: 3600s }
---
# Merge it into the Gateway's ClientTrafficPolicy if there is one, since only one takes effect.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
metadata:
  name: ragweir
spec:
  targetRefs:
    - { group: gateway.networking.k8s.io, kind: Gateway, name: eg }
  timeout:
    http:
      # A client that stalls must not hold memory for ever. This also runs while ragweir holds a
      # GET: it is 300 s and the policy's longest `wait`.
      requestReceivedTimeout: 360s
  # A body is buffered while ragweir reads it. Past these limits Envoy answers 413.
  connection: { bufferLimit: 16Mi }
  http2: { initialStreamWindowSize: 16Mi, initialConnectionWindowSize: 16Mi }
  # If that policy has `http1.client`, put the list there, because Envoy Gateway then ignores this one.
  http1:
    # Apache's Java client offers `Upgrade: TLS/1.2`, which Envoy would answer with a 403.
    ignoredUpgradeTypes:
      - { type: Prefix, value: TLS/ }
---
# Name it in the Gateway's `infrastructure.parametersRef`, or merge it into the EnvoyProxy that you have.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata:
  name: ragweir
spec:
  # By default Wasm comes before authorization, which a hit would then skip. The moves are made in turn, and
  # one that names an absent filter is skipped, so neither relies on the other.
  filterOrder:
    - { name: envoy.filters.http.wasm, after: envoy.filters.http.geoip }
    - { name: envoy.filters.http.wasm, after: envoy.filters.http.rbac }
  provider:
    type: Kubernetes
    kubernetes:
      envoyDeployment:
        container:
          # Envoy Gateway caps Envoy's heap at 80% of this, and has no cap without it. It suits 8 workers.
          resources:
            limits: { memory: 8Gi }
          env:
            - name: RAGWEIR_BRIDGE_SECRET
              valueFrom:
                secretKeyRef: { name: ragweir, key: RAGWEIR_BRIDGE_SECRET }
  # Turns parts of the counters' names into labels.
  bootstrap:
    type: Merge
    value: |
      stats_config:
        stats_tags:
          - { tag_name: route, regex: '^wasmcustom\.ragweir\.(route\.([^.]+)\.)' }
          - { tag_name: backend, regex: '^wasmcustom\.ragweir\.backend(\.([^.]+))\.' }
          - { tag_name: outcome, regex: '^wasmcustom\.ragweir\.route\.[^.]+\.(?:shadow\.)?outcome(\.([^.]+))' }
          - { tag_name: reason, regex: '^wasmcustom\.ragweir\.route\..*(\.reason\.([^.]+))$' }
          - { tag_name: limit, regex: '^wasmcustom\.ragweir\.route\.[^.]+\.(?:shadow\.)?limit(\.([^.]+))\.(?:refusals|queue_[a-z_]+)$' }
          - { tag_name: event, regex: '^wasmcustom\.ragweir\.route\.[^.]+\.(?:shadow\.)?event(\.([^.]+))$' }
---
# Envoy Gateway ignores this unless `extensionApis.enableEnvoyPatchPolicy` is set.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyPatchPolicy
metadata:
  name: ragweir
spec:
  targetRef: { group: gateway.networking.k8s.io, kind: Gateway, name: eg }
  type: JSONPatch
  jsonPatches:
    # Holds the headers while the body is read. The listener's name is NAMESPACE/GATEWAY/LISTENER.
    - type: type.googleapis.com/envoy.config.listener.v3.Listener
      name: default/eg/http
      operation:
        op: add
        jsonPath: "$..http_filters[?(@.typed_config.config.name == 'ragweir')].typed_config.config"
        path: /allow_on_headers_stop_iteration
        value: true
    # After a crash, the next request starts the filter afresh.
    - type: type.googleapis.com/envoy.config.listener.v3.Listener
      name: default/eg/http
      operation:
        op: add
        jsonPath: "$..http_filters[?(@.typed_config.config.name == 'ragweir')].typed_config.config"
        path: /failure_policy
        value: FAIL_RELOAD
    # The bridges of the chart, or of ../kubernetes-bridge.yaml.
    - type: type.googleapis.com/envoy.config.cluster.v3.Cluster
      name: ragweir_bridge
      operation:
        op: add
        path: ""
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

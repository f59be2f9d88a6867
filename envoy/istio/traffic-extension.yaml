# In place of ragweir.yaml: ragweir as a TrafficExtension, from Istio 1.30. Apply gateway.yaml too.
# That API cannot hold headers, so Envoy's buffer filter keeps each request back.
apiVersion: extensions.istio.io/v1alpha1
kind: TrafficExtension
metadata:
  name: ragweir
  namespace: istio-system
spec:
  selector:
    matchLabels: { istio: ingressgateway }
  # After authentication and authorization, which a hit would otherwise skip.
  phase: STATS
  wasm:
    # Push the image that `make package` writes, and name it here.
    url: oci://registry.example.com/ragweir:0.1.0
    # After a crash, the next request starts the filter afresh.
    failStrategy: FAIL_RELOAD
    vmConfig:
      env:
        - { name: RAGWEIR_BRIDGE_SECRET, valueFrom: HOST }
    pluginConfig:
      hold_headers: false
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
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: ragweir
  namespace: istio-system
spec:
  workloadSelector:
    labels: { istio: ingressgateway }
  configPatches:
    # Istio puts CORS after every extension, where it misses a request that ragweir answers at its headers,
    # and a browser cannot read that reply. These two patches move it to the front.
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: { name: envoy.filters.http.cors }
      patch:
        operation: REMOVE
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter: { name: envoy.filters.network.http_connection_manager }
      patch:
        operation: INSERT_FIRST
        value:
          name: envoy.filters.http.cors
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors
    # Keeps a request from the backend until ragweir has decided. It buffers every request of the
    # gateway, so add `portNumber` to `listener` if another port streams uploads or gRPC.
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: { name: envoy.filters.http.router }
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.buffer
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer
            max_request_bytes: 16777216

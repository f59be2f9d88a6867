# ragweir in an Istio ingress gateway, with held headers. Apply gateway.yaml too.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: ragweir
  namespace: istio-system
spec:
  workloadSelector:
    labels: { istio: ingressgateway }
  configPatches:
    - applyTo: EXTENSION_CONFIG
      patch:
        operation: ADD
        value:
          name: ragweir
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
            config:
              name: ragweir
              # Holds the headers while the body is read, so that a hit never touches the backend.
              allow_on_headers_stop_iteration: true
              # After a crash, the next request starts the filter afresh.
              failure_policy: FAIL_RELOAD
              vm_config:
                runtime: envoy.wasm.runtime.v8
                code:
                  remote:
                    # Push the image that `make package` writes, and name it here. Istio's agent fetches it.
                    http_uri: { uri: "oci://registry.example.com/ragweir:0.1.0", cluster: _, timeout: 30s }
                environment_variables: { host_env_keys: [RAGWEIR_BRIDGE_SECRET] }
              configuration:
                "@type": type.googleapis.com/google.protobuf.StringValue
                value: |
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
    # Last, so that a hit has passed CORS, authentication and authorization.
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
          name: ragweir
          config_discovery:
            config_source: { ads: {} }
            type_urls: [type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm]

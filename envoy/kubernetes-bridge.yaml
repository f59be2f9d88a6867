# Two bridges, for the manifests in istio/ and envoy-gateway/. It has not run on a cluster.
# The Secret `ragweir` holds RAGWEIR_REDIS, RAGWEIR_BRIDGE_SECRET and RAGWEIR_ADMIN_TOKEN.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ragweir-bridge
  namespace: ragweir
spec:
  replicas: 2
  # Time for Envoy to resolve and check a new bridge before the next one goes.
  minReadySeconds: 40
  selector:
    matchLabels: { app: ragweir-bridge }
  template:
    metadata:
      labels:
        app: ragweir-bridge
        # Filters call it in cleartext, not through the mesh.
        sidecar.istio.io/inject: "false"
    spec:
      containers:
        - name: bridge
          # docker build --target bridge .
          image: registry.example.com/ragweir-bridge
          args: [--listen, "0.0.0.0:9700", --admin, "0.0.0.0:9701"]
          envFrom:
            - secretRef: { name: ragweir }
          readinessProbe:
            httpGet: { path: /readyz, port: 9701 }
          livenessProbe:
            httpGet: { path: /healthz, port: 9701 }
---
apiVersion: v1
kind: Service
metadata:
  name: ragweir-bridge
  namespace: ragweir
spec:
  # Headless, so that Envoy sees each bridge and judges its health itself.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: ragweir-bridge }
  ports:
    - { name: filters, port: 9700 }
    - { name: admin, port: 9701 }

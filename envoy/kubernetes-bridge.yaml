# Two bridges, for the manifests in istio/ and envoy-gateway/. It has not run on a cluster.
# The Secret `ragweir` holds RAGWEIR_REDIS, RAGWEIR_BRIDGE_SECRET and RAGWEIR_ADMIN_TOKEN.
# `docker build --target bridge .` makes the image.
# Copy it and edit the copy: `make envoy-configs` rewrites this file from helm/ragweir-bridge.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ragweir-bridge
  namespace: "ragweir"
  labels: { app: ragweir-bridge }
spec:
  maxUnavailable: 1
  # No new pod is ready while Redis is down, which must not keep a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: ragweir-bridge }
---
apiVersion: v1
kind: Service
metadata:
  name: ragweir-bridge
  namespace: "ragweir"
  labels: { app: ragweir-bridge }
spec:
  # Headless, so that Envoy sees each bridge and judges its health itself.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: ragweir-bridge }
  ports:
    - { name: filters, port: 9700 }
    - { name: admin, port: 9701 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ragweir-bridge
  namespace: "ragweir"
  labels: { app: ragweir-bridge }
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: ragweir-bridge }
  template:
    metadata:
      labels:
        app: ragweir-bridge
        # Filters call it in cleartext, not through the mesh.
        sidecar.istio.io/inject: "false"
    spec:
      # A bridge gives live streams 30 s to finish.
      terminationGracePeriodSeconds: 35
      # Otherwise a Service named `ragweir-redis` or the like adds variables that start with RAGWEIR_.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: ragweir-bridge }
          matchLabelKeys: [pod-template-hash]
      # As a second constraint above, this would turn off all spreading where nodes have no zone.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: { app: ragweir-bridge }
      containers:
        - name: bridge
          image: "registry.example.com/ragweir-bridge"
          args: [--listen, "0.0.0.0:9700", --admin, "0.0.0.0:9701"]
          ports:
            - { name: filters, containerPort: 9700 }
            - { name: admin, containerPort: 9701 }
          envFrom:
            - secretRef: { name: "ragweir" }
          env:
            # Named one by one as well, so that Kubernetes reports a key that the Secret lacks.
            - name: RAGWEIR_REDIS
              valueFrom:
                secretKeyRef: { name: "ragweir", key: RAGWEIR_REDIS }
            - name: RAGWEIR_BRIDGE_SECRET
              valueFrom:
                secretKeyRef: { name: "ragweir", key: RAGWEIR_BRIDGE_SECRET }
            - name: RAGWEIR_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: "ragweir", key: RAGWEIR_ADMIN_TOKEN }
          readinessProbe:
            httpGet: { path: /readyz, port: 9701 }
            # Time for Envoy to resolve and check a new bridge before a rollout or a drain takes the next one.
            # It delays no traffic, since the Service lists bridges that are not ready.
            initialDelaySeconds: 40
            periodSeconds: 5
            timeoutSeconds: 3
          # It passes while Redis is down, which a restart would not cure.
          livenessProbe:
            httpGet: { path: /healthz, port: 9701 }
            timeoutSeconds: 5
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 250m
              memory: 256Mi
          # A program that refuses its settings gives the reason in its log.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }

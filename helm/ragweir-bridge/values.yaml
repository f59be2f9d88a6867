# docs/guides/kubernetes.md explains these. No cluster has run this chart.

# For bridges: the image of `docker build --target bridge .`, with its tag or digest. Gateways need none.
image: ""
# As in a pod: [{ name: my-registry }]
imagePullSecrets: []

# Give either `existingSecret`, the name of a Secret of your own, or `secrets`, from which the chart makes one.
# Required keys: RAGWEIR_REDIS, RAGWEIR_ADMIN_TOKEN, and for bridges RAGWEIR_BRIDGE_SECRET
# Optional keys: RAGWEIR_CONTROL_REDIS, RAGWEIR_ENCRYPTION_KEY, RAGWEIR_EMBEDDINGS, RAGWEIR_EMBEDDINGS_KEY,
# RAGWEIR_WEBHOOK, RAGWEIR_WEBHOOK_SECRET
existingSecret: ""
secrets: {}

# The bridge's other variables, such as RAGWEIR_THREADS and RAGWEIR_EMBEDDINGS_MODEL.
settings: {}

# A Secret whose `ca.crt` holds the authorities to trust for rediss:// and https://, instead of the system's.
caSecret: ""

replicas: 2
# There is no CPU limit, because requests wait for a throttled bridge.
resources:
  requests: { cpu: 250m, memory: 256Mi }
  limits: { memory: 1Gi }

podAnnotations: {}
nodeSelector: {}
tolerations: []

gateway:
  # The image of `docker build .`, with its tag or digest. Without it, no gateway runs.
  image: ""
  # The policy's text: --set-file gateway.policy=policy.yaml
  policy: ""
  # A Secret of your own with each variable that a backend's `key` names.
  keysSecret: ""
  # A Secret of the type kubernetes.io/tls, for HTTPS.
  tlsSecret: ""
  # Further flags of `ragweir up`, like [--request-log=-].
  args: []
  replicas: 2
  workers: 2
  serviceType: ClusterIP
  # Allow 1 GiB, and 1.5 GiB for each worker.
  resources:
    requests: { cpu: "1", memory: 1Gi }
    limits: { memory: 4Gi }

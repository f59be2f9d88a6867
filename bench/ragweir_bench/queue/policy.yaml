# SLOTS is replaced. Each route is one way to share them, on a path that llama.cpp serves.
tenant: { header: x-tenant-id }
bridge: { timeout: 1s }
limits:
  queued: { concurrent: SLOTS, all_tenants: true, queue: { wait: 10m } }
  refused: { concurrent: SLOTS, all_tenants: true }
  none: { requests: 1000000/s }
tenants:
  long: { queued: { weight: 2 } }
routes:
  - { name: queue, match: { path: /v1/chat/completions }, api: openai-chat, limits: [queued] }
  - { name: retry, match: { path: /chat/completions }, api: openai-chat, limits: [refused] }
  - { name: fifo, match: { path: /v1/completions }, api: openai-chat, limits: [none] }

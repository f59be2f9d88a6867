tenant: { header: x-tenant-id }
# The model keeps every core busy.
bridge: { timeout: 2s }
limits:
  # Too slow to refill during the run, so its level shows every charge.
  tokens: { llm_tokens: 1/day, burst: 100000 }
  pace: { requests: 1000/s }
tenants:
  hasty: { pace: { requests: 12/min, burst: 1 } }
routes:
  - name: chat
    match: { path: /v1/chat/completions }
    api: openai-chat
    limits: [tokens, pace]
    cache: { ttl: 10m, share: tenant }

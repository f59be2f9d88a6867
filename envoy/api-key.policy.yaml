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

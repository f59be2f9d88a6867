# Envoy's API-key filter sets this header, replacing any that the client sent.
tenant: { header: x-tenant-id }

limits:
  rpm: { requests: 60/min, burst: 10 }

routes:
  - name: ask
    match: { path: /v1/ask }
    question: /question
    limits: [rpm]
    answer:
      documents: /sources/*/id
    cache:
      ttl: 5m
      # Right when everyone in a tenant may read the same documents. Otherwise use `caller`.
      share: tenant

tenant: { header: x-tenant-id }
limits:
  daily: { requests: 10000000/day }
routes:
  - name: ask
    match: { path: /v1/ask }
    question: /question
    limits: [daily]
    cache: { ttl: 1h, share: tenant }

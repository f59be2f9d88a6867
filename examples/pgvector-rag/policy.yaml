tenant: { header: x-tenant-id }
limits:
  rpm: { requests: 600/min }
routes:
  - name: ask
    match: { path: /v1/ask }
    question: /question
    namespace: { body: /collection }
    limits: [rpm]
    answer:
      documents: /sources/*/id
      document_versions: /sources/*/version
    cache:
      ttl: 1h # long, because a change to the table purges at once
      share: tenant

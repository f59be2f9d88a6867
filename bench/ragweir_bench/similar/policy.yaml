tenant: { header: x-tenant-id }
# A stall on a busy machine would otherwise be an outage, and change the result.
bridge: { timeout: 5s }
routes:
  - name: ask
    match: { path: /v1/ask }
    question: /question
    answer: { documents: /sources/*/id }
    cache:
      ttl: 6h
      share: tenant
      similar:
        max_mismatch: $max_mismatch

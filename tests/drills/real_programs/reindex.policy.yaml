tenant: { header: x-tenant-id }
bridge: { timeout: 2s }
routes:
  - name: embeddings
    match: { path: /v1/embeddings }
    api: openai-embeddings
    cache: { ttl: 30d, share: tenant, per_item: true }

tenant: { header: x-tenant-id }
bridge: { timeout: 2s }
local_cache: 0 # so that the bridge judges every hit against the purge log
routes:
  - name: ask
    match: { path: /v1/ask }
    namespace: { body: /kb }
    answer: { documents: /sources/*/id }
    cache: { ttl: 2h, share: tenant }

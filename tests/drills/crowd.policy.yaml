tenant: { header: x-tenant-id }
# Two Envoys, their bridges, Redis and 2,000 clients share one machine.
bridge: { timeout: 2s }
routes:
  - name: ask
    match: { path: /ask }
    cache: { ttl: 5m, share: tenant }
  - name: hot
    match: { path: /hot }
    cache: { ttl: 2s, share: tenant, refresh_cluster: ragweir_refresh, hot: { hits: 5, within: 2s } }
  - name: together
    match: { path: /together }
    cache: { ttl: 10s, share: tenant }

tenant: { header: x-tenant-id }
limits:
  ample: { requests: 100000/s }
  trial: { requests: 1/day }
  paced: { requests: 10/s }
  pair: { concurrent: 2 }
  daily: { llm_tokens: 20000/day }
  slots: { concurrent: 16, all_tenants: true }
  pooled-slots: { concurrent: 1000, all_tenants: true }
  pooled-requests: { requests: 100000/s, all_tenants: true }
# A tenant's answers are stored while it pays, and it is refused them afterwards.
plan: { header: x-plan }
plans:
  paid: { trial: unlimited }
routes:
  - name: quiet
    match: { path: /quiet }
    limits: [ample]
    answer: { documents: /sources/*/id }
    cache: { ttl: 1h, share: tenant }
  - name: open
    match: { path: /open }
    cache: &cache { ttl: 10m, share: tenant, ignore: [/serial] }
  - { name: trial, match: { path: /trial }, limits: [trial], cache: *cache }
  - { name: slots, match: { path: /slots }, limits: [slots], cache: *cache }
  - { name: pooled, match: { path: /pooled }, limits: [ample, pooled-requests, pooled-slots], cache: *cache }
  - { name: paced, match: { path: /paced }, limits: [paced, pooled-requests], cache: *cache }
  - { name: pair, match: { path: /pair }, limits: [pair] }
  - { name: chat, match: { path: /chat }, api: openai-chat, limits: [daily], cache: *cache }

# The policy of the drill and the soak. The bridge's timeout and the outage mode are the defaults.
tenant: { header: x-tenant-id }
local_cache: 4MiB
prices: [{ model: "*", input: 1, output: 4 }]
limits:
  rpm: { requests: 60000/min }
  month: { spend: 1000, each: month }
  tpm: { llm_tokens: 6000000/min }
  calls: { concurrent: 500, all_tenants: true }
tenants:
  tight: { rpm: { requests: 5/s } }
routes:
  - name: ask
    match: { path: /v1/ask }
    question: /question
    namespace: { body: /kb }
    limits: [rpm, tpm, calls, month]
    reserve_tokens: 100
    answer:
      documents: /sources/*/id
      llm_tokens: [/usage/total_tokens]
      done_when: [{ data: "[DONE]" }]
    cache:
      ttl: 20s
      share: tenant
      stale_while_revalidate: 10s
      stale_if_error: 1m
      refresh_cluster: ragweir_refresh
      hot: { hits: 20, within: 10s }
      live: true

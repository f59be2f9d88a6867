# yaml-language-server: $schema=policy.schema.json
# Every option, to copy from. docs/reference/policy.md gives their meanings and defaults.
tenant: { claim: tenant }
user: { claim: sub }
credential_headers: [authorization]
credential_cookies: [session, "__Secure-*"]
bridge: { cluster: ragweir_bridge, timeout: 100ms }
max_body: 4MiB
max_answer: 2MiB
local_cache: 64MiB
hold_headers: true
access_log: true

backends:
  east: { url: "http://east.internal:8000", weight: 2 }
  west: { url: "http://west.internal:8000" }
  hosted: { url: "https://llm.example.com/v2", key: HOSTED_KEY, key_header: api-key }

time_zone: Europe/Berlin
prices:
  - { model: "large-*", input: 3, cached_input: 0.3, cache_write: 3.75, cache_write_long: 6, output: 15, reasoning: 15 }
  - { model: "*", input: 0.15, output: 0.60 }
limits:
  rpm: { requests: 600/min, burst: 100 }
  per-user: { requests: 30/min, per: { claim: sub } }
  tpm: { llm_tokens: 200000/min }
  gpu: { concurrent: 64, all_tenants: true, queue: { wait: 30s, max: 200 } }
  month: { spend: 50, each: month, warn_at: 90% }
plan: { claim: plan }
plans:
  pro: { rpm: { requests: 6000/min }, tpm: unlimited, gpu: { weight: 4 } }
tenants:
  acme: { rpm: { requests: 9000/min, burst: 500 } }

routes:
  - name: ask
    match: { path: "/kb/{kb}/ask", methods: [POST] }
    backends: [east, west]
    affinity: { header: x-session-id }
    question: /question
    namespace: { param: kb }
    limits: [rpm, per-user, tpm, gpu, month]
    priority: high
    reserve_tokens: 500
    context_tokens: 2000
    answer:
      documents: /sources/*/id
      document_versions: /sources/*/version
      versions: { index: { response_header: x-index-version } }
      llm_tokens: [/usage/total_tokens]
      output: [/answer]
      error_when: [{ at: /error, not_empty: true }]
      unusable_when: [{ at: /ending, none_of: [stop, length] }, { at: /answer, contains: "[no-context]" }]
      done_when: [{ event: end }]
      unfinished_when: [{ at: /partial, equals: true }]
      session_ids: [/thread]
    outage: { mode: deny, max_in_flight: 256, serve_without_purges: 30s }
    cache:
      ttl: 5m
      share: [{ claim: groups }]
      when: [{ at: /temperature, equals: 0 }]
      jitter: 10%
      stale_while_revalidate: 1m
      stale_if_error: 1h
      empty_ttl: 5s
      headers: [accept-language]
      replay_headers: [x-model]
      ignore_cookies: [route, "lb_*"]
      ignore_cache_control: [private]
      session_ids: [{ body: /dialogue }]
      versions: { index: v7, prompt: p5 }
      ignore: [/request_id]
      normalize: [whitespace, case, width]
      wait: 3s
      on_wait_timeout:
        fallback: { status: 200, content_type: application/json, body: '{"answer": "Please ask again shortly."}' }
      refresh_cluster: ragweir_refresh
      hot: { hits: 10, within: 1m }
      time_sensitive: { phrases: [today, 今天], ttl: 30s }
      conversation: { id: { header: x-session-id }, window: 3 }
      similar: { max_mismatch: 1% }

  - name: chat
    match: { prefix: /v1/chat/ }
    api: openai-chat
    backends: [east, west]
    fallback: hosted
    mode: shadow
    user: { body: /user }
    tenant: { header: x-tenant-id }
    limits: [tpm]
    answer: { documents: none }
    cache: { ttl: 1h, share: caller, live: true }

  - name: embed
    match: { path: /v1/embeddings }
    api: openai-embeddings
    backends: east
    cache: { ttl: 30d, share: tenant, per_item: true }

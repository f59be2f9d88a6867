tenant: { header: x-tenant-id }
routes:
  - name: ask
    match: { path: /v1/ask }
    question: /question
    cache: { ttl: 5m, share: tenant, ignore: [/request_id], headers: [accept-language], versions: { index: v7 } }
  - name: chat
    match: { path: "/kb/{kb}/chat" }
    tenant: { claim: tenant }
    api: openai-chat
    question: /messages/-1/content
    namespace: { param: kb }
    cache: { ttl: 5m, share: [caller, { claim: groups }], normalize: [case, width] }

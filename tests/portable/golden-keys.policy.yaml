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
  - { name: responses, match: { path: /v1/responses }, api: openai-responses, cache: &any { ttl: 5m, share: tenant } }
  - { name: embeddings, match: { path: /v1/embeddings }, api: openai-embeddings, cache: *any }
  - { name: messages, match: { path: /v1/messages }, api: anthropic-messages, cache: *any }
  - { name: ollama, match: { path: /api/chat }, api: ollama, cache: *any }
  - { name: dify, match: { path: /v1/completion-messages }, api: dify, cache: *any }
  - { name: ragflow, match: { path: /api/v1/retrieval }, api: ragflow, cache: *any }
  - { name: lightrag, match: { path: /query }, api: lightrag, cache: *any }
  - { name: items, match: { path: /items }, api: openai-embeddings, cache: &each { ttl: 5m, share: tenant, per_item: true } }
  - { name: gemini, match: { prefix: /v1beta/models }, api: gemini, cache: { ttl: 5m, share: tenant } }
  - { name: ollama-embed, match: { path: /api/embed }, api: ollama-embed, cache: *each }
  - { name: tei, match: { path: /embed }, api: tei, cache: *each }
  - name: overridden
    match: { path: /overridden }
    api: openai-responses
    answer:
      documents: /sources/*/id
      document_versions: /sources/*/version
      versions: { index: { response_header: x-index }, prompt: { at: /prompt } }
      error_when: []
      unfinished_when: { at: /partial, starts_with: y }
      session_ids: /thread
    cache: { ttl: 5m, share: tenant, headers: [openai-project] }

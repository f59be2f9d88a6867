# The `api` presets. `answer` is written as in a route, where each field replaces the preset's.
# `headers` join the key beside the route's own, and `reserve_tokens` is the route's default.

json: {}

openai-chat:
  answer:
    llm_tokens: [/usage/total_tokens]
    error_when:
      - { at: /error }
      - { at: /choices/*/finish_reason, equals: error }
      - { at: /choices/*/finish_reason, equals: abort }
    done_when: [{ end: choices }]

openai-responses:
  answer:
    llm_tokens: [/usage/total_tokens, /response/usage/total_tokens]
    error_when:
      - { at: /error }
      - { at: /status, not_equals: completed }
      - { at: /type, equals: error }
      - { at: /type, equals: response.failed }
      - { at: /type, equals: response.incomplete }
      - { event: error }
      - { event: response.failed }
      - { event: response.incomplete }
    done_when: [{ at: /type, equals: response.completed }, { event: response.completed }]
    session_ids: [/conversation/id, /response/conversation/id]

openai-embeddings:
  reserve_tokens: 0
  answer:
    llm_tokens: [/usage/total_tokens]

anthropic-messages:
  headers: [anthropic-version, anthropic-beta]
  answer:
    # A stream gives running totals, first under `message`. In each inner list the latest wins.
    llm_tokens:
      - [/usage/input_tokens, /message/usage/input_tokens]
      - [/usage/cache_creation_input_tokens, /message/usage/cache_creation_input_tokens]
      - [/usage/cache_read_input_tokens, /message/usage/cache_read_input_tokens]
      - [/usage/output_tokens, /message/usage/output_tokens]
    error_when: [{ at: /error }, { event: error }]
    done_when: [{ event: message_stop }, { at: /type, equals: message_stop }]

ollama:
  answer:
    llm_tokens: [/prompt_eval_count, /eval_count]
    done_when: [{ at: /done, equals: true }]
    unfinished_when: [{ at: /done, equals: false }]

dify:
  answer:
    documents: /metadata/retriever_resources/*/document_id
    llm_tokens: [/metadata/usage/total_tokens]
    error_when: [{ at: /error }, { at: /event, equals: error }, { event: error }]
    done_when: [{ at: /event, equals: message_end }]

ragflow:
  answer:
    documents: /data/reference/chunks/*/document_id
    error_when: [{ at: /code, not_equals: 0 }, { at: /data/answer, starts_with: "**ERROR**" }]
    done_when: [{ at: /data, equals: true }]
    session_ids: [/data/session_id]

lightrag:
  answer:
    documents: /references/*/file_path
    done_when: [{ end: body }]

# The `api` presets. `Preset` in preset.rs says what each field means. These rules are not in the key,
# so they can be corrected: an answer that was stored under other ones is judged again when it is read.

# Each preset has these beside its own.
every:
  sessions:
    - /chatId
    - /chat_id
    - /chat_session_id
    - /contextId
    - /conversation
    - /conversationId
    - /conversation_id
    - /previous_interaction_id
    - /previous_response_id
    - /sessionId
    - /sessionState
    - /session_id
    - /session_state
    - /threadId
    - /thread_id
    - /config/configurable/conversation_id    # LangServe, LangGraph
    - /config/configurable/session_id
    - /config/configurable/thread_id
    - /input/session_id                       # DashScope
    - /overrideConfig/sessionId               # Flowise
    - /tweaks/*/session_id                    # Langflow
  answer:
    usual_session_ids:
      - /chatId
      - /chat_id
      - /chat_session_id
      - /contextId
      - /conversation
      - /conversationId
      - /conversation_id
      - /sessionId
      - /session_id
      - /threadId
      - /thread_id
      - /output/session_id

# For each route that keeps tenants' objects apart. src/objects/calls.rs says which calls make any, and
# src/body/mentions.rs where a request names one. Nothing here may be an id that a client or the model
# can choose, or that of a file which is only cited.
providers:
  answer:
    makes:
      own: [/id, /response/id, /message/id]
      expiring:
        - /output/*/id
        - /response/output/*/id
        - /item/id
        - /data/*/id                            # items that were added to a conversation
        - /choices/*/message/audio/id
        - /choices/*/delta/audio/id
        - /output/*/container_id
        - /item/container_id
        - /output/*/environment/container_id
        - /item/environment/container_id
        - /container/id
        - /message/container/id
        - /delta/container/id
      lasting:
        - /file/id                              # of an upload that is complete
        - /output_file_id
        - /error_file_id
        - /content/*/content/content/*/file_id  # written by Anthropic's code execution
        - /content_block/content/content/*/file_id

json:
  generates: [GET, POST, PUT, PATCH]
  means_its_headers: true
  # Those of Qdrant, Milvus, Chroma, Pinecone, Weaviate, Elasticsearch and Meilisearch, and their like.
  writes:
    - POST /_bulk
    - POST /_create/*
    - POST /_delete_by_query
    - POST /_doc
    - POST /_doc/*
    - POST /_refresh
    - POST /_update/*
    - POST /_update_by_query
    - POST /add
    - POST /aliases
    - POST /batch/objects
    - POST /batch/references
    - POST /cancel
    - POST /clear
    - POST /collections
    - POST /create
    - POST /delete*
    - POST /documents
    - POST /drop
    - POST /import
    - POST /ingest
    - POST /insert
    - POST /points/batch
    - POST /points/payload
    - POST /remove
    - POST /reset
    - POST /snapshots
    - POST /update
    - POST /upload
    - POST /upsert
    - POST /v1/objects
    - POST /v1/schema
  answer:
    acted_when:
      - { at: /result/operation_id }            # Qdrant
      - { at: /acknowledged }                   # Elasticsearch
      - { at: /taskUid }                        # Meilisearch
      - { at: /upsertedCount }                  # Pinecone
    details:
      model: [/model]
      input: [/usage/prompt_tokens, /usage/input_tokens]
    defaults:
      error_when: &error { at: /error, not_empty: true }

openai-chat:
  generates: [POST /completions, POST /completion, POST /infill, POST /chat/completions/batch]
  hides_usage: [POST /completions]
  defers: &openai-deferred
    - POST /batches
    - POST /fine_tuning/jobs
    - POST /submit_tool_outputs
    - POST /threads/*/runs
    - POST /threads/runs
  free: &openai-free
    - POST /apply-template
    - POST /batches/*/cancel
    - POST /chat/completions/chatcmpl-*
    - POST /containers/*/files
    - POST /conversations/conv_*
    - POST /conversations/conv_*/items
    - POST /detokenize
    - POST /file_batches/*/cancel
    - POST /messages/count_tokens
    - POST /models/count-tokens:rawPredict
    - POST /openai/files
    - POST /responses/*/cancel
    - POST /responses/input_tokens
    - POST /tokenize
    - POST /uploads/*/cancel
    - POST /uploads/*/complete
    - POST /uploads/*/parts
    - POST /utils/token_counter
    - POST /v1/assistants
    - POST /v1/containers
    - POST /v1/conversations
    - POST /v1/files
    - POST /v1/moderations
    - POST /v1/threads
    - POST /v1/uploads
    - POST /v1/vector_stores
    - POST /vector_stores/*/file_batches
    - POST /vector_stores/*/files
    - POST /vector_stores/*/files/file*
    - POST /vector_stores/*/search
    - POST /vector_stores/vs_*
  selectors: &openai-selectors
    - azureml-model-deployment
    - chatgpt-account-id
    - extra-parameters
    - groq-model-version
    - openai-beta
    - openai-organization
    - openai-project
    - x-ai-eg-model
    - x-anthropic-beta
    - x-goog-user-project
    - x-ms-model-mesh-model-name
    - x-policy-id
    - x-portkey-config
    - x-portkey-provider
    - x-portkey-virtual-key
  sessions: [/session_params]
  acts_when: &offers-mcp [{ at: /tools/*/type, equals: mcp }]
  answer:
    text_events: []
    has_generated_json: true
    # Groq.
    acted_when:
      - { at: /choices/*/message/executed_tools/*/type, equals: mcp }
      - { at: /choices/*/delta/executed_tools/*/type, equals: mcp }
    usage:
      - input: [[/usage/prompt_tokens, /usage/input_tokens]]
        output: [[/usage/completion_tokens, /usage/output_tokens]]
      # llama.cpp, also in a stream that did not ask for its usage.
      - { input: [/timings/prompt_n, /timings/cache_n], output: [/timings/predicted_n] }
    details:
      model: [/model]
      input: [/usage/prompt_tokens, /x_groq/usage/prompt_tokens, /choices/0/usage/prompt_tokens]
      cached_input:
        - /usage/prompt_tokens_details/cached_tokens
        - /usage/prompt_cache_hit_tokens        # DeepSeek
        - /usage/cached_tokens                  # Moonshot, Together
        - /x_groq/usage/prompt_tokens_details/cached_tokens
        - /timings/cache_n
      cache_write:
        - /usage/prompt_tokens_details/cache_write_tokens
        - /usage/cache_creation_input_tokens    # LiteLLM
      cache_write_long: [/usage/prompt_tokens_details/cache_creation_token_details/ephemeral_1h_input_tokens]
      reasoning: [/usage/completion_tokens_details/reasoning_tokens]
      audio_input: [/usage/prompt_tokens_details/audio_tokens]
      audio_output: [/usage/completion_tokens_details/audio_tokens]
      service_tier: [/service_tier]
    tools:
      # The counts are OpenRouter's and LiteLLM's.
      web_search: { counts: [/usage/server_tool_use/web_search_requests], once_if_asked: true }
    only_usage_when: { all: [{ at: /usage, not_empty: true }, { not: { at: /choices/0 } }, { not: { at: /error } }] }
    callers_fault_when: &callers-fault
      - { at: /error/code, equals: 400 }
      - { at: /error/type, equals: invalid_request_error }
      - { at: /error/type, equals: BadRequestError }
    # Groq, when a generation is not the JSON or the tool call that was asked for.
    ran_when: { at: /error/failed_generation, not_empty: true }
    # Responses in the background, batches and assistants' runs.
    pending_when: &pending
      - { at: /status, equals: queued }
      - { at: /status, equals: in_progress }
      - { at: /status, equals: validating }
      - { at: /processing_status, equals: in_progress }
      - { at: /response/background, equals: true }
    underreports_when:
      - { all: [{ at: /timings/predicted_n }, { at: /choices/*/index, not_equals: 0 }] }
      - { all: [{ at: /timings/predicted_n }, { at: /index, not_equals: 0 }] }
    defaults:
      llm_tokens: [[/usage/total_tokens, /x_groq/usage/total_tokens, /choices/0/usage/total_tokens]]
      output:
        - /choices/*/message/audio
        # A list of parts is never empty, since each has a type.
        - { all: [{ at: /choices/*/message/content, not_empty: true }, { not: { at: /choices/*/message/content/0 } }] }
        - /choices/*/message/content/*/text
        - /choices/*/message/content/*/image_url
        - /choices/*/message/function_call
        - /choices/*/message/images
        - /choices/*/message/refusal
        - /choices/*/message/tool_calls
        - /choices/*/delta/audio
        - /choices/*/delta/content
        - /choices/*/delta/function_call
        - /choices/*/delta/images
        - /choices/*/delta/refusal
        - /choices/*/delta/tool_calls
        - /choices/*/text
      error_when:
        - *error
        - { at: /0/error }
        - { at: /object, equals: error }
        - { event: error }
        - { at: /base_resp/status_code, not_equals: 0 }
        - { at: /x_groq/error, not_empty: true }
        - { at: /choices/*/error, not_empty: true }
        - { at: /choices/*/finish_reason, equals: abort }
        - { at: /choices/*/finish_reason, equals: error }
        - { at: /choices/*/finish_reason, equals: insufficient_system_resource }
        - { at: /choices/*/finish_reason, equals: network_error }
      unusable_when:
        - at: /choices/*/finish_reason
          none_of:
            [stop, length, tool_calls, function_call, eos, eos_token, stop_sequence, end_turn, tool_use, max_tokens,
             STOP, MAX_TOKENS, COMPLETE, STOP_SEQUENCE, TOOL_CALL]
        # OpenRouter and LiteLLM report these endings of a provider as `stop`.
        - { at: /choices/*/native_finish_reason, starts_with: MALFORMED }
        - { at: /choices/*/provider_specific_fields/native_finish_reason, starts_with: MALFORMED }
        - { at: /choices/*/provider_specific_fields/native_finish_reason, contains: error }
        - { at: /choices/*/provider_specific_fields/native_finish_reason, contains: ERROR }
      unfinished_when:
        - all: [{ at: /choices/*/message }, &no-ending { at: /choices/*/finish_reason, equals: null }]
        - all: [{ at: /choices/*/text }, *no-ending]
      done_when: { end: choices }

openai-responses:
  generates: [POST /responses, POST /responses/compact]
  defers: *openai-deferred
  free: *openai-free
  selectors: *openai-selectors
  sessions: [/tools/*/container, /tools/*/environment/container_id]
  acts_when: *offers-mcp
  answer:
    text_events: []
    has_generated_json: true
    repeats_request_in: ["", /response]
    # A saved prompt may bring tools that the request does not show.
    acted_when:
      - { at: /output/*/type, equals: mcp_call }
      - { at: /response/output/*/type, equals: mcp_call }
      - { at: /item/type, equals: mcp_call }
    usage:
      - input: [[/usage/input_tokens, /response/usage/input_tokens]]
        output: [[/usage/output_tokens, /response/usage/output_tokens]]
    details:
      model: [/model, /response/model]
      cached_input: [/usage/input_tokens_details/cached_tokens, /response/usage/input_tokens_details/cached_tokens]
      cache_write: [/usage/input_tokens_details/cache_write_tokens, /response/usage/input_tokens_details/cache_write_tokens]
      cache_write_long:
        - /usage/input_tokens_details/cache_write_tokens_details/ttl_12h_tokens
        - /response/usage/input_tokens_details/cache_write_tokens_details/ttl_12h_tokens
      reasoning: [/usage/output_tokens_details/reasoning_tokens, /response/usage/output_tokens_details/reasoning_tokens]
      service_tier: [/service_tier, /response/service_tier]
    tools:
      web_search:
        items: [{ at: /output/*/type, equals: web_search_call }, { at: /response/output/*/type, equals: web_search_call }]
        free_items:
          - { at: /output/*/action/type, equals: open_page }
          - { at: /output/*/action/type, starts_with: find }
          - { at: /response/output/*/action/type, equals: open_page }
          - { at: /response/output/*/action/type, starts_with: find }
        events: [{ at: /type, equals: response.web_search_call.completed }]
      file_search:
        items: [{ at: /output/*/type, equals: file_search_call }, { at: /response/output/*/type, equals: file_search_call }]
        events: [{ at: /type, equals: response.file_search_call.completed }]
      code_interpreter:
        items: [{ at: /output/*/type, equals: code_interpreter_call }, { at: /response/output/*/type, equals: code_interpreter_call }]
        events: [{ at: /type, equals: response.code_interpreter_call.completed }]
      image_generation:
        items: [{ at: /output/*/type, equals: image_generation_call }, { at: /response/output/*/type, equals: image_generation_call }]
        events: [{ at: /type, equals: response.image_generation_call.completed }]
    callers_fault_when: *callers-fault
    pending_when: *pending
    repeats_when:
      - { at: /type, contains: .done }
      - { at: /response }
    defaults:
      llm_tokens: [[/usage/total_tokens, /response/usage/total_tokens]]
      output:
        - /output/*/approval_request_id
        - /output/*/arguments
        - /output/*/call_id
        - /output/*/content/*/refusal
        - /output/*/result
        - /item/arguments
        - /item/call_id
        - /item/content/*/refusal
        - /item/result
        - /response/output/*/arguments
        - /response/output/*/call_id
        # Reasoning has `text` too, and is no answer. It comes first.
        - { all: [{ at: /output/-1/content/*/type, equals: output_text }, { at: /output/-1/content/*/text, not_empty: true }] }
        - all:
            - { at: /response/output/-1/content/*/type, equals: output_text }
            - { at: /response/output/-1/content/*/text, not_empty: true }
        - { all: [{ at: /type, equals: response.output_text.delta }, { at: /delta, not_empty: true }] }
        - { all: [{ event: response.output_text.delta }, { at: /delta, not_empty: true }] }
      error_when:
        - *error
        - { at: /response/error, not_empty: true }
        - { at: /status, equals: failed }
        - { at: /response/status, equals: failed }
        - { at: /type, equals: error }
        - { at: /type, equals: response.failed }
        - { event: error }
        - { event: response.failed }
      unusable_when:
        - { all: [{ at: /status, not_equals: completed }, { not: { at: /type } }] }
        - { at: /response/status, none_of: [queued, in_progress, completed] }
        - { at: /incomplete_details, not_empty: true }
        - { at: /response/incomplete_details, not_empty: true }
        # The last thing that it did was a tool's call that failed.
        - { at: /output/-1/error, not_empty: true }
        - { at: /response/output/-1/error, not_empty: true }
        - { at: /type, equals: response.incomplete }
        - { event: response.incomplete }
      done_when:
        - { at: /type, equals: response.completed }
        - { at: /type, equals: response.done }
        - { event: response.completed }
      session_ids:
        - /conversation/id
        - /response/conversation/id
        - /output/*/container_id
        - /response/output/*/container_id
        - /output/*/environment/container_id
        - /response/output/*/environment/container_id

openai-embeddings:
  generates: [POST /embeddings, POST /embedding]
  defers: *openai-deferred
  free: *openai-free
  selectors: *openai-selectors
  reserve_tokens: 0
  items: openai
  answer:
    vectors: openai
    usage: [{ input: [/usage/prompt_tokens] }]
    details: { model: [/model] }
    defaults:
      llm_tokens: /usage/total_tokens
      output: /data/-1/embedding
      error_when: [*error, { at: /object, equals: error }]

anthropic-messages:
  generates: [POST /messages, POST /complete]
  defers: [POST /batches]
  free: *openai-free
  headers: [anthropic-version, anthropic-beta]
  selectors:
    - anthropic-user-profile-id
    - anthropic-workspace-id
    - x-amzn-bedrock-guardrailidentifier
    - x-amzn-bedrock-guardrailversion
    - x-goog-user-project
  sessions: [/container, /resumption, /thread]
  acts_when: [{ at: /mcp_servers, not_empty: true }]
  answer:
    text_events: [ping]
    has_generated_json: true
    acted_when: [{ at: /content/*/type, equals: mcp_tool_use }, { at: /content_block/type, equals: mcp_tool_use }]
    usage:
      # A stream gives running totals, first under `message`.
      - input:
          - [/usage/input_tokens, /message/usage/input_tokens]
          - [/usage/cache_creation_input_tokens, /message/usage/cache_creation_input_tokens]
          - [/usage/cache_read_input_tokens, /message/usage/cache_read_input_tokens]
        output: [[/usage/output_tokens, /message/usage/output_tokens]]
      # Only these count a compaction.
      - input:
          - /usage/iterations/*/input_tokens
          - /usage/iterations/*/cache_creation_input_tokens
          - /usage/iterations/*/cache_read_input_tokens
        output: [/usage/iterations/*/output_tokens]
    details:
      model: [/model, /message/model]
      cached_input:
        - /usage/cache_read_input_tokens
        - /message/usage/cache_read_input_tokens
        - /usage/iterations/*/cache_read_input_tokens
      cache_write:
        - /usage/cache_creation_input_tokens
        - /message/usage/cache_creation_input_tokens
        - /usage/iterations/*/cache_creation_input_tokens
      cache_write_long:
        - /usage/cache_creation/ephemeral_1h_input_tokens
        - /message/usage/cache_creation/ephemeral_1h_input_tokens
        - /usage/iterations/*/cache_creation/ephemeral_1h_input_tokens
      reasoning: [/usage/output_tokens_details/thinking_tokens]
      service_tier: [/usage/service_tier, /message/usage/service_tier]
      speed: [/usage/speed, /message/usage/speed]
    runs: /usage/iterations/*
    tools:
      web_search:
        counts: [/usage/server_tool_use/web_search_requests]
        events: [{ at: /content_block/type, equals: web_search_tool_result }]
      web_fetch: { counts: [/usage/server_tool_use/web_fetch_requests] }
      code_execution:
        items: [{ at: /content/*/type, contains: code_execution_tool_result }]
        events: [{ at: /content_block/type, contains: code_execution_tool_result }]
    callers_fault_when: *callers-fault
    pending_when: *pending
    defaults:
      # A call of a tool is known by its name.
      output: [/content/*/text, /content/*/name, /content_block/text, /content_block/name, /delta/text]
      error_when: [*error, { at: /type, equals: error }, { event: error }]
      unusable_when:
        - { at: /stop_reason, none_of: &anthropic-endings [end_turn, stop_sequence, tool_use, max_tokens] }
        - { at: /delta/stop_reason, none_of: *anthropic-endings }
        # The tool's input looks whole, and lacks its end.
        - { all: [{ at: /stop_reason, equals: max_tokens }, { at: /content/-1/type, equals: tool_use }] }
      unfinished_when: { at: /stop_reason, equals: null }
      done_when: [{ event: message_stop }, { at: /type, equals: message_stop }]
      session_ids: [/container/id, /message/container/id, /delta/container/id]

gemini:
  generates: ["POST /*:generateContent", "POST /*:streamGenerateContent"]
  defers: ["POST /*:batchgeneratecontent", "POST /*:asyncbatchembedcontent", "POST /*:predictlongrunning"]
  free: ["POST /*:countTokens", POST /upload/*/files]
  selectors: [x-goog-user-project, x-vertex-ai-llm-request-type, x-vertex-ai-llm-shared-request-type]
  acts_when: [{ at: /tools/*/mcpServers, not_empty: true }]
  answer:
    text_events: []
    # Without `alt=sse`, a stream is one array.
    usage:
      - input:
          - [/usageMetadata/promptTokenCount, /-1/usageMetadata/promptTokenCount]
          - [/usageMetadata/toolUsePromptTokenCount, /-1/usageMetadata/toolUsePromptTokenCount]
        output:
          - [/usageMetadata/candidatesTokenCount, /-1/usageMetadata/candidatesTokenCount]
          - [/usageMetadata/thoughtsTokenCount, /-1/usageMetadata/thoughtsTokenCount]
    details:
      model: [/modelVersion, /-1/modelVersion]
      cached_input: [/usageMetadata/cachedContentTokenCount, /-1/usageMetadata/cachedContentTokenCount]
      reasoning: [/usageMetadata/thoughtsTokenCount, /-1/usageMetadata/thoughtsTokenCount]
      search_results: [/usageMetadata/toolUsePromptTokenCount, /-1/usageMetadata/toolUsePromptTokenCount]
      service_tier: [/usageMetadata/serviceTier, /-1/usageMetadata/serviceTier]
    modalities: [/usageMetadata, /-1/usageMetadata]
    tools:
      web_search:
        items:
          - { at: /candidates/0/groundingMetadata/webSearchQueries/*, not_empty: true }
          - { at: /-1/candidates/0/groundingMetadata/webSearchQueries/*, not_empty: true }
      grounded_prompt:
        items:
          - { at: /candidates/0/groundingMetadata/webSearchQueries, not_empty: true }
          - { at: /-1/candidates/0/groundingMetadata/webSearchQueries, not_empty: true }
      google_maps:
        items:
          - { at: /candidates/0/groundingMetadata/groundingChunks/0/maps }
          - { at: /-1/candidates/0/groundingMetadata/groundingChunks/0/maps }
    callers_fault_when: { at: /error/code, equals: 400 }
    defaults:
      llm_tokens: [[/usageMetadata/totalTokenCount, /-1/usageMetadata/totalTokenCount]]
      output:
        - /candidates/*/content/parts/*/functionCall
        - /candidates/*/content/parts/*/inlineData
        # A thought has `text` too, and is no answer. It comes first.
        - all:
            - { at: /candidates/*/content/parts/*/text, not_empty: true }
            - { not: { at: /candidates/0/content/parts/-1/thought, equals: true } }
      error_when: [*error, { at: /-1/error }]
      unusable_when:
        - { at: /candidates/*/finishReason, none_of: [STOP, MAX_TOKENS] }
        - { at: /promptFeedback/blockReason }
      done_when: { at: /candidates/*/finishReason, not_empty: true }

ollama:
  generates: [POST /generate, POST /chat, POST /embed, POST /embeddings]
  free: &ollama-free
    - POST /api/blobs/*
    - POST /api/copy
    - POST /api/create
    - POST /api/me
    - POST /api/pull
    - POST /api/push
    - POST /api/show
    - POST /api/signout
  streams_by_default: true
  answer:
    has_generated_json: true
    vectors: ollama
    usage: [{ input: [/prompt_eval_count], output: [/eval_count] }]
    details: { model: [/model], input: [/usage/prompt_tokens] }
    free_when:
      - { at: /done_reason, equals: load }
      - { at: /done_reason, equals: unload }
      - { all: [{ at: /embeddings }, { not: { at: /embeddings, not_empty: true } }] }
      - { all: [{ at: /embedding }, { not: { at: /embedding, not_empty: true } }] }
    defaults:
      # For the paths that imitate OpenAI's.
      llm_tokens: /usage/total_tokens
      output: [/response, /message/content, /message/tool_calls, /image, /embedding, /embeddings]
      error_when: *error
      unusable_when: { at: /done_reason, none_of: [stop, length] }
      unfinished_when: { at: /done, equals: false }
      done_when: { at: /done, equals: true }

ollama-embed:
  generates: [POST /embed]
  free: *ollama-free
  reserve_tokens: 0
  items: ollama
  answer:
    vectors: ollama
    usage: [{ input: [/prompt_eval_count] }]
    details: { model: [/model] }
    # With no input it only loads the model.
    free_when: { all: [{ at: /embeddings }, { not: { at: /embeddings, not_empty: true } }] }
    defaults:
      output: /embeddings
      error_when: *error

tei:
  generates: [POST /embed, POST /embed_all, POST /embed_sparse, POST /rerank, POST /predict, POST /similarity]
  free: [POST /tokenize, POST /decode]
  reserve_tokens: 0
  items: tei
  tokens_header: x-compute-tokens
  answer:
    vectors: tei
    defaults:
      output: /0
      error_when: *error

dify:
  generates:
    - POST /chat-messages
    - POST /completion-messages
    - POST /workflows/run
    - POST /workflows/*/run
    - GET /messages/*/suggested
  free:
    - POST /chat-messages/*/stop
    - POST /completion-messages/*/stop
    - POST /files/upload
    - POST /messages/*/feedbacks
    - POST /tasks/*/stop
    - POST /v1/datasets
  context_tokens: 1500
  answer:
    details: { input: [/metadata/usage/prompt_tokens] }
    free_when: { at: /metadata/annotation_reply, not_empty: true }
    repeats_when: { at: /data/outputs }
    defaults:
      documents: /metadata/retriever_resources/*/document_id
      # A chatflow reports both.
      llm_tokens: [[/metadata/usage/total_tokens, /data/total_tokens]]
      output:
        - /answer
        - /data/text
        # Each node has outputs and a status too, and a run can outlive a node that fails.
        - all: [&of-the-run { not: { at: /event, not_equals: workflow_finished } }, { at: /data/outputs, not_empty: true }]
      error_when:
        - *error
        - { at: /event, equals: error }
        - { event: error }
        - { all: [*of-the-run, { at: /data/status, equals: failed }] }
      unusable_when:
        - { all: [*of-the-run, { at: /data/status, not_equals: succeeded }] }
        - { at: /event, equals: human_input_required }
        - { at: /event, equals: workflow_paused }
      done_when:
        - { at: /event, equals: message_end }
        # A chatflow sends this too, and in some versions first.
        - { all: [{ at: /event, equals: workflow_finished }, { not: { at: /conversation_id, not_empty: true } }] }

ragflow:
  generates:
    - POST /completions
    - POST /retrieval
    - POST /related_questions
    - "* /agents/*/webhook"
    - "* /agents/*/webhook/test"
  free:
    - POST /agents/*/sessions
    - POST /chats/*/sessions
    - POST /datasets/*/documents
    - POST /v1/agents
    - POST /v1/chats
    - POST /v1/datasets
  # It chooses the assistant.
  not_sessions: [/chat_id]
  context_tokens: 1500
  streams_by_default: true
  answer:
    ungenerated_when: { at: /data/chunks }
    free_when:
      # A webhook's success is 200.
      - { at: /code, none_of: [0, 200] }
      - { at: /data/answer, starts_with: "**ERROR**" }
      - { at: /data, starts_with: "**ERROR**" }
    # Versions that do not mark their events send the whole answer so far in each.
    repeats_when:
      - { all: [{ at: /data/answer }, { not: { at: /data/final } }] }
      - { at: /data/outputs }
    defaults:
      documents:
        - /data/reference/chunks/*/document_id
        - /data/data/reference/chunks/*/document_id
        - /data/chunks/*/document_id
      output:
        - /data/answer
        - /data/content
        - /data/data/content
        - /data/chunks
        - /choices/*/message/content
        - /choices/*/delta/content
      error_when:
        # The others are faults of the request.
        - { at: /code, none_of: [0, 101, 102, 103, 108, 109, 200, 400, 401, 403, 404] }
        - { at: /data, starts_with: "**ERROR**" }
        - { at: /data/answer, starts_with: "**ERROR**" }
        - { at: /data/answer, contains: "\n**ERROR**" }
      unusable_when:
        - { at: /code, not_equals: 0 }
        - { at: /data/answer, contains: "**ERROR**" }
        - { at: /data/content, contains: "**ERROR**" }
        - { at: /data/data/content, contains: "**ERROR**" }
        - { at: /choices/*/message/content, contains: "**ERROR**" }
        - { at: /choices/*/delta/content, contains: "**ERROR**" }
        - { at: /data/error, not_empty: true }
        - { at: /data/data/error, not_empty: true }
        - { at: /data/outputs, equals: Task has been canceled }
        - { at: /event, equals: user_inputs }
      done_when: [{ at: /data, equals: true }, { at: /event, equals: workflow_finished }, { end: choices }]
      session_ids: [/data/session_id]

lightrag:
  generates: [POST /query, POST /query/stream, POST /query/data, POST /api/chat, POST /api/generate]
  free:
    - POST /documents/cancel_pipeline
    - POST /documents/clear_cache
    - POST /documents/paginated
    - POST /documents/reprocess_failed
    - POST /documents/scan
    - POST /documents/text
    - POST /documents/texts
    - POST /documents/upload
    - POST /graph/*/create
    - POST /graph/*/edit
    - POST /graph/entities/merge
    - POST /login
  selectors: [lightrag-workspace]
  # The other modes have the model choose keywords.
  prepares_unless:
    - { at: /mode, equals: naive }
    - { at: /hl_keywords, not_empty: true }
    - { at: /ll_keywords, not_empty: true }
  context_tokens: 1500
  streams_by_default: true
  answer:
    ungenerated_when:
      - &not-generated { at: /llm_generated, equals: false }
      # Older versions, and the paths that imitate Ollama's, say so only in words.
      - { at: /response, equals: &no-context "Sorry, I'm not able to provide an answer to that question.[no-context]" }
      - { at: /message/content, equals: *no-context }
      # /query/data only retrieves.
      - { at: /metadata/mode }
      - { at: /metadata/query_mode }
    # Its model has failed.
    free_when:
      - *error
      - &none-relevant { at: /response, equals: No relevant context found for the query. }
      - &no-response { at: /response, equals: No response generated }
      - &no-response-in-chat { at: /message/content, equals: No response generated }
    defaults:
      documents: [/references/*/file_path, /data/references/*/file_path]
      output: [/response, /message/content, /data/chunks]
      error_when: *error
      unusable_when:
        - *not-generated
        - *none-relevant
        - *no-response
        - *no-response-in-chat
        - { at: /response, contains: "[no-context]" }
        - { at: /message/content, contains: "[no-context]" }
      unfinished_when: { at: /done, equals: false }
      done_when: { end: body }

# What each preset puts in its routes' keys, in key format 1. It only tells the presets apart, and is
# not their rules. Stored answers are found by these lines, so they must not change. A field that a
# route writes itself takes the place of the lines that begin with its name.

json: [error_when at /error]
openai-chat:
  - error_when at /error
  - error_when at /choices/*/finish_reason equals "error"
  - error_when at /choices/*/finish_reason equals "abort"
  - done_when end choices
openai-responses:
  - error_when at /error
  - error_when at /status not_equals "completed"
  - error_when at /type equals "error"
  - error_when at /type equals "response.failed"
  - error_when at /type equals "response.incomplete"
  - error_when event error
  - error_when event response.failed
  - error_when event response.incomplete
  - done_when at /type equals "response.completed"
  - done_when event response.completed
  - session_ids /conversation/id
  - session_ids /response/conversation/id
openai-embeddings: [error_when at /error]
anthropic-messages:
  - error_when at /error
  - error_when event error
  - done_when event message_stop
  - done_when at /type equals "message_stop"
ollama:
  - error_when at /error
  - done_when at /done equals true
  - unfinished_when at /done equals false
ollama-embed: [done_when ollama-embed]
tei: [done_when tei]
dify:
  - documents /metadata/retriever_resources/*/document_id
  - error_when at /error
  - error_when at /event equals "error"
  - error_when event error
  - done_when at /event equals "message_end"
ragflow:
  - documents /data/reference/chunks/*/document_id
  - error_when at /code not_equals 0
  - error_when at /data/answer starts_with **ERROR**
  - done_when at /data equals true
  - session_ids /data/session_id
lightrag:
  - documents /references/*/file_path
  - error_when at /error
  - done_when end body
gemini: [done_when gemini]

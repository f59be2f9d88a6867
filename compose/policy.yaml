# The policy of `docker compose up`. docs/reference/policy.md has every option.
tenant: api_key

backends:
  sample: { url: "backend:8000" }
  # Your own, such as llama.cpp or vLLM on this machine, or a provider:
  # mine: { url: "http://host.docker.internal:8080" }
  # mine: { url: "https://api.openai.com", key: OPENAI_API_KEY }

# For a million tokens. This price is made up, and `ragweir prices` prints real ones.
prices: [{ model: "*", input: 500, output: 1500 }]
limits:
  rpm: { requests: 60/min, burst: 10 }
  month: { spend: 50, each: month }

other_requests: refuse
routes:
  # - name: chat
  #   match: { path: /v1/chat/completions }
  #   api: openai-chat
  #   backends: [mine]
  #   limits: [rpm, month]
  #   cache: { ttl: 5m, share: tenant }

  - name: ask
    match: { path: /v1/ask }
    backends: [sample]
    question: /question
    limits: [rpm, month]
    reserve_tokens: 50
    answer:
      documents: /sources/*/id
      llm_tokens: /usage/total_tokens
      done_when: { data: "[DONE]" }
    cache:
      ttl: 5m
      # Right when everyone in a tenant may read the same documents. Otherwise use `caller`.
      share: tenant
      # Everyone who asks the same question watches the same stream.
      live: true

//! For each preset, what a first policy and a first request look like.

use ragweir::internal::Api;
use serde::Serialize;

#[derive(Serialize)]
pub struct Starter {
    /// Also the route's name.
    api: &'static str,
    path: &'static str,
    /// The maker's own service, or where its server listens by default.
    backend: &'static str,
    /// `None` for a server that usually has no key.
    key_variable: Option<&'static str>,
    headers: &'static [&'static str],
    body: &'static str,
    counts_tokens: bool,
    embeds: bool,
}

impl Starter {
    pub fn of(api: Api) -> Self {
        let own_server = |path, backend, key_variable, body| Self {
            api: api.into(),
            path,
            backend,
            key_variable,
            headers: &[],
            body,
            counts_tokens: api != Api::Json,
            embeds: matches!(api, Api::OpenaiEmbeddings | Api::OllamaEmbed | Api::Tei),
        };
        let openai =
            |path, body| own_server(path, "https://api.openai.com", Some("OPENAI_API_KEY"), body);
        match api {
            Api::Json => own_server(
                "/v1/ask",
                "127.0.0.1:8000",
                None,
                r#"{"question": "What is a weir?"}"#,
            ),
            Api::OpenaiChat => openai(
                "/v1/chat/completions",
                r#"{"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "What is a weir?"}]}"#,
            ),
            Api::OpenaiResponses => openai(
                "/v1/responses",
                r#"{"model": "gpt-4o-mini", "input": "What is a weir?"}"#,
            ),
            Api::OpenaiEmbeddings => openai(
                "/v1/embeddings",
                r#"{"model": "text-embedding-3-small", "input": "What is a weir?"}"#,
            ),
            Api::AnthropicMessages => Self {
                headers: &["anthropic-version: 2023-06-01"],
                ..own_server(
                    "/v1/messages",
                    "https://api.anthropic.com",
                    Some("ANTHROPIC_API_KEY"),
                    r#"{"model": "claude-haiku-4-5", "max_tokens": 200, "messages": [{"role": "user", "content": "What is a weir?"}]}"#,
                )
            },
            Api::Gemini => own_server(
                "/v1beta/models/gemini-2.5-flash:generateContent",
                "https://generativelanguage.googleapis.com",
                Some("GEMINI_API_KEY"),
                r#"{"contents": [{"role": "user", "parts": [{"text": "What is a weir?"}]}]}"#,
            ),
            Api::Ollama => own_server(
                "/api/chat",
                "http://127.0.0.1:11434",
                None,
                r#"{"model": "smollm2", "stream": false, "messages": [{"role": "user", "content": "What is a weir?"}]}"#,
            ),
            Api::OllamaEmbed => own_server(
                "/api/embed",
                "http://127.0.0.1:11434",
                None,
                r#"{"model": "all-minilm", "input": ["What is a weir?"]}"#,
            ),
            Api::Tei => own_server(
                "/embed",
                "http://127.0.0.1:8080",
                None,
                r#"{"inputs": ["What is a weir?"]}"#,
            ),
            Api::Dify => own_server(
                "/v1/completion-messages",
                "https://api.dify.ai",
                Some("DIFY_API_KEY"),
                r#"{"inputs": {"query": "What is a weir?"}, "response_mode": "blocking", "user": "demo"}"#,
            ),
            Api::Ragflow => own_server(
                "/api/v1/retrieval",
                "http://127.0.0.1:9380",
                Some("RAGFLOW_API_KEY"),
                r#"{"question": "What is a weir?", "dataset_ids": ["YOUR_DATASET_ID"]}"#,
            ),
            Api::Lightrag => own_server(
                "/query",
                "http://127.0.0.1:9621",
                Some("LIGHTRAG_API_KEY"),
                r#"{"query": "What is a weir?", "mode": "naive"}"#,
            ),
        }
    }
}

//! The further routes that an API's official client needs.

use ragweir::internal::{Api, Maker};
use serde::Serialize;

use Api::{
    AnthropicMessages, Lightrag, Ollama, OllamaEmbed, OpenaiChat, OpenaiEmbeddings,
    OpenaiResponses, Tei,
};

/// Only Anthropic's clients send it.
const ANTHROPIC_HEADER: &str = "anthropic-version";

/// Each has a name, a `match` and a preset. One that is named as its preset is left out if that has a starter.
/// Anthropic's come first, since OpenAI has two of their paths too.
const ROUTES: [(&str, &str, Api); 31] = [
    (
        "anthropic-count-tokens",
        "path: /v1/messages/count_tokens",
        AnthropicMessages,
    ),
    ("anthropic-files", "prefix: /v1/files", AnthropicMessages),
    (
        "anthropic-models",
        "prefix: /v1/models, methods: GET",
        AnthropicMessages,
    ),
    ("openai-chat", "path: /v1/chat/completions", OpenaiChat),
    ("openai-responses", "path: /v1/responses", OpenaiResponses),
    (
        "openai-embeddings",
        "path: /v1/embeddings",
        OpenaiEmbeddings,
    ),
    ("openai-completions", "path: /v1/completions", OpenaiChat),
    (
        "openai-stored-chats",
        "prefix: /v1/chat/completions/",
        OpenaiChat,
    ),
    (
        "openai-stored-responses",
        "prefix: /v1/responses/",
        OpenaiResponses,
    ),
    (
        "openai-conversations",
        "prefix: /v1/conversations",
        OpenaiResponses,
    ),
    (
        "openai-containers",
        "prefix: /v1/containers",
        OpenaiResponses,
    ),
    (
        "openai-vector-stores",
        "prefix: /v1/vector_stores",
        OpenaiResponses,
    ),
    ("openai-files", "prefix: /v1/files", OpenaiResponses),
    ("openai-uploads", "prefix: /v1/uploads", OpenaiResponses),
    ("openai-images", "prefix: /v1/images/", OpenaiResponses),
    ("openai-audio", "prefix: /v1/audio/", OpenaiResponses),
    ("openai-moderations", "path: /v1/moderations", OpenaiChat),
    (
        "openai-models",
        "prefix: /v1/models, methods: GET",
        OpenaiChat,
    ),
    ("ollama", "path: /api/chat", Ollama),
    ("ollama-embed", "path: /api/embed", OllamaEmbed),
    ("ollama-generate", "path: /api/generate", Ollama),
    ("ollama-embeddings", "path: /api/embeddings", Ollama),
    ("ollama-list", "path: /api/tags", Ollama),
    ("ollama-show", "path: /api/show", Ollama),
    ("ollama-running", "path: /api/ps", Ollama),
    ("ollama-version", "path: /api/version", Ollama),
    ("tei-rerank", "path: /rerank", Tei),
    ("tei-tokenize", "path: /tokenize", Tei),
    ("tei-info", "path: /info", Tei),
    ("lightrag-stream", "path: /query/stream", Lightrag),
    ("lightrag-data", "path: /query/data", Lightrag),
];

#[derive(Serialize)]
pub struct Companion {
    name: &'static str,
    matcher: String,
    api: &'static str,
}

pub fn of(starters: &[Api]) -> Vec<Companion> {
    let has_maker = |maker| starters.iter().any(|api| api.maker() == maker);
    let is_wanted = |(name, _, api): &(&str, &str, Api)| {
        has_maker(api.maker()) && !(starters.contains(api) && *name == <&str>::from(api))
    };
    let companion = |(name, matcher, api): (_, &str, Api)| {
        let is_contested = api == AnthropicMessages
            && matcher.starts_with("prefix")
            && has_maker(Some(Maker::Openai));
        let header = if is_contested {
            format!(", header: {ANTHROPIC_HEADER}")
        } else {
            String::new()
        };
        Companion {
            name,
            matcher: format!("{matcher}{header}"),
            api: api.into(),
        }
    };
    ROUTES
        .into_iter()
        .filter(is_wanted)
        .map(companion)
        .collect()
}

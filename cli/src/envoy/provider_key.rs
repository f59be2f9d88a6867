//! A provider's key: the variable that holds it, and the header that its API takes it in.

use std::env::{self, VarError};
use std::fmt;

use anyhow::{Result, bail, ensure};
use ragweir::internal::Api;
use serde::Serialize;

use super::target::Target;

const AZURE_DOMAINS: [&str; 5] = [
    ".azure-api.net",
    ".azure.cn",
    ".azure.com",
    ".azure.us",
    ".cognitive.microsoft.com",
];
const AZURE_PATH: &str = "/openai/deployments";

#[derive(Clone, PartialEq, Serialize)]
pub struct KeyVariable(String);

impl KeyVariable {
    pub fn parse(name: &str) -> Result<Self> {
        let is_word = name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        ensure!(
            is_word && name.starts_with(|first: char| !first.is_ascii_digit()),
            "give the name of the variable that holds the key, such as OPENAI_API_KEY, and not \
             the key itself"
        );
        Ok(Self(name.to_owned()))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn is_set(&self) -> bool {
        env::var_os(&self.0).is_some()
    }

    /// Otherwise it may be a key that was given in the name's place.
    pub fn looks_like_a_name(&self) -> bool {
        !self.0.contains(|c: char| c.is_ascii_lowercase()) && !self.0.is_empty()
    }

    /// Without the line break that a file or a secret store often adds.
    pub fn value(&self) -> Result<String> {
        let value = match env::var(&self.0) {
            Err(VarError::NotPresent) => bail!("{self} is not set: export it"),
            read => read.unwrap_or_else(|_| char::REPLACEMENT_CHARACTER.into()),
        };
        let key = value.trim_start_matches('\u{feff}').trim();
        ensure!(!key.is_empty(), "{self} is empty");
        ensure!(
            key.bytes().all(|byte| byte.is_ascii_graphic()),
            "{self} must hold the key alone: ASCII text with no spaces, and no `Bearer`"
        );
        Ok(key.to_owned())
    }
}

impl fmt::Display for KeyVariable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.looks_like_a_name() || self.is_set() {
            true => write!(f, "the variable {}", self.0),
            false => f.write_str("the variable that it names"),
        }
    }
}

/// `path` is the route's, which follows the target's base path.
pub fn header_for(api: Api, target: &Target, path: &str) -> &'static str {
    let host = &target.at.host;
    let is_azure = AZURE_DOMAINS.iter().any(|domain| host.ends_with(domain))
        || [&target.base_path, path].concat().contains(AZURE_PATH);
    match api {
        Api::AnthropicMessages | Api::Lightrag => "x-api-key",
        Api::Gemini => "x-goog-api-key",
        Api::Ollama | Api::OllamaEmbed | Api::Tei | Api::Dify | Api::Ragflow => "authorization",
        Api::Json | Api::OpenaiChat | Api::OpenaiResponses | Api::OpenaiEmbeddings => {
            if is_azure {
                "api-key"
            } else {
                "authorization"
            }
        }
    }
}

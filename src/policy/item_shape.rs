use serde::Deserialize;

/// Where an API of embeddings has its inputs and its vectors.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ItemShape {
    Openai,
    Ollama,
    Tei,
}

impl ItemShape {
    pub fn input_member(self) -> &'static str {
        match self {
            Self::Openai | Self::Ollama => "input",
            Self::Tei => "inputs",
        }
    }
}

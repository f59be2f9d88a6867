//! Estimates of LLM tokens, for reserving before a call and for charging when no usage is reported.

use crate::json::{Node, Seen, Tree};

/// Weights are in hundredths of a token.
const WHOLE: u64 = 100;

/// What a picture or a file sent as base64 counts for, whatever its size.
const ATTACHMENT: u64 = 1000;

const BYTES_PER_TOKEN: u64 = 4;

/// The members in which the common APIs name the most output they want.
const MAXIMUM_MEMBERS: [&str; 4] = [
    "max_completion_tokens",
    "max_tokens",
    "max_output_tokens",
    "n_predict",
];

/// By byte. A table, since branches on prose are often mispredicted.
static WEIGHTS: [u8; 256] = {
    let mut weights = [0; 256];
    let mut rest = weights.as_mut_slice();
    while let [lower @ .., last] = rest {
        *last = match lower.len() as u8 {
            b'a'..=b'z' | b' ' => 21,
            b'A'..=b'Z' => 40,
            b'0'..=b'9' => 70,
            ..0x80 => 60,
            // A character counts by its first byte.
            0x80..0xc0 => 0,
            // Accented Latin, Greek, Cyrillic, Arabic, Hebrew.
            0xc0..0xe0 => 50,
            // Chinese, Japanese, Korean, Indic scripts.
            0xe0..0xf0 => 100,
            // Emoji.
            0xf0.. => 200,
        };
        rest = lower;
    }
    weights
};

/// Counts by bytes alone, so that it does not matter where a stream is cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Estimate(u64);

impl Estimate {
    pub fn add(&mut self, text: &[u8]) {
        let weight = |&byte: &u8| WEIGHTS.get(usize::from(byte)).copied().map_or(0, u64::from);
        self.0 += text.iter().map(weight).sum::<u64>();
    }

    pub fn tokens(self) -> u64 {
        self.0.div_ceil(WHOLE)
    }
}

impl std::ops::AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

/// What a backend call is expected to cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    pub prompt: u64,
    pub output: u64,
}

impl Forecast {
    /// `default_output` stands in when the body names no maximum.
    pub fn of_body(body: &Tree<'_>, default_output: u64) -> Self {
        // Member names count too: in a chat they stand in for the template, in a tool for themselves.
        let mut prompt = Estimate::default();
        for seen in body.all() {
            match seen {
                Seen::Text(text) if is_attachment(text) => prompt.0 += ATTACHMENT * WHOLE,
                Seen::Text(text) => prompt.add(text.as_bytes()),
                Seen::Number(_) => prompt.0 += WHOLE,
                _ => {}
            }
        }
        let root = body.root();
        let count = |node: Node<'_>| node.seen().as_count();
        let named = MAXIMUM_MEMBERS.iter().filter_map(|name| root.member(name));
        let ollama = root.member("options").and_then(|o| o.member("num_predict"));
        let maximum = named.chain(ollama).filter_map(count).max();
        let choices = root.member("n").and_then(count).unwrap_or(1).max(1);
        Self {
            prompt: prompt.tokens(),
            output: maximum.unwrap_or(default_output).saturating_mul(choices),
        }
    }

    /// For a request whose body was not read as JSON.
    pub fn of_size(bytes: u64, default_output: u64) -> Self {
        Self {
            prompt: tokens_in(bytes),
            output: default_output,
        }
    }

    pub fn total(self) -> u64 {
        self.prompt.saturating_add(self.output)
    }
}

/// For text that could not be looked at.
pub fn tokens_in(bytes: u64) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN)
}

/// A long run of base64, bare or in a `data:` URL.
fn is_attachment(text: &str) -> bool {
    text.len() > 4096 && {
        let encoded = text.split_once(";base64,").map_or(text, |(_, data)| data);
        let base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
        encoded.bytes().all(base64)
    }
}

//! Calls an OpenAI-compatible embeddings endpoint, a bounded number at once and never for long.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, ensure};
use ragweir_protocol::{Digest, Hasher};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, StatusCode, Url, redirect};
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::metrics::Outcome;
use crate::options::Embeddings;

/// Leaves the search some of the 1.5 s that a worker adds to its timeout for a comparison.
const TIMEOUT: Duration = Duration::from_secs(1);
const FAILURES_IN_A_ROW: u32 = 3;
const PROBE_EVERY: Duration = Duration::from_secs(2);
const LARGEST_REPLY: usize = 1 << 20;
const MOST_DIMENSIONS: usize = 8192;

pub struct Embedder {
    client: Client,
    url: Url,
    model: Option<String>,
    max_tokens: usize,
    calls: Semaphore,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    failures: u32,
    /// Set while the endpoint counts as down.
    next_probe: Option<Instant>,
}

pub struct Embedding {
    /// Of length 1, as little-endian `f32`s.
    pub vector: Vec<u8>,
    /// Vectors can be compared only if this is equal.
    pub model: Digest,
}

/// Never quotes the endpoint, whose errors can repeat the question or the key.
#[derive(Clone, Copy, Debug)]
enum Failure {
    Timeout,
    Connection,
    Status(StatusCode),
    Malformed,
}

#[derive(Deserialize)]
struct Reply {
    data: [Datum; 1],
    model: Option<String>,
}

#[derive(Deserialize)]
struct Datum {
    embedding: Vec<f64>,
}

impl Embedder {
    pub fn new(url: &str, options: &Embeddings) -> anyhow::Result<Self> {
        let example = "--embeddings takes a URL such as http://127.0.0.1:8001/v1/embeddings";
        let url = Url::parse(url).context(example)?;
        ensure!(matches!(url.scheme(), "http" | "https"), example);
        let mut headers = HeaderMap::new();
        if let Some(key) = options.key.as_deref().filter(|key| !key.is_empty()) {
            let value = HeaderValue::try_from(format!("Bearer {}", key.trim()));
            let mut value = value.context("--embeddings-key cannot be sent in a header")?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        crate::tls::install_tls_provider();
        let mut client = Client::builder()
            .default_headers(headers)
            .redirect(redirect::Policy::none())
            .no_proxy();
        if url.scheme() == "http" {
            // A container may have no root certificates.
            client = client.tls_certs_only([]);
        }
        Ok(Self {
            client: client.build()?,
            url,
            model: options.model.clone(),
            max_tokens: options.max_tokens,
            calls: Semaphore::new(options.concurrency.into()),
            health: Mutex::default(),
        })
    }

    pub async fn embed(&self, question: &str) -> Result<Embedding, Outcome> {
        if most_tokens(question) > self.max_tokens {
            return Err(Outcome::TooLong);
        }
        let _call = self.calls.try_acquire().map_err(|_| Outcome::Busy)?;
        if !self.may_call() {
            return Err(Outcome::NoEmbedding);
        }
        let result = timeout(TIMEOUT, self.call(question)).await;
        let result = result.unwrap_or(Err(Failure::Timeout));
        self.note(result.as_ref().err().copied());
        result.map_err(|_| Outcome::NoEmbedding)
    }

    async fn call(&self, question: &str) -> Result<Embedding, Failure> {
        let mut request = serde_json::json!({ "input": question });
        if let Some(model) = &self.model {
            request["model"] = model.as_str().into();
        }
        let response = self.client.post(self.url.clone()).json(&request).send();
        let mut response = response.await.map_err(|_| Failure::Connection)?;
        if !response.status().is_success() {
            return Err(Failure::Status(response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|_| Failure::Connection)? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_REPLY {
                return Err(Failure::Malformed);
            }
        }
        let reply: Reply = serde_json::from_slice(&body).map_err(|_| Failure::Malformed)?;
        let [Datum { embedding }] = reply.data;
        let length = embedding.iter().map(|x| x * x).sum::<f64>().sqrt();
        if !length.is_normal() || embedding.len() > MOST_DIMENSIONS {
            return Err(Failure::Malformed);
        }
        // Not the URL: bridges of one fleet may reach one model at different addresses.
        let model = Hasher::new("embedding model")
            .field(self.model.as_deref().unwrap_or_default())
            .field(reply.model.unwrap_or_default())
            .field((embedding.len() as u64).to_le_bytes());
        let unit = embedding.iter().map(|x| (x / length) as f32);
        Ok(Embedding {
            vector: unit.flat_map(f32::to_le_bytes).collect(),
            model: model.finish(),
        })
    }

    fn may_call(&self) -> bool {
        let mut health = self.health.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        match &mut health.next_probe {
            Some(next) if now < *next => return false,
            Some(next) => *next = now + PROBE_EVERY,
            None => {}
        }
        true
    }

    fn note(&self, failure: Option<Failure>) {
        let mut health = self.health.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(failure) = failure else {
            if std::mem::take(&mut *health).failures >= FAILURES_IN_A_ROW {
                tracing::info!("the embeddings endpoint answers again");
            }
            return;
        };
        let cause = match failure {
            Failure::Timeout => "no reply within a second".to_owned(),
            Failure::Connection => "the connection failed".to_owned(),
            Failure::Status(status) => format!("status {}", status.as_u16()),
            Failure::Malformed => "the reply holds no usable embedding".to_owned(),
        };
        health.failures = health.failures.saturating_add(1);
        if health.failures == FAILURES_IN_A_ROW {
            tracing::warn!(
                cause,
                "the embeddings endpoint fails, so questions match only exactly"
            );
        }
        // A refusal of one question, which any caller can provoke, must not shut out the others.
        let is_refusal = matches!(failure, Failure::Status(status) if matches!(status.as_u16(), 400 | 413 | 422));
        let is_down = health.failures >= FAILURES_IN_A_ROW && !is_refusal;
        health.next_probe = is_down.then(|| Instant::now() + PROBE_EVERY);
    }
}

/// A token for each byte, and the tokenizer's own marks. An average would be far too low for Chinese,
/// digits and punctuation.
fn most_tokens(question: &str) -> usize {
    question.len() + 3
}

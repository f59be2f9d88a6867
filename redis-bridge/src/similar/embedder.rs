//! Calls an OpenAI-compatible embeddings endpoint, a bounded number at once and never for long.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use ragweir_protocol::{Digest, Hasher};
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use reqwest::{Client, Response, Url, redirect};
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use super::calls::EmbeddingCalls;
use super::options::SimilarOptions;
use super::outcome::ComparisonOutcome;

/// Leaves the search some of the 1.5 s that a worker adds to its timeout for a comparison.
const TIMEOUT: Duration = Duration::from_secs(1);
const FAILURES_IN_A_ROW: u32 = 3;
const PROBE_EVERY: Duration = Duration::from_secs(2);
const LARGEST_REPLY: usize = 1 << 20;
const MOST_DIMENSIONS: usize = 8192;

pub struct Embedder {
    client: Client,
    url: Url,
    key: Option<Key>,
    model: Option<String>,
    max_tokens: usize,
    calls: EmbeddingCalls,
    health: Mutex<Health>,
}

/// Most endpoints take it as a bearer token, and Azure's in `api-key`. Some gateways refuse a request
/// that has both, so one is sent, and the other when that is refused.
struct Key {
    bearer: HeaderValue,
    bare: HeaderValue,
    in_api_key: AtomicBool,
}

impl Key {
    fn new(key: &str, url: &Url) -> anyhow::Result<Self> {
        let sensitive = |text: &str| {
            let value = HeaderValue::try_from(text);
            let mut value = value.context("--embeddings-key cannot be sent in a header")?;
            value.set_sensitive(true);
            anyhow::Ok(value)
        };
        let is_azure = url.query_pairs().any(|(name, _)| name == "api-version");
        Ok(Self {
            bearer: sensitive(&format!("Bearer {key}"))?,
            bare: sensitive(key)?,
            in_api_key: is_azure.into(),
        })
    }

    fn header(&self, in_api_key: bool) -> (HeaderName, HeaderValue) {
        if in_api_key {
            (HeaderName::from_static("api-key"), self.bare.clone())
        } else {
            (AUTHORIZATION, self.bearer.clone())
        }
    }
}

#[derive(Default)]
struct Health {
    failures: u32,
    /// Set while all those failures were one tenant's, whose questions may be the cause.
    only_for: Option<String>,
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
#[derive(Clone, Copy, Debug, strum::Display)]
enum EmbeddingFailure {
    #[strum(to_string = "no reply within a second")]
    Timeout,
    #[strum(to_string = "the connection failed")]
    Connection,
    #[strum(to_string = "status {0}")]
    Status(u16),
    #[strum(to_string = "the reply holds no usable embedding")]
    Malformed,
}

#[derive(Deserialize)]
struct EmbeddingsBody {
    data: [Datum; 1],
    model: Option<String>,
}

#[derive(Deserialize)]
struct Datum {
    embedding: Vec<f64>,
}

impl Embedder {
    pub fn new(url: &str, options: &SimilarOptions) -> anyhow::Result<Self> {
        let example = "--embeddings takes a URL such as http://127.0.0.1:8001/v1/embeddings";
        let url = Url::parse(url).context(example)?;
        ensure!(matches!(url.scheme(), "http" | "https"), example);
        let key = options.key.as_deref().filter(|key| !key.is_empty());
        let key = key.map(|key| Key::new(key.trim(), &url)).transpose()?;
        crate::tls::install_tls_provider();
        let mut client = Client::builder()
            .redirect(redirect::Policy::none())
            .no_proxy();
        if url.scheme() == "http" {
            // A container may have no root certificates.
            client = client.tls_certs_only([]);
        }
        Ok(Self {
            client: client.build()?,
            url,
            key,
            model: options.model.clone(),
            max_tokens: options.max_tokens,
            calls: EmbeddingCalls::new(options.concurrency.into()),
            health: Mutex::default(),
        })
    }

    pub async fn embed(
        &self,
        tenant: &str,
        question: &str,
    ) -> Result<Embedding, ComparisonOutcome> {
        if most_tokens(question) > self.max_tokens {
            return Err(ComparisonOutcome::TooLong);
        }
        let _call = self
            .calls
            .begin(tenant)
            .await
            .ok_or(ComparisonOutcome::Busy)?;
        if !self.may_call(tenant) {
            return Err(ComparisonOutcome::NoEmbedding);
        }
        let result = timeout(TIMEOUT, self.call(question)).await;
        let result = result.unwrap_or(Err(EmbeddingFailure::Timeout));
        self.note(tenant, result.as_ref().err().copied());
        result.map_err(|_| ComparisonOutcome::NoEmbedding)
    }

    async fn call(&self, question: &str) -> Result<Embedding, EmbeddingFailure> {
        let mut request = serde_json::json!({ "input": question });
        if let Some(model) = &self.model {
            request["model"] = model.as_str().into();
        }
        let broken = |_| EmbeddingFailure::Connection;
        let mut response = self.post(&request).await.map_err(broken)?;
        if !response.status().is_success() {
            return Err(EmbeddingFailure::Status(response.status().as_u16()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_REPLY {
                return Err(EmbeddingFailure::Malformed);
            }
        }
        let reply: EmbeddingsBody =
            serde_json::from_slice(&body).map_err(|_| EmbeddingFailure::Malformed)?;
        let [Datum { embedding }] = reply.data;
        let length = embedding.iter().map(|x| x * x).sum::<f64>().sqrt();
        if !length.is_normal() || embedding.len() > MOST_DIMENSIONS {
            return Err(EmbeddingFailure::Malformed);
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

    async fn post(&self, body: &serde_json::Value) -> reqwest::Result<Response> {
        let request = || self.client.post(self.url.clone()).json(body);
        let Some(key) = &self.key else {
            return request().send().await;
        };
        let send = |in_api_key| {
            let (name, value) = key.header(in_api_key);
            request().header(name, value).send()
        };
        let in_api_key = key.in_api_key.load(Ordering::Relaxed);
        let response = send(in_api_key).await?;
        if !matches!(response.status().as_u16(), 401 | 403) {
            return Ok(response);
        }
        let second = send(!in_api_key).await?;
        if second.status().is_success() {
            key.in_api_key.store(!in_api_key, Ordering::Relaxed);
        }
        Ok(second)
    }

    fn may_call(&self, tenant: &str) -> bool {
        let mut health = self.health.lock();
        if health.only_for.as_ref().is_some_and(|only| only != tenant) {
            return true;
        }
        let now = Instant::now();
        match &mut health.next_probe {
            Some(next) if now < *next => return false,
            Some(next) => *next = now + PROBE_EVERY,
            None => {}
        }
        true
    }

    fn note(&self, tenant: &str, failure: Option<EmbeddingFailure>) {
        let mut health = self.health.lock();
        let Some(failure) = failure else {
            if std::mem::take(&mut *health).failures >= FAILURES_IN_A_ROW {
                tracing::info!("the embeddings endpoint answers again");
            }
            return;
        };
        if health.failures == 0 {
            health.only_for = Some(tenant.to_owned());
        }
        health.only_for.take_if(|only| only != tenant);
        health.failures = health.failures.saturating_add(1);
        if health.failures == FAILURES_IN_A_ROW {
            tracing::warn!(
                cause = failure.to_string(),
                "the embeddings endpoint fails, so questions match only exactly"
            );
        }
        // A refusal of one question, which any caller can provoke, must not shut out the others.
        let is_refusal = matches!(failure, EmbeddingFailure::Status(400 | 413 | 422));
        let is_down = health.failures >= FAILURES_IN_A_ROW && !is_refusal;
        health.next_probe = is_down.then(|| Instant::now() + PROBE_EVERY);
    }
}

/// A token for each byte, and the tokenizer's own marks. An average would be far too low for Chinese,
/// digits and punctuation.
fn most_tokens(question: &str) -> usize {
    question.len() + 3
}

//! A span for each request, by OpenTelemetry's conventions for generative AI.
//!
//! Envoy's own tracer ends a span before a hang-up has been charged, gives every attribute as text, and records the
//! query, which can hold a question. So the filter writes the spans, and Envoy carries them to the collector.

use std::time::Duration;

use hex::FromHex;
use prost::Message;
use ragweir_protocol::Amount;

use super::otlp::{self, Value};
use super::{Exchange, RequestRecord};
use crate::headers::Headers;
use crate::outcome::Outcome;
use crate::policy::Api;
use crate::policy::gateway::Collector;
use crate::request::Incoming;
use crate::worker::{Callout, CalloutId};

pub const COLLECTOR_CLUSTER: &str = "ragweir_otlp";
pub const COLLECTOR_VARIABLES: [&str; 2] = ["OTEL_SERVICE_NAME", "OTEL_EXPORTER_OTLP_HEADERS"];

/// With so many bytes, a batch does not wait for the next round.
const FULL: usize = 256 << 10;
/// Further spans are dropped until the collector has answered.
const MOST_WAITING: usize = 2 << 20;
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Spans {
    service: String,
    headers: Headers,
    waiting: Vec<Vec<u8>>,
    bytes: usize,
    is_sending: bool,
    random: fastrand::Rng,
}

/// The client's place in its trace.
struct Parent {
    trace: [u8; 16],
    span: [u8; 8],
    is_sampled: bool,
}

impl Parent {
    fn of(traceparent: &[u8]) -> Option<Self> {
        let mut fields = traceparent.split(|&byte| byte == b'-').skip(1);
        let (trace, span) = (
            FromHex::from_hex(fields.next()?).ok()?,
            FromHex::from_hex(fields.next()?).ok()?,
        );
        let [flags] = <[u8; 1]>::from_hex(fields.next()?).ok()?;
        (trace != [0; 16] && span != [0; 8]).then_some(Self {
            trace,
            span,
            is_sampled: flags & 1 == 1,
        })
    }
}

impl Spans {
    /// With the values of [`COLLECTOR_VARIABLES`].
    pub fn new(
        collector: &Collector,
        [service, own_headers]: [Option<String>; 2],
        random: fastrand::Rng,
    ) -> Self {
        let mut headers = Headers::from_iter([
            (":method", "POST"),
            (":path", &collector.path),
            (":authority", &collector.authority),
            ("content-type", "application/x-protobuf"),
        ]);
        for (name, value) in own_headers
            .iter()
            .flat_map(|list| list.split(','))
            .filter_map(|pair| pair.split_once('='))
        {
            let value = percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy();
            headers.push(
                name.trim().to_ascii_lowercase(),
                value.replace(char::is_control, ""),
            );
        }
        Self {
            service: service.unwrap_or("ragweir".into()),
            headers,
            waiting: Vec::new(),
            bytes: 0,
            is_sending: false,
            random,
        }
    }

    /// Says whether there was room. A client that records no span of its own gets none.
    pub fn add(
        &mut self,
        record: &RequestRecord,
        exchange: &Exchange,
        incoming: &impl Incoming,
    ) -> bool {
        let parent = incoming
            .header("traceparent")
            .and_then(|header| Parent::of(&header));
        if parent.as_ref().is_some_and(|parent| !parent.is_sampled) {
            return true;
        }
        if self.bytes >= MOST_WAITING {
            return false;
        }
        let trace = parent.as_ref().map_or_else(
            || self.random.u128(1..).to_le_bytes(),
            |parent| parent.trace,
        );
        let span = otlp::Span {
            trace_id: trace.into(),
            span_id: self.random.u64(1..).to_le_bytes().into(),
            parent_span_id: parent.map(|parent| parent.span.into()).unwrap_or_default(),
            ..describe(record, exchange, incoming)
        };
        self.bytes += span.encoded_len();
        self.waiting.push(span.encode_to_vec());
        true
    }

    pub fn are_many(&self) -> bool {
        self.bytes >= FULL
    }

    pub fn are_sent(&self) -> bool {
        self.waiting.is_empty() && !self.is_sending
    }

    /// One batch is on its way at a time, and none is sent twice.
    pub fn take_batch(&mut self) -> Option<Callout> {
        (!self.is_sending && !self.waiting.is_empty()).then_some(())?;
        (self.is_sending, self.bytes) = (true, 0);
        let resource_spans = otlp::ResourceSpans {
            resource: otlp::Resource {
                attributes: otlp::attributes([("service.name", text(Some(&self.service)))]),
            },
            scope_spans: otlp::ScopeSpans {
                scope: otlp::Scope {
                    name: "ragweir".into(),
                },
                spans: std::mem::take(&mut self.waiting),
            },
        };
        Some(Callout {
            id: CalloutId::Spans,
            cluster: COLLECTOR_CLUSTER.to_owned(),
            headers: self.headers.clone(),
            body: otlp::Export { resource_spans }.encode_to_vec().into(),
            timeout: TIMEOUT,
        })
    }

    pub fn answered(&mut self) {
        self.is_sending = false;
    }
}

fn describe(record: &RequestRecord, exchange: &Exchange, incoming: &impl Incoming) -> otlp::Span {
    let number = |path: &[&str]| {
        Some(u64::from_le_bytes(
            incoming.property(path)?.try_into().ok()?,
        ))
    };
    let (start_ns, status) = (
        number(&["request", "time"]).unwrap_or(0),
        number(&["response", "code"]).filter(|&code| code > 0),
    );
    let method = String::from_utf8(incoming.header(":method").unwrap_or_default()).ok();
    let route = record.route.as_deref();
    let (operation, provider) = route.and_then(|route| conventions(route.api)).unzip();
    let model = record.asked_model.as_deref().or(record.model.as_deref());
    let name = [
        operation.or(method.as_deref()),
        operation.map_or(route.map(|route| &*route.name), |_| model),
    ];
    let counts = &record.counts;
    let error = match (record.outcome, status) {
        (Some(Outcome::Refused(refusal)), _) if !record.is_shadows => {
            Some(<&str>::from(refusal).to_owned())
        }
        (_, Some(status @ 400..)) => Some(status.to_string()),
        _ => (counts.failed > 0).then(|| "_OTHER".to_owned()),
    };
    let tokens =
        |count| (counts.input_tokens + counts.output_tokens > 0).then_some(Value::Count(count));
    let money = |amount: Amount| {
        (amount > Amount::ZERO).then(|| Value::Number(amount.in_trillionths() as f64 / 1e12))
    };
    otlp::Span {
        name: Vec::from_iter(name.into_iter().flatten()).join(" "),
        kind: otlp::SERVER_SPAN,
        start_ns,
        end_ns: start_ns.saturating_add(number(&["request", "duration"]).unwrap_or(0)),
        status: error.is_some().then_some(otlp::Status {
            code: otlp::ERROR_STATUS,
        }),
        attributes: otlp::attributes([
            ("gen_ai.operation.name", text(operation)),
            ("gen_ai.provider.name", text(provider)),
            ("gen_ai.request.model", text(model)),
            (
                "gen_ai.response.model",
                text(record.model.as_deref().filter(|_| error.is_none())),
            ),
            ("gen_ai.usage.input_tokens", tokens(counts.input_tokens)),
            (
                "gen_ai.usage.cache_read.input_tokens",
                tokens(counts.cached_tokens),
            ),
            ("gen_ai.usage.output_tokens", tokens(counts.output_tokens)),
            ("http.request.method", text(method.as_deref())),
            ("http.response.status_code", status.map(Value::Count)),
            ("error.type", error.map(Value::Text)),
            ("user.id", text(record.user.as_deref())),
            ("ragweir.request_id", text(Some(&exchange.id))),
            ("ragweir.tenant", text(record.tenant.as_deref())),
            ("ragweir.route", text(route.map(|route| &*route.name))),
            ("ragweir.outcome", text(record.outcome.map(<&str>::from))),
            ("ragweir.reason", text(record.outcome.map(Outcome::reason))),
            (
                "ragweir.shadow",
                record.is_shadows.then_some(Value::Truth(true)),
            ),
            ("ragweir.backend", text(record.call.backend.as_deref())),
            (
                "ragweir.attempts",
                Some(Value::Count(record.call.attempts as u64)),
            ),
            ("ragweir.spend", money(counts.spend)),
            ("ragweir.saved", money(counts.saved)),
        ]),
        ..otlp::Span::default()
    }
}

fn text(text: Option<&str>) -> Option<Value> {
    text.map(|text| Value::Text(text.to_owned()))
}

/// The operation, and the provider whose API it is. `None` for an API that may run no model.
fn conventions(api: Api) -> Option<(&'static str, &'static str)> {
    Some(match api {
        Api::Json => return None,
        Api::OpenaiChat | Api::OpenaiResponses => ("chat", "openai"),
        Api::OpenaiEmbeddings => ("embeddings", "openai"),
        Api::AnthropicMessages => ("chat", "anthropic"),
        Api::Gemini => ("generate_content", "gcp.gemini"),
        Api::OllamaEmbed => ("embeddings", "ollama"),
        Api::Tei => ("embeddings", api.into()),
        Api::Ollama | Api::Dify | Api::Ragflow | Api::Lightrag => ("chat", api.into()),
    })
}

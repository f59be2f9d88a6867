//! Every header and error body that the filter writes.

mod limits;

use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{Answer, Digest, millis};

pub use self::limits::{Standing, write as write_limits};
use crate::denial::Denial;
use crate::headers::{Headers, ValueWriter};
use crate::json::Tree;
use crate::outcome::{Miss, Outcome, Refusal, Staleness};
use crate::policy::Fallback;

pub const KEY_HEADER: &str = "ragweir-key";

/// Anthropic's client ignores a longer wait and retries at once, so it is told not to.
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Spreads out a crowd even when its wait is very short.
const LEAST_JITTER: Duration = Duration::from_millis(100);

/// A response that the filter makes itself.
#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Headers,
    pub body: Bytes,
}

/// An answer that a request did not fetch, and how it came by it.
pub struct Replayed<'a> {
    pub answer: &'a Answer,
    pub key: Option<&'a Digest>,
    pub outcome: Outcome,
    pub age: Duration,
    pub fresh_for: Duration,
    /// What the backend said, when a stale answer stands in for that.
    pub backend_status: u16,
}

impl Reply {
    pub fn replaying(replayed: &Replayed<'_>) -> Self {
        let mut headers = Headers::with_room();
        for header in &replayed.answer.headers {
            headers.push(&header.name, &header.value);
        }
        headers.write("age", |out| _ = out.number(replayed.age.as_secs()));
        headers.write("cache-status", |out| replayed.write_status(out));
        write_key(replayed.key, &mut headers);
        Self {
            status: 200,
            headers,
            body: replayed.answer.body.clone(),
        }
    }

    /// Its headers, with `:status`.
    pub fn head(&self) -> Headers {
        let status = Headers::from_iter([(":status", self.status.to_string())]);
        status.iter().chain(self.headers.iter()).collect()
    }

    pub fn fallback(fallback: &Fallback) -> Self {
        let usual = match Tree::parse(fallback.body.as_bytes()) {
            Ok(_) => "application/json",
            Err(_) => "text/plain; charset=utf-8",
        };
        Self {
            status: fallback.status.unwrap_or(200),
            headers: Headers::from_iter([
                (
                    "content-type",
                    fallback.content_type.as_deref().unwrap_or(usual),
                ),
                ("cache-control", "no-store"),
                ("cache-status", "ragweir; detail=fallback"),
            ]),
            body: Bytes::copy_from_slice(fallback.body.as_bytes()),
        }
    }

    pub fn denied(denial: &Denial) -> Self {
        let (status, code) = denial.kind();
        Self::error(status, code, &denial.message())
    }

    /// For a health check.
    pub fn readiness(is_ready: bool) -> Self {
        match is_ready {
            true => Self {
                status: 200,
                headers: Headers::from_iter([
                    ("content-type", "text/plain"),
                    ("cache-control", "no-store"),
                ]),
                body: Bytes::from_static(b"ready\n"),
            },
            false => Self::error(
                503,
                Refusal::Outage,
                "The gateway has yet to reach its store.",
            ),
        }
    }

    /// `chance` is random, from 0 to 1. Clients add no jitter of their own.
    pub fn over_limit(limit: &str, wait: Duration, chance: f64) -> Self {
        let message = format!("Rate limit \"{limit}\" exceeded.");
        Self::error(429, Refusal::RateLimitExceeded, &message).retry_after(wait, chance)
    }

    /// `resets_in` is `None` if it would fit but for the calls that are under way.
    pub fn over_budget(budget: &str, resets_in: Option<Duration>, chance: f64) -> Self {
        let cause = match resets_in {
            Some(_) => "has too little left for this call until its period ends",
            None => "is held for calls that are under way. Try again when they have ended",
        };
        let message = format!("Budget \"{budget}\" {cause}.");
        let reply = Self::error(429, Refusal::InsufficientQuota, &message);
        let mut reply = reply.retry_after(resets_in.unwrap_or(Duration::from_secs(1)), chance);
        if resets_in.is_some() && !reply.headers.has("x-should-retry") {
            reply.headers.push("x-should-retry", "false");
        }
        reply
    }

    pub fn unqueued(refusal: Refusal, limit: &str, chance: f64) -> Self {
        let message = match refusal {
            Refusal::QueueFull => {
                format!("Too many of this tenant's requests are waiting for \"{limit}\".")
            }
            _ => format!("No slot of \"{limit}\" came free in time."),
        };
        Self::error(429, refusal, &message).retry_after(Duration::from_secs(1), chance)
    }

    pub fn unavailable(refusal: Refusal, chance: f64) -> Self {
        let message = match refusal {
            Refusal::MaxInFlight => {
                "The gateway cannot reach its store, and has too many calls open."
            }
            Refusal::WaitTimeout => "The same request is still being answered.",
            Refusal::BackendFailing => "The backend has just failed this request twice.",
            Refusal::Overloaded => "The gateway has too many of this tenant's requests in hand.",
            _ => "The gateway cannot reach its store.",
        };
        Self::error(503, refusal, message).retry_after(Duration::from_secs(1), chance)
    }

    fn error(status: u16, code: Refusal, message: &str) -> Self {
        let kind = match status {
            _ if code == Refusal::InsufficientQuota => code.into(),
            401 => "authentication_error",
            403 => "permission_error",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        let (message, code) = (serde_json::Value::from(message), <&str>::from(code));
        Self {
            status,
            headers: Headers::from_iter([
                ("content-type", "application/json"),
                ("cache-control", "no-store"),
            ]),
            body: format!(r#"{{"error":{{"message":{message},"type":"{kind}","code":"{code}"}}}}"#)
                .into(),
        }
    }

    fn retry_after(mut self, wait: Duration, chance: f64) -> Self {
        let room = LONGEST_RETRY
            .saturating_sub(wait)
            .min((wait / 4).max(LEAST_JITTER));
        let ms = millis(wait)
            .saturating_add(1 + (millis(room).saturating_sub(1) as f64 * chance) as u64);
        self.headers
            .write("retry-after", |out| _ = out.number(ms.div_ceil(1000)));
        self.headers
            .write("retry-after-ms", |out| _ = out.number(ms));
        if ms > millis(LONGEST_RETRY) {
            self.headers.push("x-should-retry", "false");
        }
        self
    }
}

impl Replayed<'_> {
    fn write_status(&self, out: &mut ValueWriter<'_>) {
        match self.outcome {
            Outcome::Hit(tier) => {
                let ttl = self.fresh_for.saturating_sub(self.age).as_secs();
                out.text("ragweir; hit; ttl=")
                    .number(ttl)
                    .text("; detail=")
                    .text(<&str>::from(tier))
            }
            Outcome::Stale(Staleness::WhileRevalidate) => {
                let past = millis(self.age.saturating_sub(self.fresh_for)).div_ceil(1000);
                out.text("ragweir; hit; ttl=-").number(past.max(1))
            }
            Outcome::Stale(Staleness::IfError) => out
                .text("ragweir; fwd=stale; fwd-status=")
                .number(self.backend_status.into()),
            _ => out.text("ragweir; fwd=uri-miss; collapsed"),
        };
    }
}

/// What a purge of just this answer names.
pub fn write_key(key: Option<&Digest>, headers: &mut Headers) {
    if let Some(key) = key {
        headers.write(KEY_HEADER, |out| _ = out.hex(key));
    }
}

/// OpenAI's clients then try again, whatever the status.
pub fn write_retry_at_once(headers: &mut Headers) {
    headers.push("x-should-retry", "true");
    headers.push("retry-after-ms", "1");
}

/// It follows the metrics that the backend's `response` has.
pub fn write_time_in_queue(waited: Option<Duration>, response: &Headers, headers: &mut Headers) {
    if let Some(waited) = waited {
        headers.write("server-timing", |out| {
            response
                .all("server-timing")
                .for_each(|earlier| _ = out.text(earlier).text(", "));
            out.text("queue;dur=").number(millis(waited));
        });
    }
}

/// Our member goes after those of the caches behind us.
pub fn write_forwarded_status(outcome: Outcome, response: &Headers, headers: &mut Headers) {
    let [member, detail] = match outcome {
        Outcome::Miss(Miss::Partial) => ["ragweir; fwd=partial", ""],
        Outcome::Miss(_) => ["ragweir; fwd=uri-miss", ""],
        Outcome::Bypass(why) => ["ragweir; fwd=bypass; detail=", why.into()],
        _ => return,
    };
    headers.write("cache-status", |out| {
        for earlier in response
            .all("cache-status")
            .filter(|earlier| !earlier.is_empty())
        {
            out.text(earlier).text(", ");
        }
        out.text(member).text(detail);
    });
}

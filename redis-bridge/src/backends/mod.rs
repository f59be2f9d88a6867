//! What each backend has done for the whole fleet lately, and `GET /v1/backends`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use ragweir_bridge_core::{
    ApiError, BridgeState, OptionalPart, Performing, RedisStore, Script, Unavailable,
};
use ragweir_protocol::{Amount, BackendUse, Command, CommandResult};
use serde::Serialize;
use tokio::time::Instant;

use crate::accounts::{Exact, RunsScripts, in_time};

static SCRIPT: Script = Script::new(include_str!("backends.lua"));
const KEY: [&str; 1] = ["ragweir:{backends}:hours"];
const CLOCK_AGE: Duration = Duration::from_secs(2);

pub struct Backends(pub Arc<BridgeState<RedisStore>>);

/// Each name with its counts in one hour, and the names of those that rest.
type Hours = (Vec<(String, [u64; 7])>, Vec<String>);

#[derive(Serialize)]
struct Listing {
    backends: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    resting: bool,
    calls: u64,
    refusals: u64,
    failovers: u64,
    input_tokens: u64,
    cached_tokens: u64,
    prompt_cache_saved: Exact,
}

impl Backends {
    /// With no news, it reads.
    async fn run(&self, news: &[BackendUse]) -> Result<Hours, Unavailable> {
        let now_ms = self.0.read_log_within(CLOCK_AGE).await?.now_ms();
        let hours = self.0.store.run(&SCRIPT, &KEY, |command| {
            command.arg(now_ms);
            for used in news {
                let Amount { whole, trillionths } = used.prompt_cache_saved;
                command.arg(&used.name).arg(&[
                    used.calls,
                    used.refusals,
                    used.failovers,
                    used.input_tokens,
                    used.cached_tokens,
                ]);
                command.arg(&[whole, trillionths, used.rests_for_ms]);
            }
        });
        hours.await
    }
}

async fn list(State(backends): State<Arc<Backends>>) -> Result<Json<Listing>, ApiError> {
    let (hours, resting): Hours = in_time(backends.run(&[])).await?;
    let mut sums = BTreeMap::<String, ([u64; 5], Amount)>::new();
    for (name, [counts @ .., whole, trillionths]) in hours {
        let (sum, saved) = sums.entry(name).or_default();
        sum.iter_mut()
            .zip(counts)
            .for_each(|(sum, count)| *sum += count);
        *saved += Amount { whole, trillionths };
    }
    let listed = |(name, ([calls, refusals, failovers, input_tokens, cached_tokens], saved)): (
        String,
        ([u64; 5], _),
    )| Listed {
        resting: resting.contains(&name),
        name,
        calls,
        refusals,
        failovers,
        input_tokens,
        cached_tokens,
        prompt_cache_saved: Exact(saved),
    };
    Ok(Json(Listing {
        backends: sums.into_iter().map(listed).collect(),
    }))
}

impl OptionalPart for Backends {
    fn perform<'a>(&'a self, command: &'a Command, _: Instant) -> Option<Performing<'a>> {
        let Command::BackendNews(news) = command else {
            return None;
        };
        Some(Box::pin(async {
            self.run(&news.backends)
                .await
                .map(|_| CommandResult::Done(()))
        }))
    }

    fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/v1/backends", get(list))
            .with_state(self)
    }
}

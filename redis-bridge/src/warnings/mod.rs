//! Tells the operator that a budget is running out, once for the whole fleet: in the log, in a metric, at
//! `GET /v1/warnings`, and by webhook.

mod webhook;

use std::collections::HashSet;
use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use ragweir::internal::Limit;
use ragweir_bridge_core::metrics::add;
use ragweir_bridge_core::{ApiError, BridgeState, OptionalPart, RedisStore, Script, Unavailable};
use ragweir_protocol::{Amount, BudgetUse, Hasher, Settlement};
use redis::{Cmd, FromRedisValue};
use serde::Serialize;
use serde_json::value::RawValue;

use self::webhook::Webhook;
pub use self::webhook::WebhookOptions;
use crate::accounts::{Exact, RunsScripts, in_time, script, timestamp};

script!(SCRIPT, "warnings.lua");
const KEYS: [&str; 5] = [
    "ragweir:{warnings}:bodies",
    "ragweir:{warnings}:raised",
    "ragweir:{warnings}:expiries",
    "ragweir:{warnings}:due",
    "ragweir:{warnings}:tries",
];
const KINDS: [&str; 2] = ["budget.warning", "budget.spent"];
const MOST_KNOWN: usize = 50_000;

pub struct Warnings {
    state: Arc<BridgeState<RedisStore>>,
    webhook: Option<Webhook>,
    /// Ids that Redis is known to have, so that a budget's further calls cost no round trip.
    known: Mutex<HashSet<String>>,
    raised: Family<[(&'static str, &'static str); 1], Counter>,
}

#[derive(Serialize)]
struct Warning<'a> {
    id: String,
    #[serde(rename = "type")]
    kind: &'static str,
    tenant: &'a str,
    limit: &'a str,
    amount: Exact,
    spent: Exact,
    resets_at: String,
}

impl<'a> Warning<'a> {
    /// `None` for a budget that gives no warnings, and once its period is over.
    fn of(
        kind: &'static str,
        tenant: &'a str,
        used: &'a BudgetUse,
        (spent, ends_ms): (Amount, u64),
    ) -> Option<Self> {
        let (limit, amount) = (
            Limit::name_in(&used.budget)?,
            used.size.filter(|_| ends_ms > 0)?,
        );
        // A receiver tells a repeat by it, so it must not change.
        let id = Hasher::new("warning").fields([
            kind,
            tenant,
            limit,
            &amount.to_string(),
            &ends_ms.to_string(),
        ]);
        Some(Self {
            id: format!("evt_{}", hex::encode(id.finish_short())),
            kind,
            tenant,
            limit,
            amount: Exact(amount),
            spent: Exact(spent),
            resets_at: format!("{:.0}", timestamp(ends_ms)),
        })
    }
}

impl Warnings {
    pub fn new(
        options: &WebhookOptions,
        state: Arc<BridgeState<RedisStore>>,
    ) -> anyhow::Result<Self> {
        let raised: Family<_, Counter> = state.metrics.register(|all| {
            add(
                &mut all.public,
                "budget_warnings",
                "Warnings that this bridge has raised",
            )
        });
        KINDS
            .into_iter()
            .for_each(|kind| drop(raised.get_or_create_owned(&[("type", kind)])));
        Ok(Self {
            webhook: Webhook::new(options, &state.metrics)?,
            state,
            known: Mutex::default(),
            raised,
        })
    }

    async fn run<T: FromRedisValue>(
        &self,
        action: &str,
        now_ms: u64,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, Unavailable> {
        self.state
            .store
            .run(&SCRIPT, &KEYS, |command| {
                arguments(command.arg(action).arg(now_ms))
            })
            .await
    }

    /// `spent` is what the books said of each use. If this fails, the settlement comes again.
    pub async fn raise(
        &self,
        settlement: &Settlement,
        spent: &[(Amount, u64)],
        now_ms: u64,
    ) -> Result<(), Unavailable> {
        for (used, &(spent, ends_ms)) in settlement.uses.iter().zip(spent) {
            let is_low = (used.warn_at).is_some_and(|mark| spent >= mark.max(Amount::LEAST));
            // One outsized call must not use up the period's only word that the budget is spent.
            let is_half_spent = used.size.is_some_and(|size| spent + spent >= size);
            let is_due = [is_low, used.has_refused && (is_low || is_half_spent)];
            for (kind, _) in KINDS.into_iter().zip(is_due).filter(|(_, is_due)| *is_due) {
                if let Some(warning) = Warning::of(kind, &settlement.owner, used, (spent, ends_ms))
                {
                    self.raise_one(warning, ends_ms, now_ms).await?;
                }
            }
        }
        Ok(())
    }

    async fn raise_one(
        &self,
        warning: Warning<'_>,
        ends_ms: u64,
        now_ms: u64,
    ) -> Result<(), Unavailable> {
        if self.known.lock().contains(&warning.id) {
            return Ok(());
        }
        let body = serde_json::to_string(&warning).map_err(|_| Unavailable)?;
        let Warning {
            id,
            kind,
            tenant,
            limit,
            amount,
            spent,
            resets_at,
        } = warning;
        if self
            .run("raise", now_ms, |command| {
                _ = command.arg(&id).arg(&body).arg(ends_ms)
            })
            .await?
        {
            tracing::warn!(tenant, limit, amount = %amount.0, spent = %spent.0, resets_at, "{kind}");
            self.raised.get_or_create(&[("type", kind)]).inc();
        }
        let mut known = self.known.lock();
        if known.len() >= MOST_KNOWN {
            known.clear();
        }
        known.insert(id);
        Ok(())
    }
}

#[derive(Serialize)]
struct Listing {
    warnings: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    at: String,
    /// It has been sent to the webhook, and not yet taken.
    pending: bool,
    event: Box<RawValue>,
}

async fn list(State(warnings): State<Arc<Warnings>>) -> Result<Json<Listing>, ApiError> {
    let latest: Vec<(u64, String, bool)> = in_time(warnings.run("list", 0, |_| {})).await?;
    let listed = |(at_ms, body, pending)| {
        Some(Listed {
            at: format!("{:.0}", timestamp(at_ms)),
            pending,
            event: RawValue::from_string(body).ok()?,
        })
    };
    Ok(Json(Listing {
        warnings: latest.into_iter().filter_map(listed).collect(),
    }))
}

impl OptionalPart for Warnings {
    fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/v1/warnings", get(list))
            .with_state(self)
    }

    fn background(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(webhook) = &self.webhook {
                webhook.deliver(self).await;
            }
        })
    }
}

//! `GET /v1/status`: the whole fleet at a glance.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use ragweir_bridge_core::{ApiError, Unavailable};
use ragweir_protocol::{Amount, Counts, EVERY_TENANT, Note};
use serde::Serialize;
use tokio::time::Instant;

use super::reply::{Exact, Totals, in_time};
use crate::accounts::announced::Announced;
use crate::accounts::calendar::{Month, timestamp};
use crate::accounts::durability::Durability;
use crate::accounts::rows::Row;
use crate::accounts::service::Bookkeeper;

#[derive(Serialize)]
pub struct Status {
    now: String,
    today: String,
    time_zone: String,
    has_prices: bool,
    records_usage: bool,
    plans: Vec<String>,
    redis: Redis,
    month: Totals,
    /// Of this month and the last.
    days: Vec<Span>,
    /// Of the last 24 hours, like `uncached`.
    minutes: Vec<Span>,
    uncached: Vec<Reason>,
    /// Of this month.
    shadow: Vec<Shadow>,
}

/// What a route in shadow mode would have done.
#[derive(Serialize)]
struct Shadow {
    route: String,
    #[serde(flatten)]
    totals: Totals,
    /// As if each refused request had cost what the others did on average.
    refused_spend: Exact,
}

fn by_route(mut rows: Vec<Row>) -> Vec<Shadow> {
    rows.sort_by(|one, other| one.route.cmp(&other.route));
    let of_route = |rows: &[Row]| {
        let counts = sum(rows);
        let answered = counts.requests.saturating_sub(counts.refused).max(1);
        let each = (counts.spend + counts.saved).in_trillionths() / u128::from(answered);
        Shadow {
            route: rows[0].route.clone(),
            totals: counts.into(),
            refused_spend: Exact(Amount::of_trillionths(
                each.saturating_mul(counts.refused.into()),
            )),
        }
    };
    rows.chunk_by(|one, other| one.route == other.route)
        .map(of_route)
        .collect()
}

#[derive(Serialize)]
struct Redis {
    round_trip_ms: f64,
    #[serde(flatten)]
    durability: Durability,
    warnings: Vec<&'static str>,
}

#[derive(Serialize)]
struct Span {
    at: String,
    #[serde(flatten)]
    totals: Totals,
}

#[derive(Serialize)]
struct Reason {
    route: String,
    reason: String,
    /// The `request` was not cached, or the `answer` was not stored.
    of: String,
    count: u64,
}

fn sum(rows: &[Row]) -> Counts {
    rows.iter().fold(Counts::default(), |mut sum, row| {
        sum += row.counts;
        sum
    })
}

/// Adds up the notes that give the same reason.
fn most_frequent_first(notes: Vec<Note>) -> Vec<Reason> {
    let mut counts = BTreeMap::<_, u64>::new();
    for note in notes {
        let key = (note.route, note.reason, note.cause);
        *counts.entry(key).or_default() += note.count;
    }
    let reason = |((route, reason, of), count)| Reason {
        route,
        reason,
        of,
        count,
    };
    let mut reasons = Vec::from_iter(counts.into_iter().map(reason));
    reasons.sort_by_key(|reason| std::cmp::Reverse(reason.count));
    reasons
}

pub async fn show(State(accounts): State<Arc<Bookkeeper>>) -> Result<Json<Status>, ApiError> {
    Ok(Json(in_time(status(&accounts)).await?))
}

async fn status(accounts: &Bookkeeper) -> Result<Status, Unavailable> {
    let (books, now_ms, asked) = (accounts.books(), accounts.now_ms().await?, Instant::now());
    let announced = Announced::read(books.store).await?;
    let round_trip_ms = (asked.elapsed().as_secs_f64() * 10_000.0).round() / 10.0;
    let today = announced.calendar().date(now_ms);
    let (this_month, mut days, mut month) = (Month::of(today), Vec::new(), Counts::default());
    for of in [Month(this_month.0 - 1), this_month] {
        let rows = books.rows(EVERY_TENANT, of).await?;
        let day = |rows: &[Row]| Span {
            at: format!("{of}-{:02}", rows[0].day),
            totals: sum(rows).into(),
        };
        days.extend(rows.chunk_by(|one, other| one.day == other.day).map(day));
        month = sum(&rows);
    }
    let overview = books.overview(now_ms).await?;
    let shadow_rows = books.shadow_rows(this_month).await?;
    let durability = Durability::of(books.store).await?;
    let minute = |(minute, counts): (u64, Counts)| Span {
        at: timestamp(minute * 60_000).to_string(),
        totals: counts.into(),
    };
    let terms = announced.terms().unwrap_or_default();
    Ok(Status {
        now: format!("{:.0}", timestamp(now_ms)),
        today: today.to_string(),
        time_zone: announced.time_zone(),
        has_prices: terms.has_prices,
        records_usage: books.records_usage(),
        plans: terms.plans.into_iter().collect(),
        redis: Redis {
            round_trip_ms,
            warnings: durability.warnings(),
            durability,
        },
        month: month.into(),
        days,
        minutes: overview.minutes.into_iter().map(minute).collect(),
        uncached: most_frequent_first(overview.reasons),
        shadow: by_route(shadow_rows),
    })
}

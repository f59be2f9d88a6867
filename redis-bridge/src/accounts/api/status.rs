//! `GET /v1/status` and `GET /v1/tenants`: the whole fleet at a glance.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use futures_util::future::try_join_all;
use ragweir_bridge_core::{ApiError, ApiQuery, Unavailable};
use ragweir_protocol::{Counts, EVERY_TENANT, Note};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::reply::{Totals, in_time};
use crate::accounts::announced::Announced;
use crate::accounts::books::Row;
use crate::accounts::calendar::{Month, timestamp};
use crate::accounts::durability::Durability;
use crate::accounts::service::Bookkeeper;

const TENANTS_A_PAGE: usize = 50;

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
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    #[serde(default)]
    after: String,
}

#[derive(Serialize)]
pub struct Tenants {
    tenants: Vec<TenantTotals>,
    next: Option<String>,
}

#[derive(Serialize)]
struct TenantTotals {
    tenant: String,
    #[serde(flatten)]
    month: Totals,
}

pub async fn list_tenants(
    State(accounts): State<Arc<Bookkeeper>>,
    ApiQuery(Listing { after }): ApiQuery<Listing>,
) -> Result<Json<Tenants>, ApiError> {
    Ok(Json(in_time(tenants(&accounts, &after)).await?))
}

async fn tenants(accounts: &Bookkeeper, after: &str) -> Result<Tenants, Unavailable> {
    let books = accounts.books();
    let calendar = Announced::read(books.store).await?.calendar();
    let month = Month::of(calendar.date(accounts.now_ms().await?));
    let mut names = books.owners(month, after, TENANTS_A_PAGE + 2).await?;
    names.retain(|name| name != EVERY_TENANT);
    let next = names
        .get(TENANTS_A_PAGE)
        .and(names.get(TENANTS_A_PAGE - 1))
        .cloned();
    let totals = |tenant: String| async move {
        Ok(TenantTotals {
            month: sum(&books.rows(&tenant, month).await?).into(),
            tenant,
        })
    };
    let tenants = try_join_all(names.into_iter().take(TENANTS_A_PAGE).map(totals)).await?;
    Ok(Tenants { tenants, next })
}

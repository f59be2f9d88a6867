//! `GET /v1/tenants`: this month's tenants, a page at a time.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use ragweir_bridge_core::{ApiError, ApiQuery};
use serde::{Deserialize, Serialize};

use super::reply::{Totals, in_time};
use crate::accounts::roster::Listed;
use crate::accounts::service::Bookkeeper;

const PAGE: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Parameters {
    after: String,
    /// A part of the name, in any case.
    search: String,
    sort: Order,
}

/// All but names have the largest first.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    #[default]
    Name,
    Spend,
    BudgetUsed,
    Refused,
    Saved,
}

#[derive(Serialize)]
pub struct Page {
    tenants: Vec<Tenant>,
    next: Option<String>,
}

#[derive(Serialize)]
struct Tenant {
    tenant: String,
    #[serde(flatten)]
    month: Totals,
    budget_used: Option<f64>,
}

pub async fn list(
    State(accounts): State<Arc<Bookkeeper>>,
    ApiQuery(Parameters {
        after,
        search,
        sort,
    }): ApiQuery<Parameters>,
) -> Result<Json<Page>, ApiError> {
    if sort == Order::Name && search.is_empty() {
        let listed = in_time(accounts.list(&after, PAGE + 1)).await?;
        return Ok(page(listed.iter(), |last| last.tenant.clone()));
    }
    let skipped: usize = match &*after {
        "" => 0,
        count => count
            .parse()
            .map_err(|_| ApiError::invalid_query("after: give the `next` of the page before"))?,
    };
    let roster = accounts
        .roster()
        .await
        .ok_or_else(|| ApiError::busy("the tenants are still being read"))?;
    let search = search.trim().to_lowercase();
    let mut found = Vec::from_iter(
        roster
            .iter()
            .filter(|one| one.tenant.to_lowercase().contains(&search)),
    );
    found.sort_by_key(|one| Reverse(sort.rank(one)));
    Ok(page(found.into_iter().skip(skipped), |_| {
        (skipped + PAGE).to_string()
    }))
}

impl Order {
    fn rank(self, one: &Listed) -> u128 {
        match self {
            Self::Name => 0,
            Self::Spend => one.month.spend.in_trillionths(),
            Self::BudgetUsed => one.budget_used.map_or(0, |share| (share * 1e12) as u128),
            Self::Refused => one.month.refused.into(),
            Self::Saved => one.month.saved.in_trillionths(),
        }
    }
}

fn page<'a>(
    mut listed: impl Iterator<Item = &'a Listed>,
    cursor: impl Fn(&Tenant) -> String,
) -> Json<Page> {
    let shown = |one: &Listed| Tenant {
        tenant: one.tenant.clone(),
        month: one.month.into(),
        budget_used: one.budget_used,
    };
    let tenants = Vec::from_iter(listed.by_ref().take(PAGE).map(shown));
    let next = listed.next().and(tenants.last()).map(cursor);
    Json(Page { tenants, next })
}

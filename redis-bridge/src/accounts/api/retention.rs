//! `DELETE /v1/usage`: the one way to delete usage sooner than it was to be kept.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::civil::Date;
use ragweir_bridge_core::{ApiError, ApiQuery};
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::in_time;
use crate::accounts::calendar::Month;
use crate::accounts::service::Bookkeeper;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    before: String,
}

pub async fn delete(
    State(accounts): State<Arc<Bookkeeper>>,
    ApiQuery(Parameters { before: text }): ApiQuery<Parameters>,
) -> Result<Json<Value>, ApiError> {
    let first_day = Date::strptime("%Y-%m-%d", format!("{}-01", text.trim()));
    let no_month =
        |_| ApiError::invalid_query(format!("before: {text:?} is not a month like 2027-01"));
    let before = first_day.map(Month::of).map_err(no_month)?;
    let in_use = in_time(accounts.oldest_month_in_use()).await?;
    if before > in_use {
        return Err(ApiError::invalid_query(format!(
            "before: budgets may still rest on {in_use}, so name no later month"
        )));
    }
    let mut months = in_time(accounts.books().months()).await?;
    months.retain(|month| *month < before);
    for &month in &months {
        accounts.forget(month).await?;
        tracing::info!(%month, "deleted a month of usage");
    }
    let deleted = Vec::from_iter(months.iter().map(Month::to_string));
    Ok(Json(json!({ "deleted": deleted })))
}

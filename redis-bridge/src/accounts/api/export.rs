//! `GET /v1/usage`: a page of JSON, or everything as one stream of CSV.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use jiff::civil::Date;
use ragweir_bridge_core::{ApiError, ApiQuery};
use ragweir_protocol::is_tenant_name;
use serde::Deserialize;

use super::reply::in_time;
use super::usage::{Cursor, Page, Selection};
use crate::accounts::announced::Announced;
use crate::accounts::service::Bookkeeper;

const COUNTS: &str = "requests,hits,refused,input_tokens,output_tokens,spend,saved,\
    cached_tokens,cache_write_tokens,reasoning_tokens,failed,estimated_spend,prompt_cache_saved\r\n";

/// An empty one is as good as none.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Parameters {
    tenant: String,
    from: String,
    to: String,
    by: String,
    format: String,
    after: String,
}

pub async fn usage(
    State(accounts): State<Arc<Bookkeeper>>,
    ApiQuery(parameters): ApiQuery<Parameters>,
) -> Result<Response, ApiError> {
    let is_csv = match &*parameters.format.to_ascii_lowercase() {
        "csv" => true,
        "" | "json" => false,
        other => {
            return Err(ApiError::invalid_query(format!(
                "format: {other:?} is neither json nor csv"
            )));
        }
    };
    let after = Some(&parameters.after).filter(|after| !after.is_empty());
    let unknown = || ApiError::invalid_query("after: give the `next` of the page before");
    let after = after
        .map(|after| Cursor::parse(after).ok_or_else(unknown))
        .transpose()?;
    let selection = in_time(parameters.selection(&accounts)).await?;
    let page = in_time(selection.page(accounts.books(), after.as_ref())).await?;
    if is_csv {
        return Ok(whole_csv(accounts, selection, page));
    }
    Ok(Json(page).into_response())
}

impl Parameters {
    async fn selection(self, accounts: &Bookkeeper) -> Result<Selection, ApiError> {
        let date = |name, text: &str| {
            let date = Some(text.trim())
                .filter(|text| !text.is_empty())
                .map(|text| Date::strptime("%Y-%m-%d", text));
            date.transpose().map_err(|_| {
                ApiError::invalid_query(format!("{name}: {text:?} is not a date like 2027-01-31"))
            })
        };
        let (from, to) = (date("from", &self.from)?, date("to", &self.to)?);
        if let Some((from, to)) = from.zip(to).filter(|(from, to)| from > to) {
            return Err(ApiError::invalid_query(format!(
                "from: {from} is after to, {to}"
            )));
        }
        if !(self.tenant.is_empty() || is_tenant_name(&self.tenant)) {
            return Err(ApiError::invalid_query(
                "tenant: no tenant can have this name; leave it out for all",
            ));
        }
        let from = match from.or(to.map(Date::first_of_month)) {
            Some(from) => from,
            None => {
                let calendar = Announced::read(&accounts.state.store).await?.calendar();
                calendar.date(accounts.now_ms().await?).first_of_month()
            }
        };
        let is_by_user = self.by.eq_ignore_ascii_case("user");
        if !(is_by_user || self.by.is_empty()) {
            return Err(ApiError::invalid_query("by: write user, or leave it out"));
        }
        Ok(Selection {
            is_by_user,
            tenant: Some(self.tenant).filter(|tenant| !tenant.is_empty()),
            from,
            to: to.unwrap_or(Date::MAX),
        })
    }
}

/// A page is read only once the client has taken the last. If Redis fails, the body breaks off visibly.
fn whole_csv(accounts: Arc<Bookkeeper>, selection: Selection, first: Page) -> Response {
    let headings = format!(
        "day,tenant,route,model,{}{COUNTS}",
        if selection.is_by_user { "user," } else { "" }
    );
    let start = (accounts, selection, first.next.clone());
    let rest = stream::try_unfold(start, async |(accounts, selection, after)| {
        let Some(after) = after else { return Ok(None) };
        let page = in_time(selection.page(accounts.books(), Some(&after))).await;
        let page = page.map_err(|_| std::io::Error::other("Redis did not answer"))?;
        Ok(Some((csv(&page)?, (accounts, selection, page.next))))
    });
    let body = stream::iter([Ok(headings.into()), csv(&first)]).chain(rest);
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (
            header::CONTENT_DISPOSITION,
            "attachment; filename=usage.csv",
        ),
    ];
    (headers, Body::from_stream(body)).into_response()
}

fn csv(page: &Page) -> std::io::Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    for row in &page.rows {
        let totals = &row.totals;
        for name in [&row.day, &row.tenant, &row.route, &row.model]
            .into_iter()
            .chain(&row.user)
        {
            writer.write_field(as_text(name))?;
        }
        writer.write_record([
            totals.requests.to_string(),
            totals.hits.to_string(),
            totals.refused.to_string(),
            totals.input_tokens.to_string(),
            totals.output_tokens.to_string(),
            totals.spend.0.to_string(),
            totals.saved.0.to_string(),
            totals.cached_tokens.to_string(),
            totals.cache_write_tokens.to_string(),
            totals.reasoning_tokens.to_string(),
            totals.failed.to_string(),
            totals.estimated_spend.0.to_string(),
            totals.prompt_cache_saved.0.to_string(),
        ])?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}

/// A spreadsheet would run a cell as a formula if it began so. One that separates by another character than
/// ours ignores our quotes, and begins a cell after each such character in the name.
fn as_text(name: &str) -> String {
    let as_cell = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    name.split_inclusive([';', ',', '|', '\t'])
        .map(as_cell)
        .collect()
}

//! `/v1/tenants/NAME/keys`.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{delete, get};
use axum::{Json, Router};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use ragweir_bridge_core::{ApiError, Unavailable, read_body};
use ragweir_protocol::{ISSUED_KEY_PREFIX, KEY_LAG, api_key_digest};
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{ApiKeys, LOG_READ_AGE};
use crate::accounts::{Durability, in_time, tenant_name, timestamp};

const MOST_FOR_A_TENANT: usize = 10_000;
/// Every worker holds all of them.
const MOST_KEYS: usize = 500_000;
const LONGEST_NAME: usize = 256;

pub fn routes(keys: Arc<ApiKeys>) -> Router {
    Router::new()
        .route("/v1/tenants/{name}/keys", get(list).post(issue))
        .route("/v1/tenants/{name}/keys/{id}", delete(revoke))
        .with_state(keys)
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    name: Option<String>,
    expires_at: Option<String>,
}

#[derive(Serialize)]
struct Described {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    name: Option<String>,
    created_at: String,
    expires_at: Option<String>,
}

fn describe((id, created_ms, expires_ms, name): (String, u64, u64, String)) -> Described {
    let moment = |ms| format!("{:.0}", timestamp(ms));
    Described {
        id,
        key: None,
        name: Some(name).filter(|name| !name.is_empty()),
        created_at: moment(created_ms),
        expires_at: (expires_ms > 0).then(|| moment(expires_ms)),
    }
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::invalid("invalid_key", message)
}

impl Wanted {
    fn parse(body: &[u8]) -> Result<Self, ApiError> {
        let wanted = match body
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(body)
            .trim_ascii()
        {
            [] => Self::default(),
            json => serde_json::from_slice(json).map_err(|why| {
                invalid(format!(
                    r#"body: {why}; send an object like {{"name":"web"}}"#
                ))
            })?,
        };
        match &wanted.name {
            Some(name) if name.len() > LONGEST_NAME => {
                Err(invalid(format!("name: write at most {LONGEST_NAME} bytes")))
            }
            _ => Ok(wanted),
        }
    }

    /// 0 for never. A date stands for its start, in UTC.
    fn expires_ms(&self, now_ms: u64) -> Result<u64, ApiError> {
        let Some(text) = self.expires_at.as_deref().map(str::trim) else {
            return Ok(0);
        };
        let of_date = || {
            TimeZone::UTC
                .to_timestamp(Date::strptime("%Y-%m-%d", text).ok()?.into())
                .ok()
        };
        let moment = text.parse::<Timestamp>().ok().or_else(of_date);
        let moment = moment.ok_or_else(|| {
            invalid(
                "expires_at: write a date like 2027-06-30, or a moment like 2027-06-30T12:00:00Z",
            )
        })?;
        let ms = u64::try_from(moment.as_millisecond())
            .ok()
            .filter(|&ms| ms > now_ms);
        ms.ok_or_else(|| invalid("expires_at: that has passed"))
    }
}

async fn issue(
    State(keys): State<Arc<ApiKeys>>,
    name: Result<Path<String>, PathRejection>,
    request: Request,
) -> Result<impl IntoResponse, ApiError> {
    let (tenant, wanted) = (
        tenant_name(name.ok().map(|name| name.0))?,
        Wanted::parse(&read_body(request, 4096).await?)?,
    );
    let now_ms = in_time(keys.state.read_log_within(LOG_READ_AGE))
        .await?
        .now_ms();
    let (expires_ms, name) = (wanted.expires_ms(now_ms)?, wanted.name.unwrap_or_default());
    let secret: [u8; 24] = generate(&SystemRandom::new())
        .map_err(|_| Unavailable)?
        .expose();
    let key = format!("{ISSUED_KEY_PREFIX}{}", hex::encode(secret));
    let (id, new_epoch) = (
        hex::encode(api_key_digest(key.as_bytes())),
        fastrand::u64(1..),
    );
    let added = keys.run::<String>("add", |command| {
        command
            .arg(&tenant)
            .arg(&id)
            .arg(new_epoch)
            .arg(&[MOST_FOR_A_TENANT, MOST_KEYS]);
        command.arg(now_ms).arg(expires_ms).arg(&name);
    });
    let no_room = |message| Err(ApiError::invalid("no_room", message));
    match &*in_time(added).await? {
        "tenant" => {
            return no_room(format!(
                "the tenant has {MOST_FOR_A_TENANT} keys: revoke some"
            ));
        }
        "all" => {
            return no_room(format!(
                "all tenants together have {MOST_KEYS} keys: revoke some"
            ));
        }
        _ => tracing::info!(tenant, id, "issued a key"),
    }
    if !keys.has_checked_redis.swap(true, Ordering::Relaxed)
        && let Ok(redis) = in_time(Durability::of(&keys.state.store)).await
    {
        redis
            .warnings()
            .into_iter()
            .for_each(|warning| tracing::warn!("{warning}"));
    }
    sleep(KEY_LAG).await;
    let issued = Described {
        key: Some(key),
        ..describe((id, now_ms, expires_ms, name))
    };
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(issued)))
}

async fn list(
    State(keys): State<Arc<ApiKeys>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    let tenant = tenant_name(name.ok().map(|name| name.0))?;
    let mut listed: Vec<(String, u64, u64, String)> =
        in_time(keys.run("list", |command| _ = command.arg(&tenant))).await?;
    listed.sort_by_key(|(_, created_ms, ..)| *created_ms);
    Ok(Json(
        json!({ "keys": Vec::from_iter(listed.into_iter().map(describe)) }),
    ))
}

async fn revoke(
    State(keys): State<Arc<ApiKeys>>,
    names: Result<Path<(String, String)>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    let (tenant, id) = names.ok().map(|names| names.0).unzip();
    let (tenant, id, new_epoch) = (
        tenant_name(tenant)?,
        id.unwrap_or_default().to_ascii_lowercase(),
        fastrand::u64(1..),
    );
    if !in_time(keys.run::<bool>("revoke", |command| {
        _ = command.arg(&tenant).arg(&id).arg(new_epoch)
    }))
    .await?
    {
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "key_not_found",
            "the tenant has no key with this id",
        ));
    }
    tracing::info!(tenant, id, "revoked a key");
    sleep(KEY_LAG).await;
    Ok(Json(json!({ "id": id, "revoked": true })))
}

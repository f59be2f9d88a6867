//! `/v1/tenants/NAME`: a tenant's limits and refusals, and changing its settings.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use ragweir::internal::Settings;
use ragweir_bridge_core::{ApiError, read_body};
use ragweir_protocol::{Note, is_tenant_name};
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::time::sleep;

use super::limits::{self, Standings};
use super::reply::in_time;
use crate::accounts::announced::Announced;
use crate::accounts::calendar::timestamp;
use crate::accounts::service::Bookkeeper;
use crate::accounts::settings::{self, Swap};

const LARGEST_SETTINGS: usize = 16 << 10;

type Name = Result<Path<String>, PathRejection>;

#[derive(Serialize)]
pub struct Tenant {
    tenant: String,
    plan: Option<String>,
    suspended: bool,
    /// Whether any request of its is on record. `None` if no usage is recorded.
    seen: Option<bool>,
    /// As they were last put.
    settings: Option<Value>,
    limits: Standings,
    refusals: Vec<Refusal>,
}

#[derive(Serialize)]
struct Refusal {
    at: String,
    route: String,
    code: String,
    limit: Option<String>,
    count: u64,
}

pub fn tenant_name(name: Option<String>) -> Result<String, ApiError> {
    let rule = "tenant: must be 1 to 256 bytes of text, other than *, . and .., with no control characters";
    let name = name.filter(|name| is_tenant_name(name));
    name.ok_or_else(|| ApiError::invalid("invalid_tenant", rule))
}

fn tenant(name: Name) -> Result<String, ApiError> {
    tenant_name(name.ok().map(|name| name.0))
}

pub async fn show(
    State(accounts): State<Arc<Bookkeeper>>,
    name: Name,
) -> Result<Json<Tenant>, ApiError> {
    in_time(describe(&accounts, tenant(name)?)).await
}

pub async fn put(
    State(accounts): State<Arc<Bookkeeper>>,
    name: Name,
    request: Request,
) -> Result<Json<Tenant>, ApiError> {
    let body = read_body(request, LARGEST_SETTINGS).await?;
    let put = async {
        let (tenant, settings) = (tenant(name)?, json_object(&body)?);
        check(&accounts, &settings).await?;
        change(&accounts, tenant, async |_| Ok(settings.to_string())).await
    };
    in_time(put).await
}

/// A JSON merge patch. What it does not name is not checked again, since the policy may have changed.
pub async fn patch(
    State(accounts): State<Arc<Bookkeeper>>,
    name: Name,
    request: Request,
) -> Result<Json<Tenant>, ApiError> {
    let body = read_body(request, LARGEST_SETTINGS).await?;
    let patch = async {
        let (tenant, patch) = (tenant(name)?, json_object(&body)?);
        let patched = async |earlier: String| {
            let mut settings = serde_json::from_str(&earlier).unwrap_or_default();
            json_patch::merge(&mut settings, &patch);
            check(&accounts, &named_by(&patch, &settings)).await?;
            tidied(settings)
        };
        change(&accounts, tenant, patched).await
    };
    in_time(patch).await
}

pub async fn delete(
    State(accounts): State<Arc<Bookkeeper>>,
    name: Name,
) -> Result<Json<Tenant>, ApiError> {
    let no_settings = async |_| Ok(String::new());
    in_time(change(&accounts, tenant(name)?, no_settings)).await
}

fn invalid(message: String) -> ApiError {
    ApiError::invalid("invalid_settings", message)
}

fn json_object(body: &[u8]) -> Result<Value, ApiError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let fields = serde_json::from_slice(body);
    fields.map(Value::Object).map_err(|why| {
        invalid(format!(
            r#"body: {why}; send an object like {{"plan":"pro"}}"#
        ))
    })
}

/// Of the settings, the fields and the limits that a patch names.
fn named_by(patch: &Value, settings: &Value) -> Value {
    let only = |names: &Value, all: &Value| match all {
        Value::Object(all) => (all.iter().filter(|(name, _)| names.get(name).is_some()))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect(),
        other => other.clone(),
    };
    let mut named = only(patch, settings);
    if let Some(limits) = named.get_mut("limits") {
        *limits = only(&patch["limits"], limits);
    }
    named
}

/// As JSON, or empty if a patch has left nothing.
fn tidied(mut settings: Value) -> Result<String, ApiError> {
    let is_empty = |value: &Value| value.as_object().is_some_and(Map::is_empty);
    if let Some(fields) = settings.as_object_mut() {
        fields.retain(|_, value| !is_empty(value));
    }
    match settings.to_string() {
        _ if is_empty(&settings) => Ok(String::new()),
        json if json.len() > LARGEST_SETTINGS => Err(invalid(format!(
            "the tenant's settings would pass {} KiB: use a plan",
            LARGEST_SETTINGS >> 10
        ))),
        json => Ok(json),
    }
}

async fn check(accounts: &Bookkeeper, settings: &Value) -> Result<(), ApiError> {
    let needs_terms = settings.get("plan").or(settings.get("limits")).is_some();
    let terms = match announced(accounts).await?.terms() {
        None if needs_terms => {
            let message = "no gateway has told this Redis of its policy, so plans and limits cannot be checked: start one";
            return Err(ApiError::unavailable("no_policy", message));
        }
        terms => terms.unwrap_or_default(),
    };
    terms.check(settings).map_err(invalid)
}

/// A gateway that has just started needs a moment to announce its policy.
async fn announced(accounts: &Bookkeeper) -> Result<Announced, ApiError> {
    for _ in 0..15 {
        let announced = Announced::read(&accounts.state.store).await?;
        if !announced.is_empty() {
            return Ok(announced);
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(Announced::read(&accounts.state.store).await?)
}

/// `new` makes the settings from those in force, and again if another operator has come between.
async fn change<F: Future<Output = Result<String, ApiError>>>(
    accounts: &Bookkeeper,
    tenant: String,
    new: impl Fn(String) -> F,
) -> Result<Json<Tenant>, ApiError> {
    let store = &accounts.state.store;
    loop {
        let before = settings::get(store, &tenant).await?;
        let after = new(before.clone()).await?;
        match settings::swap(store, &tenant, &before, &after).await? {
            Swap::Outdated => continue,
            Swap::Full => {
                let most = settings::MOST_BYTES >> 20;
                let message =
                    format!("all tenants' settings together would pass {most} MiB: use plans");
                return Err(ApiError::invalid("no_room", message));
            }
            Swap::Done if before == after => {}
            Swap::Done => tracing::info!(tenant, before, after, "changed a tenant's settings"),
        }
        accounts.settings.refresh(&accounts.state).await?;
        return describe(accounts, tenant).await;
    }
}

async fn describe(accounts: &Bookkeeper, tenant: String) -> Result<Json<Tenant>, ApiError> {
    let json = settings::get(&accounts.state.store, &tenant).await?;
    let profile = accounts.books().profile(&tenant).await?;
    let announced = announced(accounts).await?;
    let (settings, mut limits) = {
        let terms = announced.terms().unwrap_or_default();
        let settings = Settings::read(&json, &terms.limits);
        let limits = limits::of(&terms, &tenant, &settings, profile.plan.as_deref());
        (settings, limits)
    };
    limits::look(&mut limits, &tenant, &announced.time_zone(), accounts).await?;
    let refusal = |note: Note| Refusal {
        at: format!("{:.0}", timestamp(note.at_ms)),
        route: note.route,
        code: note.reason,
        limit: Some(note.cause).filter(|limit| !limit.is_empty()),
        count: note.count,
    };
    Ok(Json(Tenant {
        tenant,
        plan: settings.plan.or(profile.plan),
        suspended: settings.suspended,
        seen: accounts.books().records_usage().then_some(profile.is_seen),
        settings: serde_json::from_str(&json).ok(),
        limits,
        refusals: profile.refusals.into_iter().map(refusal).collect(),
    }))
}

//! `GET /v1/similar`: when a tenant's routes will open, and what other limits would serve.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use ragweir_bridge_core::{ApiError, ApiQuery, BridgeState, RedisStore, Unavailable, within};
use ragweir_protocol::is_tenant_name;
use serde::Deserialize;
use serde_json::{Value, json};

use super::index;

const ALTERNATIVES: [f64; 4] = [0.01, 0.02, 0.05, 0.1];
const REDIS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    tenant: String,
}

pub async fn report(
    State(state): State<Arc<BridgeState<RedisStore>>>,
    ApiQuery(Selection { tenant }): ApiQuery<Selection>,
) -> Result<Json<Value>, ApiError> {
    if !is_tenant_name(&tenant) {
        return Err(ApiError::invalid_query("tenant: must be a tenant's name"));
    }
    let routes = within(REDIS_TIMEOUT, routes(&state.store, &tenant)).await;
    let routes =
        routes.map_err(|_| ApiError::unavailable("unavailable", "Redis did not answer"))?;
    Ok(Json(json!({ "routes": routes })))
}

async fn routes(store: &RedisStore, tenant: &str) -> Result<Vec<Value>, Unavailable> {
    let mut routes = Vec::new();
    for rule in index::rules(store, tenant, None).await? {
        let tally = index::count(store, &rule, &[]).await?;
        let at = |limit| tally.outlook(&tally.estimate(limit));
        let others = (ALTERNATIVES.into_iter()).filter(|&limit| limit != rule.max_mismatch);
        let mut route = json!(at(rule.max_mismatch));
        route["route"] = rule.route.as_str().into();
        route["questions"] = (tally.questions.ceil() as u64).into();
        route["alternatives"] = json!(Vec::from_iter(others.map(at)));
        routes.extend((tally.questions > 0.0).then_some(route));
    }
    Ok(routes)
}

//! The admin API: purges, hot keys, health and metrics.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::map_request_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::error::ApiError;
use super::request::{ApiQuery, read_body};
use super::secret::Secret;
use crate::batch::Bridge;
use crate::purge::{BulkPurges, Busy, LARGEST_REQUEST};
use crate::redis::RedisStore;
use crate::store::within;
use crate::{health, hot};

const REDIS_TIMEOUT: Duration = Duration::from_secs(2);

type SharedBridge = State<Arc<Bridge<RedisStore>>>;

pub fn router(bridge: Arc<Bridge<RedisStore>>, token: Secret) -> Router {
    let bulk = Arc::new(BulkPurges::default());
    let purge = move |bridge, request| purge(bridge, bulk.clone(), request);
    let require_token = async |State(token): State<Secret>, request: Request| {
        token.check(&request).map(|()| request)
    };
    let require_token = map_request_with_state(token.clone(), require_token);
    let metrics = move |bridge, request: Request| metrics(bridge, token.check(&request).is_ok());
    let public = (bridge.parts.iter()).map(|part| part.clone().public_routes().with_state(()));
    let of_parts = (bridge.parts.iter()).map(|part| part.clone().routes().with_state(()));
    of_parts
        .fold(Router::new(), Router::merge)
        .route("/v1/purge", post(purge))
        .route("/v1/hot", get(hottest))
        .route_layer(require_token)
        .merge(public.fold(Router::new(), Router::merge))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(bridge)
}

async fn purge(
    State(bridge): SharedBridge,
    bulk: Arc<BulkPurges>,
    request: Request,
) -> Result<Json<Value>, ApiError> {
    let body = read_body(request, LARGEST_REQUEST).await?;
    let prepared = bulk.prepare(body).await.map_err(|Busy| {
        bridge.state.metrics.deferred_purges.inc();
        ApiError::busy("too many large purges are waiting, so nothing was purged; send it again")
    })?;
    let purge = prepared.map_err(|why| ApiError::invalid("invalid_purge", why.to_string()))?;
    match timeout(REDIS_TIMEOUT, bridge.purge(&purge)).await {
        Ok(Ok(position)) => {
            let position = format!("{:016x}-{}", position.epoch, position.sequence);
            Ok(Json(json!({"in_force": true, "position": position})))
        }
        outcome => {
            if outcome.is_err() {
                bridge.state.metrics.purge(purge.soft, false);
            }
            Err(unavailable("the purge may not be in force; send it again"))
        }
    }
}

async fn hottest(
    State(bridge): SharedBridge,
    ApiQuery(selection): ApiQuery<hot::Selection>,
) -> Result<Json<Value>, ApiError> {
    let keys = within(REDIS_TIMEOUT, hot::hottest(&bridge.state.store, &selection)).await?;
    Ok(Json(json!({ "keys": keys })))
}

pub(super) async fn readiness(State(bridge): SharedBridge) -> Result<&'static str, ApiError> {
    if health::check_readiness(&bridge.state).await {
        Ok("ready\n")
    } else {
        Err(unavailable("the bridge is not ready"))
    }
}

async fn metrics(State(bridge): SharedBridge, may_name_tenants: bool) -> Response {
    let state = &bridge.state;
    let marks = i64::try_from(state.log.ledger_size()).unwrap_or(i64::MAX);
    state.metrics.ledger_marks.set(marks);
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    match state.metrics.render(may_name_tenants) {
        Ok(text) => ([(header::CONTENT_TYPE, kind)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn unavailable(consequence: &str) -> ApiError {
    let message = format!("Redis did not answer: {consequence}");
    ApiError::unavailable("unavailable", &message)
}

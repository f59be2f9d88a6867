//! The admin API: purges, hot keys, health and metrics.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;
use tokio::time::timeout;

use super::body::{error, read_body};
use super::secret::{Secret, require_secret};
use crate::batch::Bridge;
use crate::purge::{BulkPurges, Busy, LARGEST_REQUEST};
use crate::redis::RedisStore;
use crate::{health, hot};

const REDIS_TIMEOUT: Duration = Duration::from_secs(2);

type SharedBridge = State<Arc<Bridge<RedisStore>>>;

pub fn router(bridge: Arc<Bridge<RedisStore>>, token: Secret) -> Router {
    let bulk = Arc::new(BulkPurges::default());
    let purge = move |bridge, request| purge(bridge, bulk.clone(), request);
    let metrics = {
        let token = token.clone();
        move |bridge, request: Request| {
            metrics(
                bridge,
                token.sign_of_page(&request).is_none() && token.admits(&request),
            )
        }
    };
    let public = (bridge.parts.iter()).map(|part| part.clone().public_routes().with_state(()));
    let of_parts = (bridge.parts.iter()).map(|part| part.clone().routes().with_state(()));
    of_parts
        .fold(Router::new(), Router::merge)
        .route("/v1/purge", post(purge))
        .route("/v1/hot", get(hottest))
        .route_layer(from_fn_with_state(token, require_secret))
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
) -> Result<Response, Response> {
    let body = read_body(request, LARGEST_REQUEST).await?;
    let prepared = bulk.prepare(body).await.map_err(|Busy| {
        bridge.state.metrics.deferred_purges.inc();
        let message = "too many large purges are waiting, so nothing was purged; send it again";
        let refusal = error(StatusCode::SERVICE_UNAVAILABLE, "busy", message);
        ([(header::RETRY_AFTER, "1")], refusal).into_response()
    })?;
    let purge = prepared
        .map_err(|why| error(StatusCode::BAD_REQUEST, "invalid_purge", &why.to_string()))?;
    match timeout(REDIS_TIMEOUT, bridge.purge(&purge)).await {
        Ok(Ok(position)) => {
            let position = format!("{:016x}-{}", position.epoch, position.sequence);
            Ok(Json(json!({"in_force": true, "position": position})).into_response())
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
    selection: Result<Query<hot::Selection>, QueryRejection>,
) -> Result<Response, Response> {
    let Query(selection) = selection
        .map_err(|why| error(StatusCode::BAD_REQUEST, "invalid_query", &why.body_text()))?;
    let rows = hot::hottest(&bridge.state.store, &selection);
    match timeout(REDIS_TIMEOUT, rows).await {
        Ok(Ok(keys)) => Ok(Json(json!({ "keys": keys })).into_response()),
        _ => Err(unavailable("try again")),
    }
}

pub(super) async fn readiness(State(bridge): SharedBridge) -> Response {
    if health::check_readiness(&bridge.state).await {
        "ready\n".into_response()
    } else {
        unavailable("the bridge is not ready")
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

fn unavailable(consequence: &str) -> Response {
    let message = format!("Redis did not answer: {consequence}");
    error(StatusCode::SERVICE_UNAVAILABLE, "unavailable", &message)
}

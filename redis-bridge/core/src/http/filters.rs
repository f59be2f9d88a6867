//! The port that filters call. It reads and writes every tenant's cache.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use prost::Message;
use ragweir_protocol::{BATCH_PATH, Batch, LARGEST_BATCH, MOST_OPERATIONS, Outline, VERSION};

use super::error::ApiError;
use super::request::read_body;
use super::secret::Secret;
use crate::batch::Bridge;
use crate::redis::RedisStore;

pub fn router(bridge: Arc<Bridge<RedisStore>>, secret: Secret) -> Router {
    let serve = move |State(bridge): State<Arc<Bridge<RedisStore>>>, request| async move {
        match read_batch(request, &secret).await {
            Ok(batch) => Ok(bridge.serve(batch).await.encode_to_vec()),
            Err((reason, refusal)) => {
                let refused = &bridge.state.metrics.refused_batches;
                refused.get_or_create(&[("reason", reason)]).inc();
                Err(refusal)
            }
        }
    };
    let of_parts = bridge
        .parts
        .iter()
        .map(|part| part.clone().envoy_routes().with_state(()));
    of_parts
        .fold(Router::new(), Router::merge)
        .route(BATCH_PATH, post(serve))
        // For Envoy's health check of the cluster that filters call.
        .route("/readyz", get(super::admin::readiness))
        .with_state(bridge)
}

/// A refusal comes with its reason in the metrics.
async fn read_batch(request: Request, secret: &Secret) -> Result<Batch, (&'static str, ApiError)> {
    let refuse = |status, reason, message| (reason, ApiError::new(status, reason, message));
    if secret.check(&request).is_err() {
        let message = "only a filter with the bridge's secret may call this port";
        return Err(refuse(StatusCode::UNAUTHORIZED, "secret", message));
    }
    let body = read_body(request, LARGEST_BATCH).await;
    let body = body.map_err(|refusal| ("size", refusal))?;
    let malformed = |_| refuse(StatusCode::BAD_REQUEST, "malformed", "not a batch");
    let outline = Outline::decode(&*body).map_err(malformed)?;
    if outline.version != VERSION {
        let message = "this bridge speaks another version of the protocol";
        return Err(refuse(StatusCode::BAD_REQUEST, "version", message));
    }
    if outline.operations.len() > MOST_OPERATIONS {
        let message = "too many operations";
        return Err(refuse(StatusCode::PAYLOAD_TOO_LARGE, "size", message));
    }
    Batch::decode(body).map_err(malformed)
}

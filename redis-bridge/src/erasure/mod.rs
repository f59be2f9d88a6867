//! `POST /v1/erase`: removes from Redis what purges have made void, and says how far it has got.

mod sweep;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::post;
use futures_util::stream;
use ragweir_bridge_core::{ApiError, BridgeState, OptionalPart, RedisStore, read_body};
use ragweir_protocol::{EVERY_TENANT, is_tenant_name};
use serde::Deserialize;
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::timeout;

use self::sweep::{Progress, Sweep};

const MOST_WAITING: usize = 16;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
const LARGEST_REQUEST: usize = 4 << 10;

pub struct Erasure {
    state: Arc<BridgeState<RedisStore>>,
    places: Arc<Semaphore>,
    /// One sweep at a time, so that their load on Redis does not add up.
    turn: Mutex<()>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    tenant: String,
}

impl Erasure {
    pub fn new(state: Arc<BridgeState<RedisStore>>) -> Self {
        Self {
            state,
            places: Arc::new(Semaphore::new(MOST_WAITING)),
            turn: Mutex::default(),
        }
    }
}

impl OptionalPart for Erasure {
    fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/v1/erase", post(erase))
            .with_state(self)
    }
}

async fn erase(
    State(erasure): State<Arc<Erasure>>,
    request: Request,
) -> Result<impl IntoResponse, ApiError> {
    let invalid = |why: &str| ApiError::invalid("invalid_erasure", why);
    let body = read_body(request, LARGEST_REQUEST).await?;
    let Order { tenant } =
        serde_json::from_slice(&body).map_err(|why| invalid(&format!("body: {why}")))?;
    if !(tenant == EVERY_TENANT || is_tenant_name(&tenant)) {
        return Err(invalid("tenant: must be a tenant's name, or *"));
    }
    let place = erasure.places.clone().try_acquire_owned();
    let place = place.map_err(|_| ApiError::busy("too many erasures are waiting"))?;
    let (progress, watched) = watch::channel(Progress::default());
    // It goes on when its client hangs up.
    tokio::spawn(async move {
        let (_place, _turn) = (place, erasure.turn.lock().await);
        Sweep {
            state: &erasure.state,
            tenant: &tenant,
            progress,
        }
        .run()
        .await;
    });
    let lines = stream::unfold(Some(watched), |watched| async {
        let mut watched = watched?;
        let is_over = timeout(PROGRESS_EVERY, watched.wait_for(Progress::is_over))
            .await
            .is_ok();
        let line = serde_json::to_string(&*watched.borrow()).ok()? + "\n";
        Some((Ok::<_, Infallible>(line), (!is_over).then_some(watched)))
    });
    let headers = [(header::CONTENT_TYPE, "application/x-ndjson")];
    Ok((headers, Body::from_stream(lines)))
}

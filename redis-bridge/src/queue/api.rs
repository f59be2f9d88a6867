//! `GET /v1/queues`: how full the shared queues are, and with `?tenant=` that tenant's own too.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use futures_util::future::try_join_all;
use ragweir::internal::Limit;
use ragweir_bridge_core::{ApiError, ApiQuery, BridgeState, Database, RedisStore, Unavailable};
use ragweir_protocol::Bucket;
use serde::{Deserialize, Serialize};

use super::script;
use crate::accounts::{Announced, in_time};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    tenant: Option<String>,
}

#[derive(Serialize)]
pub struct Listing {
    queues: Vec<Fullness>,
}

#[derive(Serialize)]
struct Fullness {
    limit: String,
    all_tenants: bool,
    /// Only if all tenants share them.
    slots: Option<u64>,
    in_use: u64,
    waiting: u64,
    tenant_waiting: Option<u64>,
    recent_wait_ms: u64,
}

pub async fn list(
    State(state): State<Arc<BridgeState<RedisStore>>>,
    ApiQuery(Selection { tenant }): ApiQuery<Selection>,
) -> Result<Json<Listing>, ApiError> {
    let queues = in_time(queues(&state.store, tenant.as_deref())).await?;
    Ok(Json(Listing { queues }))
}

async fn queues(store: &RedisStore, tenant: Option<&str>) -> Result<Vec<Fullness>, Unavailable> {
    let mut queues = Vec::new();
    let announced = Announced::read(store).await?;
    for limit in announced.terms().unwrap_or_default().limits {
        if limit.queue.is_some() && limit.per.is_none() && (limit.all_tenants || tenant.is_some()) {
            let shared_slots = limit.all_tenants.then_some(limit.standard.burst);
            queues.push(fullness(
                store,
                limit.name.to_string(),
                shared_slots,
                tenant,
            ));
        }
    }
    try_join_all(queues).await
}

/// `shared_slots` is `None` for a queue that each tenant has to itself.
async fn fullness(
    store: &RedisStore,
    limit: String,
    shared_slots: Option<u64>,
    tenant: Option<&str>,
) -> Result<Fullness, Unavailable> {
    let bucket = Bucket {
        id: Limit::plain_id(&limit).into(),
        all_tenants: shared_slots.is_some(),
        ..Bucket::default()
    };
    let looked = store.run_script(Database::Control, &script::QUEUE, |command| {
        script::look(command, tenant.unwrap_or_default(), &bucket)
    });
    let (in_use, waiting, of_tenant, recent_wait_ms) = looked.await?;
    Ok(Fullness {
        limit,
        all_tenants: bucket.all_tenants,
        slots: shared_slots,
        in_use,
        waiting,
        tenant_waiting: tenant.and(Some(of_tenant)),
        recent_wait_ms,
    })
}

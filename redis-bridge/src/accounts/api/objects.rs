//! `/v1/tenants/NAME/objects/ID`: gives a tenant an object at the provider, or takes it away.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use bytes::Bytes;
use ragweir_bridge_core::{ApiError, ApiQuery};
use ragweir_protocol::{Life, ObjectChange, object_digest};
use serde::{Deserialize, Serialize};

use super::reply::in_time;
use super::tenants::tenant_name;
use crate::accounts::service::Bookkeeper;

const LONGEST_ID: usize = 255;

type Names = Result<Path<(String, String)>, PathRejection>;

/// Without a name, an object is taken to be where it was, or else on its route's first backend.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Place {
    backend: String,
}

#[derive(Serialize)]
pub struct Object {
    tenant: String,
    id: String,
    owned: bool,
}

pub async fn give(
    State(accounts): State<Arc<Bookkeeper>>,
    names: Names,
    ApiQuery(Place { backend }): ApiQuery<Place>,
) -> Result<Json<Object>, ApiError> {
    if backend.len() > LONGEST_ID || !backend.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(ApiError::invalid_query(
            "backend: write a name from the policy's `backends`",
        ));
    }
    in_time(change(&accounts, names, Life::Lasting, backend)).await
}

pub async fn take(
    State(accounts): State<Arc<Bookkeeper>>,
    names: Names,
) -> Result<Json<Object>, ApiError> {
    in_time(change(&accounts, names, Life::Deleted, String::new())).await
}

async fn change(
    accounts: &Bookkeeper,
    names: Names,
    life: Life,
    backend: String,
) -> Result<Json<Object>, ApiError> {
    let (tenant, id) = names.ok().map(|names| names.0).unzip();
    let tenant = tenant_name(tenant)?;
    let is_id = |id: &String| {
        id.len() <= LONGEST_ID
            && id
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && byte != b'*')
    };
    let rule = || {
        format!("id: must be one whole id, of at most {LONGEST_ID} ASCII characters and no spaces")
    };
    let id = id
        .filter(is_id)
        .ok_or_else(|| ApiError::invalid("invalid_id", rule()))?;
    let change = ObjectChange {
        digest: Bytes::copy_from_slice(&object_digest(id.as_bytes())),
        life: life.into(),
        backend,
        is_at_home: false,
    };
    accounts
        .objects()
        .give(&tenant, change, accounts.now_ms().await?)
        .await?;
    let owned = life != Life::Deleted;
    tracing::info!(tenant, id, owned, "changed whose an object is");
    Ok(Json(Object { tenant, id, owned }))
}

//! `/v1/usage`, `/v1/tenants` and `/v1/status`.

mod export;
mod limits;
mod listing;
mod objects;
mod reply;
mod retention;
mod status;
mod tenants;
mod usage;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, put};

pub use self::reply::{Exact, in_time};
pub use self::tenants::tenant_name;
use super::service::Bookkeeper;

pub fn routes(accounts: Arc<Bookkeeper>) -> Router {
    Router::new()
        .route("/v1/status", get(status::show))
        .route("/v1/tenants", get(listing::list))
        .route(
            "/v1/tenants/{name}",
            get(tenants::show)
                .put(tenants::put)
                .patch(tenants::patch)
                .delete(tenants::delete),
        )
        .route(
            "/v1/tenants/{name}/objects/{id}",
            put(objects::give).delete(objects::take),
        )
        .route("/v1/usage", get(export::usage).delete(retention::delete))
        .with_state(accounts)
}

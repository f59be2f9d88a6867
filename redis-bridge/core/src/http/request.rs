//! Reads a request's query, and its body within bounds.

use std::time::Duration;

use axum::body::{Bytes, to_bytes};
use axum::extract::{FromRequestParts, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::error::ApiError;

pub const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// As axum's [`Query`], but it refuses with an [`ApiError`].
pub struct ApiQuery<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for ApiQuery<T> {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        match Query::try_from_uri(&request.uri) {
            Ok(Query(query)) => Ok(Self(query)),
            Err(why) => Err(ApiError::invalid_query(why.body_text())),
        }
    }
}

pub async fn read_body(request: Request, most: usize) -> Result<Bytes, ApiError> {
    let Ok(body) = timeout(READ_TIMEOUT, to_bytes(request.into_body(), most)).await else {
        let (status, message) = (StatusCode::REQUEST_TIMEOUT, "body: it arrived too slowly");
        return Err(ApiError::new(status, "too_slow", message));
    };
    body.map_err(|_| {
        let message = format!("body: send it whole, and at most {most} bytes");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    })
}

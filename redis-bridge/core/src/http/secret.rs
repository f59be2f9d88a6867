//! Who may call a port.

use axum::extract::Request;
use axum::http::{StatusCode, header};
use ragweir_protocol::Hasher;
use subtle::ConstantTimeEq;

use super::browsers::refuse_pages;
use super::error::ApiError;

/// A secret that requests must present as a bearer token, if one is set.
#[derive(Clone)]
pub struct Secret(Option<ragweir_protocol::Digest>);

impl Secret {
    pub fn new(value: &str) -> Self {
        let value = Some(value.trim()).filter(|value| !value.is_empty());
        Self(value.map(|value| Self::digest(value.as_bytes())))
    }

    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    /// Digests are compared, so that not even the length shows in the timing.
    fn digest(value: &[u8]) -> ragweir_protocol::Digest {
        Hasher::new("secret").field(value).finish()
    }

    /// Lets a request in, or says why not.
    pub(super) fn check(&self, request: &Request) -> Result<(), ApiError> {
        // A page cannot know a secret, so only a port without one looks for signs of a page.
        let Some(expected) = &self.0 else {
            return refuse_pages(request);
        };
        let header = request.headers().get(header::AUTHORIZATION);
        let parts = header.and_then(|value| value.as_bytes().split_at_checked(7));
        if let Some((scheme, token)) = parts
            && scheme.eq_ignore_ascii_case(b"bearer ")
            && Self::digest(token.trim_ascii()).ct_eq(expected).into()
        {
            return Ok(());
        }
        let message = "send the right token as Authorization: Bearer TOKEN";
        let refusal = ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message);
        Err(refusal.with_header(header::WWW_AUTHENTICATE, "Bearer"))
    }
}

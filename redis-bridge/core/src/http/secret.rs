//! Who may call a port.

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use ragweir_protocol::Hasher;
use subtle::ConstantTimeEq;

use super::body::error;
use super::browsers::SignOfPage;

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

    /// A page cannot know a secret, so only a port without one looks for signs of a page.
    pub(super) fn sign_of_page(&self, request: &Request) -> Option<SignOfPage> {
        if self.is_set() {
            return None;
        }
        SignOfPage::in_request(request)
    }

    pub(super) fn admits(&self, request: &Request) -> bool {
        let Some(expected) = &self.0 else {
            return true;
        };
        let header = request.headers().get(header::AUTHORIZATION);
        let parts = header.and_then(|value| value.as_bytes().split_at_checked(7));
        parts.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(b"bearer ")
                && Self::digest(token.trim_ascii()).ct_eq(expected).into()
        })
    }
}

pub async fn require_secret(
    State(secret): State<Secret>,
    request: Request,
    next: Next,
) -> Response {
    if let Some(sign) = secret.sign_of_page(&request) {
        let (status, code, message) = sign.refusal();
        return error(status, code, message);
    }
    if secret.admits(&request) {
        return next.run(request).await;
    }
    let message = "send the right token as Authorization: Bearer TOKEN";
    let refusal = error(StatusCode::UNAUTHORIZED, "unauthorized", message);
    ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
}

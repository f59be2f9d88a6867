//! Keeps web pages away from a port that has no secret. Such a port is on loopback, but a browser on
//! the same machine sends there whatever a page tells it to.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};

use super::error::ApiError;

/// Nobody can register a name under these, and so no page can come from one and then rebind it.
const PRIVATE_DOMAINS: [&str; 4] = ["localhost", "local", "internal", "test"];

/// What a page may post without asking first. The third such type, a URL-encoded form, is what
/// `curl -d` sends. A form escapes every brace and quote in it, and a script adds `Origin`.
const TYPES_OF_PAGES: [&str; 2] = ["text/plain", "multipart/form-data"];

/// Refuses a request that a web page may have sent.
pub fn refuse_pages(request: &Request) -> Result<(), ApiError> {
    let headers = request.headers();
    let all = |name| headers.get_all(name).iter().map(|value| value.as_bytes());
    // HTTP/2 has the host in its target.
    let target = request.uri().authority().map(|a| a.as_str().as_bytes());
    // The status page comes from this very port.
    let is_own =
        |origin: &[u8]| all(header::HOST).any(|host| origin.strip_prefix(b"http://") == Some(host));
    let forbidden = |code, message| Err(ApiError::new(StatusCode::FORBIDDEN, code, message));
    if !all(header::ORIGIN).all(is_own) {
        let message = "Origin: a web page may call this port only with RAGWEIR_ADMIN_TOKEN";
        return forbidden("forbidden_origin", message);
    }
    if !all(header::HOST).chain(target).all(is_private) {
        let message =
            "Host: call the bridge by its IP address or as localhost, or set RAGWEIR_ADMIN_TOKEN";
        return forbidden("forbidden_host", message);
    }
    if all(header::CONTENT_TYPE).any(is_type_of_pages) {
        let (status, code) = (
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "unsupported_content_type",
        );
        return Err(ApiError::new(
            status,
            code,
            "Content-Type: send application/json",
        ));
    }
    Ok(())
}

fn is_private(host: &[u8]) -> bool {
    let Ok(authority) = Authority::try_from(host) else {
        return false;
    };
    let host = authority.host();
    let is_reserved = |top: &str| PRIVATE_DOMAINS.iter().any(|d| top.eq_ignore_ascii_case(d));
    let top = host.trim_end_matches('.').rsplit_once('.');
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || top.is_none_or(|(_, top)| is_reserved(top))
}

fn is_type_of_pages(content_type: &[u8]) -> bool {
    let essence = content_type.split(|&byte| byte == b';').next();
    let essence = essence.unwrap_or_default().trim_ascii();
    TYPES_OF_PAGES
        .iter()
        .any(|kind| essence.eq_ignore_ascii_case(kind.as_bytes()))
}

//! Which headers and cookies tell one caller from another.

use super::values::{Glob, HeaderName};
use crate::headers::Headers;

const USUAL_HEADERS: [&str; 5] = [
    "authorization",
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "cookie",
];

#[derive(Clone, Debug)]
pub struct Credentials {
    /// Sorted, since their order joins a caller's digest.
    headers: Vec<HeaderName>,
    /// They take the place of the whole `cookie` header.
    cookies: Vec<Glob>,
}

impl Credentials {
    pub(super) fn new(headers: Option<Vec<HeaderName>>, cookies: Option<Vec<Glob>>) -> Self {
        let usual = || {
            USUAL_HEADERS
                .map(|name| HeaderName(name.to_owned()))
                .to_vec()
        };
        let mut headers = headers.unwrap_or_else(usual);
        headers.sort();
        headers.dedup();
        headers.retain(|name| cookies.is_none() || **name != *"cookie");
        Self {
            headers,
            cookies: cookies.unwrap_or_default(),
        }
    }

    pub fn header_names(&self) -> impl Iterator<Item = &str> {
        self.headers.iter().map(|name| &**name)
    }

    /// Whether the header is one that a caller is known by.
    pub fn are_in(&self, header: &[u8]) -> bool {
        self.headers.iter().any(|name| name.as_bytes() == header)
            || (header == b"cookie" && !self.cookies.is_empty())
    }

    pub fn are_sent_with(&self, request: &Headers) -> bool {
        self.headers(request).next().is_some()
            || (!self.cookies.is_empty() && !self.cookies(request).is_empty())
    }

    /// The name and value of each credential header that the request has.
    pub fn headers<'a>(&'a self, request: &'a Headers) -> impl Iterator<Item = [&'a [u8]; 2]> {
        let lines = |name: &'a HeaderName| request.all(name).map(|value| [name.as_bytes(), value]);
        (self.headers.iter().flat_map(lines)).filter(|[_, value]| !value.is_empty())
    }

    /// The same for cookies, by name, since a browser's order changes as it renews them.
    pub fn cookies<'a>(&self, request: &'a Headers) -> Vec<[&'a [u8]; 2]> {
        let is_credential = |[name, value]: &[&[u8]; 2]| {
            !value.is_empty() && self.cookies.iter().any(|glob| glob.matches(name))
        };
        let mut cookies = Vec::from_iter(request.cookies().map(Into::into).filter(is_credential));
        cookies.sort_by_key(|[name, _]| *name);
        cookies
    }
}

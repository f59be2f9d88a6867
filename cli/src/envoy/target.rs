//! Where a backend is. No message here quotes the text, since a URL can hold a key.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use url::{Position, Url};

use super::endpoint::Endpoint;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Target {
    pub at: Endpoint,
    /// As a `Host` header spells it.
    pub authority: String,
    /// `HOST:PORT` is not one, and leaves the client's `Host` as it is.
    pub is_url: bool,
    pub has_tls: bool,
    /// Empty, or with a slash before it and none after.
    pub base_path: String,
}

impl Target {
    pub fn parse(text: &str) -> Result<Self> {
        if !text.contains("://") {
            let advice =
                "write HOST:PORT or a URL, such as localhost:8000 or https://api.openai.com";
            return Ok(Self {
                at: text.parse().map_err(|_| anyhow!(advice))?,
                authority: text.to_owned(),
                is_url: false,
                has_tls: false,
                base_path: String::new(),
            });
        }
        let url = Url::parse(text).context("the URL cannot be read")?;
        let (has_tls, usual_port) = match url.scheme() {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => bail!("the URL must begin with http:// or https://"),
        };
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "the URL cannot hold credentials: use `key`, or --backend-key"
        );
        ensure!(
            url.query().is_none() && url.fragment().is_none(),
            "the URL cannot have a query or a fragment: clients send their own query"
        );
        let host = url.host_str().unwrap_or_default();
        let at = format!("{host}:{}", url.port().unwrap_or(usual_port)).parse();
        Ok(Self {
            at: at.map_err(|_| anyhow!("the URL needs a host, and a port other than 0"))?,
            authority: url[Position::BeforeHost..Position::AfterPort].to_owned(),
            is_url: true,
            has_tls,
            base_path: url.path().trim_end_matches('/').to_owned(),
        })
    }

    /// For one of several that flags give. It is usable in a metric's name, and in a header.
    pub fn name(&self) -> String {
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '-';
        [&*self.authority, &self.base_path]
            .concat()
            .replace(is_odd, "_")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_address_host_and_base_path() {
        for (text, at, authority, base_path) in [
            ("https://llm.test", "llm.test:443", "llm.test", ""),
            ("HTTPS://LLM.test:443/", "llm.test:443", "llm.test", ""),
            ("http://llm.test/a/b//", "llm.test:80", "llm.test", "/a/b"),
            (
                "https://[::1]:8443/a b",
                "[::1]:8443",
                "[::1]:8443",
                "/a%20b",
            ),
        ] {
            let target = Target::parse(text).unwrap();
            assert_eq!(Ok(target.at), at.parse());
            assert_eq!(
                (&*target.authority, &*target.base_path),
                (authority, base_path)
            );
        }
    }

    #[test]
    fn a_wrong_target_is_refused_without_being_quoted() {
        for (text, cause) in [
            ("hunter2", "HOST:PORT"),
            ("llm.test:80/hunter2", "HOST:PORT"),
            ("hunter2://llm.test", "http://"),
            ("https://", "empty host"),
            ("https://llm.test:99999/hunter2", "port"),
            ("https://llm.test:0", "port"),
            ("https://me:hunter2@llm.test", "--backend-key"),
            ("https://llm.test/v1?key=hunter2", "query"),
        ] {
            let message = format!("{:#}", Target::parse(text).unwrap_err());
            assert!(message.contains(cause), "{message}");
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
}

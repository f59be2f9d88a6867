//! Waits for the parts to come up. Nothing here has a deadline of its own.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, RequestBuilder};

pub async fn until<T>(attempt: impl AsyncFn() -> Option<T>) -> T {
    loop {
        if let Some(value) = attempt().await {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn client() -> ClientBuilder {
    Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(Duration::from_secs(1))
}

/// The body of the first successful response.
pub async fn first_success(request: impl Fn() -> RequestBuilder) -> String {
    let attempt = async || {
        let response = request().send().await.ok()?;
        response.error_for_status().ok()?.text().await.ok()
    };
    until(attempt).await
}

/// Of the gateway's own listener, whose certificate is for another name.
pub async fn get(address: SocketAddr, has_tls: bool, path: &str) -> reqwest::Result<String> {
    let client = client().tls_danger_accept_invalid_certs(true).build()?;
    let scheme = if has_tls { "https" } else { "http" };
    Ok(first_success(|| client.get(format!("{scheme}://{address}{path}"))).await)
}

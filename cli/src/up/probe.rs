//! Waits for the parts to come up. Callers set the deadline.

use std::net::SocketAddr;
use std::time::Duration;

pub async fn until<T>(attempt: impl AsyncFn() -> Option<T>) -> T {
    loop {
        if let Some(value) = attempt().await {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// The body of the first successful answer.
pub async fn get(address: SocketAddr, path: &str) -> String {
    until(async || {
        let request = ureq::get(format!("http://{address}{path}"))
            .config()
            .proxy(None)
            .timeout_global(Some(Duration::from_secs(1)))
            .build();
        let fetch = move || request.call().ok()?.body_mut().read_to_string().ok();
        tokio::task::spawn_blocking(fetch).await.ok()?
    })
    .await
}

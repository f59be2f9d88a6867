//! A client of the bridge's admin API.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use crate::purge::Purge;

const TOKEN_VARIABLE: &str = "RAGWEIR_ADMIN_TOKEN";
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request is sent again while the bridge says that it is busy.
const PATIENCE: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct AdminArgs {
    /// A bridge's admin address, as HOST:PORT or a URL. The token is read from RAGWEIR_ADMIN_TOKEN
    #[arg(
        long,
        env = "RAGWEIR_ADMIN",
        default_value = "127.0.0.1:9701",
        value_name = "ADDR"
    )]
    admin: String,
}

pub struct Admin {
    client: Client,
    base: Url,
    token: Option<String>,
}

pub enum AdminError {
    /// The bridge read the request and found fault with it. Nothing was purged.
    Refused(String),
    /// Anything else, a wrong token or address included: the request itself may be good.
    Unavailable(anyhow::Error),
}

impl From<AdminError> for anyhow::Error {
    fn from(failure: AdminError) -> Self {
        match failure {
            AdminError::Refused(reason) => anyhow!("the bridge refused the request: {reason}"),
            AdminError::Unavailable(error) => error,
        }
    }
}

#[derive(Deserialize)]
struct ErrorBody {
    error: ErrorDetail,
}

#[derive(Deserialize)]
struct ErrorDetail {
    message: String,
}

impl AdminArgs {
    pub fn client(&self) -> anyhow::Result<Admin> {
        let scheme = if self.admin.contains("://") {
            ""
        } else {
            "http://"
        };
        let base = Url::parse(&format!("{scheme}{}/", self.admin.trim_end_matches('/')))
            .context("--admin must be HOST:PORT or a URL")?;
        ensure!(
            matches!(base.scheme(), "http" | "https"),
            "--admin must be an http or https URL"
        );
        ensure!(
            base.username().is_empty() && base.password().is_none(),
            "--admin takes no credentials; set {TOKEN_VARIABLE}"
        );

        let mut client = Client::builder()
            .connect_timeout(TIMEOUT)
            .read_timeout(TIMEOUT)
            .redirect(redirect::Policy::none())
            .no_proxy();
        if base.scheme() == "http" {
            // Otherwise a container without root certificates could not even use plain HTTP.
            client = client.tls_certs_only([]);
        }
        let token = std::env::var(TOKEN_VARIABLE)
            .ok()
            .filter(|token| !token.is_empty());
        Ok(Admin {
            client: client.build()?,
            base,
            token,
        })
    }
}

impl Admin {
    /// Succeeds once the purge is in force on every gateway.
    pub async fn purge(&self, purge: &Purge) -> Result<(), AdminError> {
        // Some other server's 200 must not make a feed forget its changes.
        #[derive(Deserialize)]
        struct Receipt {
            in_force: bool,
        }
        let receipt: Receipt = self
            .call(self.request(Method::POST, &["purge"]).json(purge))
            .await?;
        receipt
            .in_force
            .then_some(())
            .ok_or_else(|| AdminError::Unavailable(anyhow!("the purge is not in force")))
    }

    /// `segments` follow `/v1`, and are escaped.
    pub fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(segments);
        }
        let request = self.client.request(method, url);
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<T, AdminError> {
        let response = self.stream(request.timeout(TIMEOUT)).await?;
        let body = self.read_body(response).await?;
        serde_json::from_slice(&body).map_err(|_| self.error_in(StatusCode::OK, &body))
    }

    /// A reply of 200, whose body may take any time as long as it keeps coming.
    pub async fn stream(&self, request: RequestBuilder) -> Result<Response, AdminError> {
        let response = send_with_retries(request).await;
        let response = response.map_err(|error| self.no_answer(error.without_url().into()))?;
        match response.status() {
            StatusCode::OK => Ok(response),
            status => Err(self.error_in(status, &self.read_body(response).await?)),
        }
    }

    async fn read_body(&self, mut response: Response) -> Result<Vec<u8>, AdminError> {
        let mut body = Vec::new();
        let broken_off = |error: reqwest::Error| self.no_answer(error.into());
        while let Some(chunk) = response.chunk().await.map_err(broken_off)? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(self.no_answer(anyhow!("the reply is over {MAX_REPLY_BYTES} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn no_answer(&self, cause: anyhow::Error) -> AdminError {
        AdminError::Unavailable(
            cause.context(format!("no answer from the bridge at {}", self.base)),
        )
    }

    fn error_in(&self, status: StatusCode, body: &[u8]) -> AdminError {
        let base = &self.base;
        let message = serde_json::from_slice(body).map(|body: ErrorBody| body.error.message);
        AdminError::Unavailable(match (status, message) {
            (_, Err(_)) => anyhow!("{base} answered {status}, and not as an admin API does"),
            (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE, Ok(message)) => {
                return AdminError::Refused(message);
            }
            (StatusCode::UNAUTHORIZED, _) => {
                anyhow!("the bridge at {base} answered {status}; check {TOKEN_VARIABLE}")
            }
            (_, Ok(message)) => anyhow!("the bridge at {base} answered {status}: {message}"),
        })
    }
}

/// Sends the request, and again after each pause that a busy bridge asks for.
async fn send_with_retries(request: RequestBuilder) -> reqwest::Result<Response> {
    let began = Instant::now();
    while let Some(attempt) = request.try_clone() {
        let response = attempt.send().await?;
        match pause_asked_for(&response) {
            Some(pause) if began.elapsed() + pause <= PATIENCE => sleep(pause).await,
            _ => return Ok(response),
        }
    }
    request.send().await
}

fn pause_asked_for(response: &Response) -> Option<Duration> {
    let header = response.headers().get(RETRY_AFTER)?;
    let seconds: u16 = header.to_str().ok()?.parse().ok()?;
    let is_busy = response.status() == StatusCode::SERVICE_UNAVAILABLE;
    is_busy.then(|| Duration::from_secs(seconds.max(1).into()))
}

//! Posts each warning until it is taken, signed as Standard Webhooks says.

use std::time::Duration;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::try_join_all;
use prometheus_client::metrics::counter::Counter;
use ragweir_bridge_core::metrics::{Metrics, add};
use ragweir_bridge_core::{Unavailable, within};
use ragweir_protocol::millis;
use reqwest::{Client, Url, redirect};
use ring::hmac;
use tokio::time::sleep;

use super::Warnings;

const SECRET_VARIABLE: &str = "RAGWEIR_WEBHOOK_SECRET";
const TIMEOUT: Duration = Duration::from_secs(10);
/// For so long no other bridge sends a warning that this one has claimed.
const CLAIM: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_SECONDS: u64 = 30;

#[derive(Clone, Default, clap::Args)]
pub struct WebhookOptions {
    /// Post budgets' warnings to this URL. They are signed if RAGWEIR_WEBHOOK_SECRET is set
    #[arg(
        long,
        env = "RAGWEIR_WEBHOOK",
        hide_env_values = true,
        value_name = "URL"
    )]
    webhook: Option<String>,
}

/// No message quotes its URL, which often holds a secret.
pub struct Webhook {
    url: Url,
    key: Option<hmac::Key>,
    client: Client,
    failures: Counter,
}

impl Webhook {
    pub fn new(options: &WebhookOptions, metrics: &Metrics) -> anyhow::Result<Option<Self>> {
        let failures = metrics.register(|all| {
            add(
                &mut all.public,
                "webhook_failures",
                "Posts that the webhook did not take",
            )
        });
        let Some(url) = options.webhook.as_deref().filter(|url| !url.is_empty()) else {
            return Ok(None);
        };
        let url = Url::parse(url).context("--webhook: the URL cannot be read")?;
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "--webhook: the URL must begin with http:// or https://"
        );
        let secret = std::env::var(SECRET_VARIABLE).unwrap_or_default();
        let secret = STANDARD
            .decode(secret.trim().trim_start_matches("whsec_"))
            .ok();
        let secret = secret.with_context(|| format!("{SECRET_VARIABLE} must be whsec_ and base64, as from `echo whsec_$(openssl rand -base64 32)`"))?;
        crate::tls::install_tls_provider();
        let client = Client::builder()
            .timeout(TIMEOUT)
            .redirect(redirect::Policy::none());
        let client = if url.scheme() == "http" {
            client.tls_certs_only([])
        } else {
            client
        };
        let key = (!secret.is_empty()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &secret));
        Ok(Some(Self {
            url,
            key,
            client: client.build()?,
            failures,
        }))
    }

    pub async fn deliver(&self, warnings: &Warnings) {
        loop {
            if within(CLAIM, self.deliver_some(warnings)).await != Ok(true) {
                sleep(LOOK_EVERY).await;
            }
        }
    }

    /// Says whether any was taken.
    async fn deliver_some(&self, warnings: &Warnings) -> Result<bool, Unavailable> {
        let now_ms = async || {
            Ok(warnings
                .state
                .read_log_within(LOOK_EVERY * 2)
                .await?
                .now_ms())
        };
        let began_ms = now_ms().await?;
        let claimed = warnings.run("claim", began_ms, |command| {
            _ = command.arg(began_ms + millis(CLAIM))
        });
        let claimed: Vec<(String, String, u32)> = claimed.await?;
        let deliver = |(id, body, tries): (String, String, u32)| async move {
            let Err(why) = self.post(&id, body).await else {
                return warnings
                    .run::<()>("taken", 0, |command| _ = command.arg(&id))
                    .await
                    .map(|()| true);
            };
            self.failures.inc();
            if tries.is_power_of_two() {
                tracing::warn!(
                    id,
                    tries,
                    "the webhook has not taken a warning, which is sent again: {why:#}"
                );
            }
            let due_ms =
                now_ms().await? + 1000 * 2_u64.saturating_pow(tries).min(LONGEST_PAUSE_SECONDS);
            warnings
                .run::<()>("later", 0, |command| _ = command.arg(due_ms).arg(&id))
                .await
                .map(|()| false)
        };
        Ok(try_join_all(claimed.into_iter().map(deliver))
            .await?
            .contains(&true))
    }

    async fn post(&self, id: &str, body: String) -> anyhow::Result<()> {
        let now = jiff::Timestamp::now().as_second();
        let mut request = self
            .client
            .post(self.url.clone())
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now);
        if let Some(key) = &self.key {
            let signature = hmac::sign(key, format!("{id}.{now}.{body}").as_bytes());
            request = request.header(
                "webhook-signature",
                format!("v1,{}", STANDARD.encode(signature)),
            );
        }
        let status = request
            .body(body)
            .send()
            .await
            .map_err(reqwest::Error::without_url)?
            .status();
        ensure!(status.is_success(), "it answered {status}");
        Ok(())
    }
}

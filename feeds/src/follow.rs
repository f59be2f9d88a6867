//! What the sources of a feed have in common.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use crate::admin::AdminArgs;
use crate::deliver::Courier;
use crate::metrics::FeedMetrics;
use crate::progress::{FeedProgress, Interruption};

#[derive(clap::Args)]
pub struct FollowArgs {
    #[command(flatten)]
    admin: AdminArgs,
    /// Serve Prometheus metrics at /metrics on this address
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
}

impl FollowArgs {
    /// Runs a feed until SIGINT or SIGTERM. A batch under way stays in the source.
    ///
    /// `follow` connects, and delivers batch after batch until something fails. It is then called again.
    pub async fn run(
        self,
        mut follow: impl AsyncFnMut(&Courier, &mut FeedProgress) -> Result<Infallible, Interruption>,
    ) -> anyhow::Result<()> {
        let admin = self.admin.client()?;
        let metrics = match self.metrics {
            Some(address) => FeedMetrics::serve(address).await?,
            None => FeedMetrics::default(),
        };
        let mut progress = FeedProgress::new(metrics.clone());
        let courier = Courier { admin, metrics };
        let following = async {
            loop {
                let Err(interruption) = follow(&courier, &mut progress).await;
                progress.back_off(interruption).await;
            }
        };
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            never = following => never,
        }
    }
}

/// Parses a flag's period. Zero would make a feed spin.
pub fn period(text: &str) -> Result<Duration, String> {
    let period = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    allowed
        .contains(&period)
        .then_some(period)
        .ok_or_else(|| "give a time from 100ms to 1h".to_owned())
}

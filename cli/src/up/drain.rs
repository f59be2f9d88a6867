//! Lets Envoy finish its requests, and the filter settle them, before everything stops.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::admin::EnvoyAdmin;

const LONGEST_DRAIN: Duration = Duration::from_secs(30);
/// The filter reports once a second.
const QUIET_PERIOD: Duration = Duration::from_millis(1200);
const POLL: Duration = Duration::from_millis(50);

const OPEN_REQUESTS: &str = r"^http\.gateway\.downstream_rq_active$";
/// A request counts as done while its client has yet to read the answer.
const WORK: &str =
    r"^http\.(gateway|ragweir_refresh)\.downstream_(rq_active|cx_tx_bytes_buffered)$";
const REQUESTS_SO_FAR: &str = r"^http\.gateway\.downstream_rq_total$";
const CALLS_OUT: &str = r"^cluster\.[^.]+\.upstream_rq_(pending_)?active$";

pub async fn drain(envoy: &EnvoyAdmin) {
    info!("finishing the requests under way; a second signal stops at once");
    if timeout(LONGEST_DRAIN, finish(envoy)).await.is_err() {
        let open = timeout(POLL * 10, envoy.sum(OPEN_REQUESTS)).await;
        warn!(requests = open.ok(), "the time to finish is up");
    }
}

async fn finish(envoy: &EnvoyAdmin) {
    // The first has each open connection close after its next response. The second refuses new ones.
    envoy.post("/healthcheck/fail").await;
    envoy.post("/drain_listeners?inboundonly").await;
    let (mut seen, mut last_busy) = (0, None);
    loop {
        let so_far = envoy.sum(REQUESTS_SO_FAR).await;
        if envoy.sum(WORK).await > 0 || so_far != seen {
            (seen, last_busy) = (so_far, Some(Instant::now()));
        } else if last_busy.is_none_or(|at| at.elapsed() >= QUIET_PERIOD)
            && envoy.sum(CALLS_OUT).await == 0
        {
            return;
        }
        sleep(POLL).await;
    }
}

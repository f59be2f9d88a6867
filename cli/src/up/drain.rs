//! Lets Envoy finish its requests, and the filter settle them, before everything stops.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use ragweir_protocol::Amount;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::admin::EnvoyAdmin;

const LONGEST_DRAIN: Duration = Duration::from_secs(30);
/// After that, for the usage to reach Redis.
const LONGEST_BOOKING: Duration = Duration::from_secs(10);
/// The filter reports once a second.
const QUIET_PERIOD: Duration = Duration::from_millis(1200);
const POLL: Duration = Duration::from_millis(50);

const OPEN_REQUESTS: &str = r"^http\.gateway\.downstream_rq_active$";
/// A request counts as done while its client has yet to read the answer.
const WORK: &str =
    r"^http\.(gateway|ragweir_refresh)\.downstream_(rq_active|cx_tx_bytes_buffered)$";
const REQUESTS_SO_FAR: &str = r"^http\.gateway\.downstream_rq_total$";
const UNBOOKED_REQUESTS: &str = r"^wasmcustom\.ragweir\.unbooked_requests$";
const UNBOOKED_SPEND: &str = r"^wasmcustom\.ragweir\.unbooked_spend_millionths$";
const CALLS_OUT: &str = r"^cluster\.[^.]+\.upstream_rq_(pending_)?active$";

/// Fails if usage is lost. Setting `is_stopping` has the filter cut and settle the calls that are still open.
pub async fn drain(envoy: &EnvoyAdmin, is_stopping: &AtomicBool) -> Result<()> {
    info!("finishing the requests under way; a second signal stops at once");
    let deadline = Instant::now() + LONGEST_DRAIN + LONGEST_BOOKING;
    if timeout(LONGEST_DRAIN, finish(envoy)).await.is_err() {
        let open = timeout(POLL * 10, envoy.sum(OPEN_REQUESTS)).await;
        warn!(requests = open.ok(), "the time to finish is up");
    }
    is_stopping.store(true, Ordering::Relaxed);
    let mut unbooked = [0; 2];
    let booking = async {
        loop {
            unbooked = [
                envoy.sum(UNBOOKED_REQUESTS).await,
                envoy.sum(UNBOOKED_SPEND).await,
            ];
            if unbooked == [0; 2] {
                return;
            }
            sleep(POLL).await;
        }
    };
    let is_booked = timeout_at(deadline, booking).await.is_ok();
    let [requests, millionths] = unbooked;
    let spend = Amount::of_trillionths(u128::from(millionths) * 1_000_000);
    ensure!(
        is_booked,
        "Redis has not taken the usage of {requests} requests and a spend of {spend}, which are lost"
    );
    Ok(())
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

//! Whether the bridge is ready, and what it does while idle to stay so.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::redis::{Inspection, RedisStore};
use crate::state::BridgeState;

const FOLLOW_EVERY: Duration = Duration::from_secs(1);
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(2);
/// Four round trips of 200 ms: a read may take two, and wait for another. Envoy's check allows a second.
const READINESS_TIMEOUT: Duration = Duration::from_millis(900);

pub async fn check_readiness(state: &BridgeState<RedisStore>) -> bool {
    let read = timeout(READINESS_TIMEOUT, state.read_log(Instant::now())).await;
    let ready = state.store.is_connected() && matches!(read, Ok(Ok(_)));
    state.metrics.ready.set(ready.into());
    ready
}

/// Follows the log while idle too, so that the next request does not wait for a long catch-up.
pub async fn follow_log(state: &BridgeState<RedisStore>) {
    let store = &state.store;
    let mut inspection = Inspection::default();
    loop {
        _ = timeout(FOLLOW_EVERY, store.connected()).await;
        let ready = check_readiness(state).await;
        _ = timeout(INSPECTION_TIMEOUT, inspection.repeat(store, ready)).await;
        sleep(FOLLOW_EVERY).await;
    }
}

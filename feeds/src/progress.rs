//! Keeps a feed going through outages, and logs each at its start and end.

use std::time::Duration;

use crate::metrics::{Metrics, Peer};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Why a feed has to connect again. `?` blames the source.
pub struct Fault {
    peer: Peer,
    error: anyhow::Error,
}

impl Fault {
    pub fn of_bridge(error: anyhow::Error) -> Self {
        Self {
            peer: Peer::Bridge,
            error,
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self {
            peer: Peer::Source,
            error: error.into(),
        }
    }
}

enum State {
    Starting,
    Following,
    Failing { reason: String, pause: Duration },
}

pub struct Progress {
    state: State,
    metrics: Metrics,
}

impl Progress {
    pub fn new(metrics: Metrics) -> Self {
        Self {
            state: State::Starting,
            metrics,
        }
    }

    /// The feed has put this many changes in force, or found that none was waiting.
    pub fn advanced(&mut self, changes: usize) {
        self.metrics.changes.inc_by(changes as u64);
        self.metrics.up.set(1);
        match std::mem::replace(&mut self.state, State::Following) {
            State::Starting => tracing::info!("following"),
            State::Failing { .. } => tracing::info!("following again"),
            State::Following => {}
        }
    }

    /// The feed reached its source, where another has the turn. That says nothing of the bridge.
    pub fn stood_by(&mut self) {
        if matches!(self.state, State::Starting) {
            self.advanced(0);
        }
    }

    /// Records the fault, and returns when it is time to try again.
    pub async fn back_off(&mut self, fault: Fault) {
        self.metrics.errors(fault.peer).inc();
        self.metrics.up.set(0);
        let reason = format!("{:#}", fault.error);
        let (is_news, pause) = match &self.state {
            State::Failing {
                reason: last,
                pause,
            } => (*last != reason, LONGEST_PAUSE.min(*pause * 2)),
            State::Starting | State::Following => (true, FIRST_PAUSE),
        };
        if is_news {
            tracing::warn!(reason, "interrupted; changes wait while the feed retries");
        }
        self.state = State::Failing { reason, pause };
        tokio::time::sleep(pause).await;
    }
}

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// What a link does to the messages on it. Independent delays also reorder them.
#[derive(Clone)]
pub struct Weather(Arc<Mutex<Conditions>>);

struct Conditions {
    random: fastrand::Rng,
    distance_ms: u64,
    longest_delay_ms: u64,
    loss: f64,
    paused_until: Instant,
}

impl Weather {
    pub fn calm(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Conditions {
            random: fastrand::Rng::with_seed(seed),
            distance_ms: 0,
            longest_delay_ms: 0,
            loss: 0.0,
            paused_until: Instant::now(),
        })))
    }

    pub fn set(&self, longest_delay_ms: u64, loss: f64) {
        let mut conditions = self.0.lock().unwrap();
        (conditions.longest_delay_ms, conditions.loss) = (longest_delay_ms, loss);
    }

    /// Every message takes half of this, before any other delay.
    pub fn set_round_trip(&self, ms: u64) {
        self.0.lock().unwrap().distance_ms = ms / 2;
    }

    /// Like SIGSTOP at the far end: nothing is lost, and all arrives afterwards.
    pub fn pause(&self, duration: Duration) {
        self.0.lock().unwrap().paused_until = Instant::now() + duration;
    }

    /// Carries one message one way. A lost one never arrives.
    pub async fn carry(&self) {
        let (delay, lost, paused_until) = {
            let mut conditions = self.0.lock().unwrap();
            // Mostly quick, sometimes slow.
            let delay = conditions.random.f64().powi(4) * conditions.longest_delay_ms as f64;
            (
                conditions.distance_ms + delay as u64,
                conditions.random.f64() < conditions.loss,
                conditions.paused_until,
            )
        };
        if lost {
            std::future::pending::<()>().await;
        }
        if paused_until > Instant::now() {
            sleep_until(paused_until).await;
        }
        if delay > 0 {
            sleep(Duration::from_millis(delay)).await;
        }
    }
}

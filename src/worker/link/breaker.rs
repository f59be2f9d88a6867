//! Stops asking a bridge that does not answer, so that an outage costs no timeout for each request.

use std::time::Duration;

use crate::time::Time;

const FAILURES_TO_OPEN: u32 = 3;
const PROBE_EVERY: Duration = Duration::from_secs(1);

/// A link that keeps failing and recovering is reported this often at most.
const REPORT_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Breaker {
    failures: u32,
    cause: String,
    next_probe: Time,
    reported_open: bool,
    next_report: Time,
    /// Some batches failed, and too few in a row to open it.
    has_faltered: bool,
    next_falter_report: Time,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.failures >= FAILURES_TO_OPEN
    }

    pub fn succeeded(&mut self) {
        self.has_faltered |= (1..FAILURES_TO_OPEN).contains(&self.failures);
        (self.failures, self.next_probe) = (0, Time::LONG_AGO);
    }

    pub fn failed(&mut self, cause: String) {
        (self.failures, self.cause) = (self.failures.saturating_add(1), cause);
    }

    pub fn takes_probe(&mut self, now: Time) -> bool {
        let due = self.is_open() && now >= self.next_probe;
        if due {
            self.next_probe = now + PROBE_EVERY;
        }
        due
    }

    /// A line for the log, when an outage starts or ends, or after failures that made none.
    pub fn news(&mut self, now: Time) -> Option<String> {
        match (self.is_open(), self.reported_open) {
            (true, false) if now >= self.next_report => {
                (self.reported_open, self.next_report) = (true, now + REPORT_EVERY);
                Some(format!("outage began: {}", self.cause))
            }
            (false, true) => {
                self.reported_open = false;
                Some("outage ended".to_owned())
            }
            (false, false) if self.has_faltered && now >= self.next_falter_report => {
                (self.has_faltered, self.next_falter_report) = (false, now + REPORT_EVERY);
                Some(format!(
                    "some requests went on as in an outage: {}",
                    self.cause
                ))
            }
            _ => None,
        }
    }
}

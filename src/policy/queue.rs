//! A limit's `queue`, and a route's `priority` in it.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

use super::error::{Fault, Location};
use super::values::{Span, from_word};

const LONGEST_WAIT: Duration = Duration::from_secs(600);
const MOST_WAITING: u32 = 100_000;

/// Has a request wait for a slot of a `concurrent` limit, where it would be refused.
#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Queue {
    /// How long after its arrival a request stops waiting, and gets a 429. At most `10m`. Default: `30s`.
    wait: Option<Span>,
    /// How many of one tenant's requests may wait, at most 100,000. Further ones get a 429. Default: `1000`.
    max: Option<NonZeroU32>,
}

impl Queue {
    pub fn wait(self) -> Duration {
        self.wait.map_or(Duration::from_secs(30), |wait| wait.0)
    }

    pub fn max(self) -> u32 {
        self.max.map_or(1000, NonZeroU32::get)
    }

    pub(super) fn validate(self, at: &Location) -> Result<(), Fault> {
        at.field("wait").require(
            !self.wait().is_zero(),
            "nothing would wait",
            "give it a time, or remove `queue`",
        )?;
        at.field("wait")
            .require(self.wait() <= LONGEST_WAIT, "too long", "write 10m or less")?;
        at.field("max").require(
            self.max() <= MOST_WAITING,
            "too many",
            "write 100000 or less",
        )
    }
}

#[derive(Clone, Copy, Debug, Default, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
}

from_word!(Priority);

impl From<Priority> for ragweir_protocol::Priority {
    fn from(written: Priority) -> Self {
        match written {
            Priority::High => Self::High,
            Priority::Normal => Self::Normal,
            Priority::Low => Self::Low,
        }
    }
}

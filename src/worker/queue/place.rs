//! One call's claim on a slot, from its entering a queue until it frees the slot.

use std::rc::Rc;

use ragweir_protocol::{self as protocol, Priority};

use crate::outcome::Refusal;
use crate::policy::OutageMode;
use crate::time::Time;

pub struct Place {
    pub tenant: Rc<str>,
    pub priority: Priority,
    pub weight: f64,
    /// The LLM tokens that it is expected to use.
    pub tokens: u64,
    pub arrived: Time,
    /// `None` if it takes only a slot that nobody waits for.
    pub deadline: Option<Time>,
    pub most_waiting: u32,
    pub outage: OutageMode,
}

/// What comes of a place.
#[derive(Clone, Copy)]
pub enum Ruling {
    Granted { has_waited: bool, in_outage: bool },
    Refused(Refusal),
}

impl Place {
    /// `tokens` are to be charged to its tenant's turn.
    pub fn to_message(&self, id: u64, tokens: f64) -> protocol::Place {
        protocol::Place {
            id,
            tenant: self.tenant.to_string(),
            priority: self.priority.into(),
            cost: tokens / self.weight,
            ..protocol::Place::default()
        }
    }

    pub fn refusal(&self) -> Refusal {
        match self.deadline {
            Some(_) => Refusal::QueueFull,
            None => Refusal::QueueTimeout,
        }
    }
}

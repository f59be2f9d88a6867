//! The bounds that all of a worker's requests share. Each is what one tenant may have when it is alone.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use ragweir_protocol::Digest;

use crate::collections::{Cache, Seed};
use crate::memory::Memory;
use crate::policy::Route;
use crate::pool::{Loan, Pool};
use crate::time::Time;

const MOST_REFRESHES: usize = 16;
const COMPARISON_PAUSE: Duration = Duration::from_secs(1);
const MOST_COMPARING_TENANTS: usize = 32_768;
const MOST_WAITERS: usize = 10_000;

pub struct Capacity {
    pub memory: Memory,
    /// For the requests that join another's flight.
    pub waiters: Pool,
    refreshes: Pool,
    /// Keys whose refresh has failed in this round, and is not tried again before the next.
    failed_refreshes: BTreeSet<Digest>,
    /// When each tenant that is out of LLM tokens may next have a question embedded.
    next_comparisons: Cache<Rc<str>, Time>,
    /// By route.
    open_calls: Vec<u32>,
}

impl Capacity {
    pub fn new(routes: usize, memory: Memory, seed: Seed) -> Self {
        Self {
            memory,
            refreshes: Pool::new(MOST_REFRESHES),
            failed_refreshes: BTreeSet::new(),
            waiters: Pool::new(MOST_WAITERS),
            next_comparisons: seed.cache(MOST_COMPARING_TENANTS),
            open_calls: vec![0; routes],
        }
    }

    pub fn room_to_refresh(&self, key: &Digest, tenant: &Rc<str>) -> Option<Loan> {
        (!self.failed_refreshes.contains(key)).then(|| self.refreshes.lend(tenant, 1))?
    }

    pub fn refresh_failed(&mut self, key: Digest) {
        self.failed_refreshes.insert(key);
    }

    /// A comparison costs an embedding and no LLM tokens, so a tenant that cannot pay for the backend
    /// call after it gets only a few.
    pub fn spare_comparison(&mut self, tenant: &Rc<str>, now: Time) -> bool {
        let is_due = (self.next_comparisons.get(tenant)).is_none_or(|next| now >= *next);
        if is_due {
            (self.next_comparisons).insert(tenant.clone(), now + COMPARISON_PAUSE);
        }
        is_due
    }

    pub fn begin_round(&mut self) {
        self.failed_refreshes.clear();
    }

    pub fn open_calls(&self, route: &Route) -> u32 {
        self.open_calls.get(route.index).copied().unwrap_or(0)
    }

    pub fn call_opened(&mut self, route: &Route) {
        if let Some(open) = self.open_calls.get_mut(route.index) {
            *open += 1;
        }
    }

    pub fn call_closed(&mut self, route: &Route) {
        if let Some(open) = self.open_calls.get_mut(route.index) {
            *open = open.saturating_sub(1);
        }
    }
}

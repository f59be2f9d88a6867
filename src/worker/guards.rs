//! What a worker knows of tenants' limits, for all of its requests together. Only a request and the
//! admission of its call reach this.

use std::collections::BTreeSet;
use std::rc::Rc;

use ragweir_protocol::{Amount, Command, Ownership};

use super::accounts::TenantSettings;
use super::budgets::{Balances, Claim};
use super::event::{Addressee, CallId};
use super::limits::{Charges, Closing, Limits};
use super::queue::Queues;
use super::services::Services;
use crate::collections::Seed;
use crate::policy::Unit;
use crate::time::Time;

/// All that a request, a call and its permit work with.
pub struct Facilities<'a> {
    pub guards: &'a mut Guards,
    pub services: &'a mut Services,
}

pub struct Guards {
    pub settings: TenantSettings,
    pub limits: Limits,
    pub balances: Balances,
    pub queues: Queues,
    /// The calls whose admission goes on at a set time.
    paused: BTreeSet<(Time, CallId)>,
    /// Tenants that were last seen with as many lasting objects as they may have.
    full: BTreeSet<Rc<str>>,
}

impl Guards {
    pub fn new(balances: Balances, random: fastrand::Rng, seed: Seed) -> Self {
        Self {
            settings: TenantSettings::new(seed),
            limits: Limits::new(seed),
            balances,
            queues: Queues::new(random, seed),
            paused: BTreeSet::new(),
            full: BTreeSet::new(),
        }
    }

    /// Asks for new settings in good time. Says whether a request may go by those at hand.
    pub fn refresh_settings(&mut self, services: &mut Services) -> bool {
        if services.link.is_down() {
            return true;
        }
        if let Some(since) = self.settings.take_due(services.now) {
            services.ask_for_worker(Command::Settings(since), Addressee::Settings);
        }
        self.settings.are_current(services.now)
    }

    pub fn close_charges(
        &mut self,
        charges: &mut Charges,
        closing: Closing,
        services: &mut Services,
    ) {
        if let Some(corrections) = self.limits.close(charges, closing, services.now) {
            services.link.tell(Command::Correct(corrections));
        }
    }

    /// Ends a claim with what was used, in this gateway's balances and in the next settlement.
    pub fn charge_budget(
        &mut self,
        claim: &Claim,
        used: Amount,
        owner: &Rc<str>,
        began: Time,
        services: &mut Services,
    ) {
        self.balances.close(claim, used, services.now);
        if !services
            .accounts
            .use_budget(owner, &claim.budget, used, began)
        {
            services
                .report
                .uncharged(&claim.budget.limit.name, services.now);
        }
    }

    /// Charges a request that has made no call to its budgets of `requests`.
    pub fn count_request(&mut self, charges: &Charges, tenant: &Rc<str>, services: &mut Services) {
        let (budgets, one) = (charges.budgets().iter(), Amount::of_count(1));
        for budget in budgets.filter(|budget| budget.limit.unit == Unit::Requests) {
            let owner = services.accounts.owner(budget.limit.all_tenants, tenant);
            let claim = Claim::of_request(budget);
            self.charge_budget(&claim, one, &owner, services.now, services);
        }
    }

    pub fn pause(&mut self, call: CallId, until: Time) {
        self.paused.insert((until, call));
    }

    /// A call whose pause is over.
    pub fn next_unpaused(&mut self, now: Time) -> Option<CallId> {
        self.paused.first().filter(|(until, _)| *until <= now)?;
        self.paused.pop_first().map(|(_, call)| call)
    }

    pub fn may_be_full(&self, tenant: &str) -> bool {
        self.full.contains(tenant)
    }

    pub fn note_room(&mut self, tenant: &Rc<str>, ownership: &Ownership) {
        match ownership.is_full {
            true => self.full.insert(tenant.clone()),
            false => self.full.remove(tenant),
        };
    }
}

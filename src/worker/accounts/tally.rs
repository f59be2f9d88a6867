//! What a worker has counted for one owner since its last settlement.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use ragweir_protocol::{
    Amount, BudgetUse, Consumption, Counts, HoldCosts, Note, OTHERS, ObjectChange, Period,
    Settlement, UsageRow, UserUsage,
};

use crate::policy::{Mode, Policy, Price, Prices};
use crate::telemetry::RequestRecord;
use crate::time::Time;
use crate::worker::limits::BucketRef;
use crate::worker::link::FleetClock;

/// Clients choose models' names, and each row is searched on every hit.
const MOST_ROWS: usize = 64;
/// Between two settlements, over all rows.
const MOST_USERS: usize = 1024;
const MOST_NOTES: usize = 64;
const MOST_USES: usize = 4096;
const MOST_OBJECTS: usize = 16_384;
/// Every zone's midnight falls on a quarter of an hour.
const QUARTER_MS: u64 = 15 * 60 * 1000;

/// In ms since 1970.
#[derive(Clone, Copy)]
pub struct Moment(u64);

impl Moment {
    pub fn at(time: Time, clock: FleetClock) -> Self {
        Self(clock.ms_at(time))
    }

    /// Whatever is counted within one quarter of an hour belongs to one day.
    fn quarter(self) -> u64 {
        self.0 / QUARTER_MS
    }
}

/// One request, or one backend call.
#[derive(Default)]
pub struct UsageEntry<'a> {
    /// The one that its request named.
    pub plan: Option<&'a Rc<str>>,
    pub user: Option<&'a Rc<str>>,
    pub model: &'a str,
    pub asked_model: &'a str,
    pub requests: u64,
    pub hits: u64,
    pub refused: u64,
    /// By a call.
    pub used: Option<&'a Counts>,
    pub is_estimate: bool,
    /// By a hit.
    pub saved: Option<&'a Consumption>,
}

impl<'a> UsageEntry<'a> {
    pub fn of_model(consumption: &'a Consumption) -> Self {
        Self {
            model: &consumption.model,
            asked_model: &consumption.asked_model,
            ..Self::default()
        }
    }

    /// Without `prices`, nothing has a price.
    pub fn add_to(&self, record: &mut RequestRecord, prices: Option<&Prices>) {
        self.add_counts_to(&mut record.counts);
        record.is_estimate |= self.is_estimate || record.counts.estimated_spend > Amount::ZERO;
        if record.model.is_none() && !self.model.is_empty() {
            record.model = Some(self.model.into());
        }
        for line in self.saved.iter().flat_map(|saved| saved.lines()) {
            let price = prices.and_then(|prices| prices.of(&line.model, &line.asked_model));
            record.counts.saved +=
                Amount::of_trillionths(price.map_or(0, |price| price.of(line).total));
        }
    }

    /// All but what it has saved.
    fn add_counts_to(&self, counts: &mut Counts) {
        counts.requests += self.requests;
        counts.hits += self.hits;
        counts.refused += self.refused;
        self.used.inspect(|&&used| *counts += used);
    }
}

#[derive(Default)]
pub struct Tally {
    rows: Vec<Row>,
    users: usize,
    uses: BTreeMap<(Bytes, u64), Use>,
    notes: Vec<Noted>,
    released: Vec<u64>,
    renewed: BTreeMap<u64, Vec<Use>>,
    objects: Vec<ObjectChange>,
    plan: Option<Rc<str>>,
}

struct Row {
    began: Moment,
    route: usize,
    model: Box<str>,
    asked_model: Box<str>,
    /// Its models', once a hit has needed that.
    price: Option<Option<Rc<Price>>>,
    counts: Counts,
    /// In trillionths.
    saved: u128,
    users: BTreeMap<Rc<str>, Counts>,
}

impl Row {
    /// In trillionths.
    fn price_of(&mut self, consumption: &Consumption, prices: &Prices) -> u128 {
        let of_line = |line: &Consumption| {
            let look_up = || prices.of(&line.model, &line.asked_model).cloned();
            let price = match *self.model == *line.model && *self.asked_model == *line.asked_model {
                true => self.price.get_or_insert_with(look_up).clone(),
                false => look_up(),
            };
            price.map_or(0, |price| price.of(line).total)
        };
        consumption
            .lines()
            .iter()
            .map(of_line)
            .fold(0, u128::saturating_add)
    }
}

/// An amount that is spent or held of one budget.
pub struct Use {
    began: Moment,
    budget: Bytes,
    period: Period,
    /// The budget's, if the fleet is to hear when it is nearly spent.
    size: Option<Amount>,
    warn_at: Option<Amount>,
    has_refused: bool,
    amount: Amount,
}

impl Use {
    pub fn new(budget: &BucketRef, amount: Amount, began: Moment) -> Self {
        Self {
            began,
            budget: Bytes::copy_from_slice(budget.id()),
            period: budget.period(),
            // A tenant could make up values of a `per` until every other's budget was forgotten.
            size: budget.limit.per.is_none().then_some(budget.quota.budget),
            warn_at: budget
                .limit
                .warn_at
                .map(|portion| portion.of_amount(budget.quota.budget)),
            has_refused: false,
            amount,
        }
    }

    /// Says that the budget has refused a call until its period ends.
    pub fn of_refusal(budget: &BucketRef, at: Moment) -> Self {
        Self {
            has_refused: true,
            ..Self::new(budget, Amount::ZERO, at)
        }
    }

    fn to_message(&self) -> BudgetUse {
        BudgetUse {
            budget: self.budget.clone(),
            period: self.period.into(),
            at_ms: self.began.0,
            amount: self.amount,
            size: self.size,
            warn_at: self.warn_at,
            has_refused: self.has_refused,
        }
    }
}

struct Noted {
    last: Moment,
    route: usize,
    reason: &'static str,
    cause: Box<str>,
    count: u64,
}

impl Tally {
    pub fn is_empty(&self) -> bool {
        let has_holds = !(self.released.is_empty() && self.renewed.is_empty());
        self.rows.is_empty()
            && self.uses.is_empty()
            && self.notes.is_empty()
            && self.objects.is_empty()
            && !has_holds
    }

    pub fn counts(&self) -> impl Iterator<Item = Counts> {
        self.rows.iter().map(|row| row.counts)
    }

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    /// Without `prices`, nothing has a price.
    pub fn count(
        &mut self,
        at: Moment,
        route: usize,
        entry: &UsageEntry<'_>,
        prices: Option<&Prices>,
    ) {
        self.plan = entry.plan.cloned().or(self.plan.take());
        let names = (entry.model, entry.asked_model);
        let has_room = self.users < MOST_USERS;
        let Some(row) = self.row(at, route, names) else {
            return;
        };
        let saved = entry
            .saved
            .zip(prices)
            .map_or(0, |(saved, prices)| row.price_of(saved, prices));
        entry.add_counts_to(&mut row.counts);
        row.saved = row.saved.saturating_add(saved);
        if let Some(user) = entry.user {
            let is_known = row.users.contains_key(user);
            let user = if is_known || has_room {
                user.clone()
            } else {
                OTHERS.into()
            };
            let counts = row.users.entry(user).or_default();
            entry.add_counts_to(counts);
            counts.saved += Amount::of_trillionths(saved);
            self.users += usize::from(!is_known);
        }
    }

    fn row(&mut self, at: Moment, route: usize, names: (&str, &str)) -> Option<&mut Row> {
        let find = |rows: &[Row], names| {
            let is_it = |row: &Row| {
                row.route == route
                    && row.began.quarter() == at.quarter()
                    && (&*row.model, &*row.asked_model) == names
            };
            rows.iter().rposition(is_it)
        };
        let mut place = find(&self.rows, names);
        let is_full = place.is_none() && self.rows.len() >= MOST_ROWS;
        let names = if is_full { (OTHERS, "") } else { names };
        if is_full {
            // In an outage of days, the route's last row takes the rest.
            let is_last_resort = self.rows.len() >= 8 * MOST_ROWS;
            let of_route = || {
                self.rows
                    .iter()
                    .rposition(|row| is_last_resort && row.route == route)
            };
            place = find(&self.rows, names).or_else(of_route);
        }
        let place = place.unwrap_or_else(|| {
            let (model, asked_model) = (names.0.into(), names.1.into());
            self.rows.push(Row {
                began: at,
                route,
                model,
                asked_model,
                price: None,
                counts: Counts::default(),
                saved: 0,
                users: BTreeMap::new(),
            });
            self.rows.len() - 1
        });
        self.rows.get_mut(place)
    }

    /// The fleet's totals have no models.
    pub fn add_totals(&mut self, tenant: &Self) {
        for of_tenant in &tenant.rows {
            if let Some(row) = self.row(of_tenant.began, of_tenant.route, ("", "")) {
                row.counts += of_tenant.counts;
                row.saved = row.saved.saturating_add(of_tenant.saved);
            }
        }
    }

    /// Says whether there was room, which only an outage and very many values of a `per` can use up.
    pub fn use_budget(&mut self, used: Use) -> bool {
        let (key, has_room) = (
            (used.budget.clone(), used.began.quarter()),
            self.uses.len() < MOST_USES,
        );
        match self.uses.get_mut(&key) {
            Some(earlier) => {
                let has_refused =
                    used.has_refused || (earlier.has_refused && earlier.size == used.size);
                *earlier = Use {
                    began: earlier.began,
                    amount: earlier.amount + used.amount,
                    has_refused,
                    ..used
                };
            }
            None if has_room => _ = self.uses.insert(key, used),
            None => return false,
        }
        true
    }

    pub fn release(&mut self, hold: u64) {
        self.renewed.remove(&hold);
        // Past the bound a hold lapses by itself.
        if self.released.len() < MOST_USES {
            self.released.push(hold);
        }
    }

    /// There is one at most for each open call.
    pub fn renew(&mut self, hold: u64, costs: Vec<Use>) {
        self.renewed.insert(hold, costs);
    }

    /// Says whether there was room, which only an outage can use up.
    pub fn record(&mut self, changes: Vec<ObjectChange>) -> bool {
        let has_room = self.objects.len() < MOST_OBJECTS;
        self.objects
            .extend(changes.into_iter().filter(|_| has_room));
        has_room
    }

    pub fn note(
        &mut self,
        at: Moment,
        route: usize,
        reason: &'static str,
        cause: &str,
        count: u64,
    ) {
        let is_it = |noted: &&mut Noted| {
            (noted.route, noted.reason, &*noted.cause) == (route, reason, cause)
        };
        if let Some(noted) = self.notes.iter_mut().find(is_it) {
            (noted.last, noted.count) = (at, noted.count + count);
        } else if self.notes.len() < MOST_NOTES {
            self.notes.push(Noted {
                last: at,
                route,
                reason,
                cause: cause.into(),
                count,
            });
        }
    }

    pub fn to_message(&self, policy: &Policy) -> Settlement {
        let name = |route: usize| {
            policy
                .routes
                .get(route)
                .map(|route| route.name.to_string())
                .unwrap_or_default()
        };
        let row = |row: &Row| UsageRow {
            at_ms: row.began.0,
            route: name(row.route),
            model: row.model.to_string(),
            counts: Counts {
                saved: Amount::of_trillionths(row.saved),
                ..row.counts
            },
            users: row
                .users
                .iter()
                .map(|(user, &counts)| UserUsage {
                    user: user.to_string(),
                    counts,
                })
                .collect(),
        };
        let costs = |costs: &Vec<Use>| HoldCosts {
            costs: costs.iter().map(Use::to_message).collect(),
        };
        let note = |noted: &Noted| Note {
            at_ms: noted.last.0,
            route: name(noted.route),
            reason: noted.reason.to_owned(),
            cause: noted.cause.to_string(),
            count: noted.count,
        };
        let is_shadows = |row: &&Row| {
            policy
                .routes
                .get(row.route)
                .is_some_and(|route| route.mode == Mode::Shadow)
        };
        Settlement {
            shadow_rows: self.rows.iter().filter(is_shadows).map(row).collect(),
            released: self.released.clone(),
            renewed: self.renewed.keys().copied().collect(),
            renewed_costs: self.renewed.values().map(costs).collect(),
            objects: self.objects.clone(),
            uses: self.uses.values().map(Use::to_message).collect(),
            rows: self
                .rows
                .iter()
                .filter(|row| !is_shadows(row))
                .map(row)
                .collect(),
            notes: self.notes.iter().map(note).collect(),
            plan: self.plan.as_deref().unwrap_or_default().to_owned(),
            ..Settlement::default()
        }
    }
}

//! What a worker has counted for one owner since its last settlement.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use ragweir_protocol::{
    Amount, BudgetUse, Counts, Note, OTHER_MODELS, ObjectChange, Period, Settlement, TokenSplit,
    UsageRow,
};

use crate::policy::{Policy, Price, Prices};
use crate::time::Time;
use crate::worker::link::FleetClock;

/// Clients choose models' names, and each row is searched on every hit.
const MOST_ROWS: usize = 64;
const MOST_NOTES: usize = 64;
const MOST_USES: usize = 4096;
const MOST_OBJECTS: usize = 16_384;
/// Every zone's midnight falls on a quarter of an hour.
const QUARTER_MS: u64 = 15 * 60 * 1000;

/// Whatever is counted within one quarter of an hour belongs to one day.
#[derive(Clone, Copy)]
pub struct Moment {
    time: Time,
    quarter: u64,
}

impl Moment {
    pub fn at(time: Time, clock: Option<FleetClock>) -> Self {
        Self {
            time,
            quarter: clock.map_or(0, |clock| clock.ms_at(time) / QUARTER_MS),
        }
    }

    fn ms(self, clock: FleetClock) -> u64 {
        match self.quarter {
            0 => clock.ms_at(self.time),
            // The clock may have been corrected since.
            quarter => clock
                .ms_at(self.time)
                .clamp(quarter * QUARTER_MS, (quarter + 1) * QUARTER_MS - 1),
        }
    }
}

/// One request, or one backend call.
#[derive(Default)]
pub struct Counted<'a> {
    pub route: usize,
    pub model: &'a str,
    pub asked_model: &'a str,
    pub requests: u64,
    pub hits: u64,
    pub refused: u64,
    pub used: Option<(&'a TokenSplit, Amount)>,
    pub saved: Option<&'a TokenSplit>,
}

#[derive(Default)]
pub struct Tally {
    rows: Vec<Row>,
    uses: BTreeMap<(Bytes, u64), Use>,
    notes: Vec<Noted>,
    released: Vec<u64>,
    renewed: Vec<u64>,
    objects: Vec<ObjectChange>,
    plan: Option<Rc<str>>,
}

struct Row {
    began: Moment,
    route: usize,
    model: Box<str>,
    asked_model: Box<str>,
    price: Price,
    counts: Counts,
    /// In trillionths.
    saved: u128,
}

struct Use {
    began: Moment,
    period: Period,
    amount: Amount,
    /// The part for which Redis holds nothing.
    unheld: Amount,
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

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    pub fn count(&mut self, at: Moment, counted: &Counted<'_>, prices: &Prices) {
        let names = (counted.model, counted.asked_model);
        let price = || prices.of(names.0, names.1).unwrap_or_default();
        let Some(row) = self.row(at, counted.route, names, price) else {
            return;
        };
        row.counts.requests += counted.requests;
        row.counts.hits += counted.hits;
        row.counts.refused += counted.refused;
        if let Some(tokens) = counted.saved {
            let price = if *row.model == *names.0 {
                row.price
            } else {
                price()
            };
            row.saved = row.saved.saturating_add(price.trillionths(tokens));
        }
        if let Some((tokens, spend)) = counted.used {
            let (input_tokens, output_tokens) = (tokens.all_input(), tokens.all_output());
            row.counts += Counts {
                input_tokens,
                output_tokens,
                spend,
                ..Counts::default()
            };
        }
    }

    fn row(
        &mut self,
        at: Moment,
        route: usize,
        names: (&str, &str),
        price: impl Fn() -> Price,
    ) -> Option<&mut Row> {
        let find = |rows: &[Row], names| {
            let is_it = |row: &Row| {
                row.route == route
                    && row.began.quarter == at.quarter
                    && (&*row.model, &*row.asked_model) == names
            };
            rows.iter().rposition(is_it)
        };
        let mut place = find(&self.rows, names);
        let is_full = place.is_none() && self.rows.len() >= MOST_ROWS;
        let names = if is_full { (OTHER_MODELS, "") } else { names };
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
                price: price(),
                counts: Counts::default(),
                saved: 0,
            });
            self.rows.len() - 1
        });
        self.rows.get_mut(place)
    }

    /// The fleet's totals have no models.
    pub fn add_totals(&mut self, tenant: &Self) {
        for of_tenant in &tenant.rows {
            if let Some(row) = self.row(of_tenant.began, of_tenant.route, ("", ""), Price::default)
            {
                row.counts += of_tenant.counts;
                row.saved = row.saved.saturating_add(of_tenant.saved);
            }
        }
    }

    /// Says whether there was room, which only an outage and very many values of a `per` can use up.
    pub fn use_budget(
        &mut self,
        at: Moment,
        budget: &[u8],
        period: Period,
        amount: Amount,
        is_held: bool,
    ) -> bool {
        let key = (Bytes::copy_from_slice(budget), at.quarter);
        if self.uses.len() >= MOST_USES && !self.uses.contains_key(&key) {
            return false;
        }
        let new = Use {
            began: at,
            period,
            amount: Amount::ZERO,
            unheld: Amount::ZERO,
        };
        let used = self.uses.entry(key).or_insert(new);
        used.amount += amount;
        if !is_held {
            used.unheld += amount;
        }
        true
    }

    /// What Redis knows nothing of yet.
    pub fn unheld_use(&self, at: Moment, budget: &[u8]) -> Amount {
        let used = self.uses.get(&(Bytes::copy_from_slice(budget), at.quarter));
        used.map_or(Amount::ZERO, |used| used.unheld)
    }

    pub fn release(&mut self, hold: u64) {
        // Past the bound a hold lapses by itself.
        if self.released.len() < MOST_USES {
            self.released.push(hold);
        }
    }

    pub fn renew(&mut self, hold: u64) {
        if self.renewed.len() < MOST_USES {
            self.renewed.push(hold);
        }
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

    pub fn note_plan(&mut self, plan: &Rc<str>) {
        self.plan = Some(plan.clone());
    }

    pub fn spell(&self, policy: &Policy, clock: FleetClock) -> Settlement {
        let name = |route: usize| {
            policy
                .routes
                .get(route)
                .map(|route| route.name.to_string())
                .unwrap_or_default()
        };
        let row = |row: &Row| UsageRow {
            at_ms: row.began.ms(clock),
            route: name(row.route),
            model: row.model.to_string(),
            counts: Counts {
                saved: Amount::of_trillionths(row.saved),
                ..row.counts
            },
        };
        let used = |((budget, _), used): (&(Bytes, u64), &Use)| BudgetUse {
            budget: budget.clone(),
            period: used.period.into(),
            at_ms: used.began.ms(clock),
            amount: used.amount,
        };
        let note = |noted: &Noted| Note {
            at_ms: noted.last.ms(clock),
            route: name(noted.route),
            reason: noted.reason.to_owned(),
            cause: noted.cause.to_string(),
            count: noted.count,
        };
        Settlement {
            released: self.released.clone(),
            renewed: self.renewed.clone(),
            objects: self.objects.clone(),
            uses: self.uses.iter().map(used).collect(),
            rows: self.rows.iter().map(row).collect(),
            notes: self.notes.iter().map(note).collect(),
            plan: self.plan.as_deref().unwrap_or_default().to_owned(),
            ..Settlement::default()
        }
    }
}

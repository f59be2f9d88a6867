//! Every tenant of the month with its totals, so that an operator can search and sort them.
//!
//! Keeping such a list in Redis would cost every settlement a round trip. So it is read when somebody asks, and
//! reused for long enough that reading it takes a tenth of the time at most.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use ragweir::internal::{Limit, Settings, Terms};
use ragweir_bridge_core::{Unavailable, within};
use ragweir_protocol::{Amount, Counts, EVERY_TENANT};
use tokio::time::{Instant, timeout};

use super::announced::Announced;
use super::calendar::Month;
use super::rows::Summary;
use super::service::Bookkeeper;

/// Few enough that gateways' commands do not queue for long behind them.
const TENANTS_AT_ONCE: usize = 32;
const REUSED_FOR_READINGS: u32 = 9;
/// After that, whoever asks gets the last list.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_READING: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Listed {
    pub tenant: String,
    pub month: Counts,
    /// Of its own budgets, the share that is spent of the fullest.
    pub budget_used: Option<f64>,
}

#[derive(Default)]
pub struct Roster {
    /// With until when it is reused.
    latest: Mutex<Option<(Arc<[Listed]>, Instant)>>,
    reading: Arc<tokio::sync::Mutex<()>>,
}

impl Bookkeeper {
    /// `None` while it is first read, and while Redis is away.
    pub(super) async fn roster(self: &Arc<Self>) -> Option<Arc<[Listed]>> {
        let is_due =
            (self.roster.latest.lock().as_ref()).is_none_or(|(_, until)| Instant::now() >= *until);
        if is_due && let Ok(turn) = self.roster.reading.clone().try_lock_owned() {
            let (accounts, began) = (self.clone(), Instant::now());
            tokio::spawn(async move {
                let all = within(LONGEST_READING, accounts.list("", usize::MAX)).await;
                let until = Instant::now() + began.elapsed() * REUSED_FOR_READINGS;
                *accounts.roster.latest.lock() = all.ok().map(|all| (all.into(), until));
                drop(turn);
            });
        }
        _ = timeout(PATIENCE, self.roster.reading.lock()).await;
        Some(self.roster.latest.lock().as_ref()?.0.clone())
    }

    /// At least so many of this month's tenants, if there are, in the order of their names.
    pub(super) async fn list(
        &self,
        after: &str,
        wanted: usize,
    ) -> Result<Vec<Listed>, Unavailable> {
        let (books, now_ms) = (self.books(), self.now_ms().await?);
        let announced = Announced::read(books.store).await?;
        let month = Month::of(announced.calendar().date(now_ms));
        let name = |limit: &Limit| (limit.each.unwrap_or_default(), Limit::plain_id(&limit.name));
        let budgets = Vec::from_iter(own_budgets(&announced.terms().unwrap_or_default()).map(name));
        let (mut read, mut last) = (Vec::new(), after.to_owned());
        while read.len() < wanted {
            let mut names = books.owners(month, &last, TENANTS_AT_ONCE).await?;
            let Some(furthest) = names.last() else {
                break;
            };
            last.clone_from(furthest);
            names.retain(|name| name != EVERY_TENANT);
            let summaries = try_join_all(
                names
                    .iter()
                    .map(|name| books.summary(name, month, &budgets, now_ms)),
            )
            .await?;
            read.extend(names.into_iter().zip(summaries));
        }
        let terms = announced.terms().unwrap_or_default();
        let listed = |(tenant, summary): (String, Summary)| {
            let settings = Settings::read(&self.settings.of(&tenant), &terms.limits);
            let share = |(limit, spent): (&Limit, &Amount)| {
                let size = settings
                    .quota(limit, &tenant, summary.plan.as_deref())?
                    .budget
                    .in_trillionths();
                (size > 0).then(|| spent.in_trillionths() as f64 / size as f64)
            };
            let budget_used = own_budgets(&terms)
                .zip(&summary.spent)
                .filter_map(share)
                .reduce(f64::max);
            Listed {
                tenant,
                month: summary.month,
                budget_used,
            }
        };
        Ok(read.into_iter().map(listed).collect())
    }
}

/// Those of which a tenant has one each.
fn own_budgets(terms: &Terms) -> impl Iterator<Item = &Limit> {
    let limits = terms.limits.iter().map(|limit| &**limit);
    limits.filter(|limit| limit.each.is_some() && limit.per.is_none() && !limit.all_tenants)
}

//! Reads the usage that the books have recorded.

use std::collections::BTreeMap;

use ragweir_bridge_core::Unavailable;
use ragweir_protocol::{Amount, Counts, EVERY_TENANT, Period};

use super::books::{Books, Numbers, SHADOW, amount_in, counts};
use super::calendar::Month;
use super::keys::OwnerKeys;
use super::scripts::{ROWS, RunsScripts, SUMMARY};

/// One row of one tenant's month.
#[derive(Debug, PartialEq)]
pub struct Row {
    pub day: i8,
    pub route: String,
    pub model: String,
    /// Only in rows by user. It is empty for the requests that named none.
    pub user: Option<String>,
    pub counts: Counts,
}

/// One tenant at a glance.
pub struct Summary {
    /// That of its latest request.
    pub plan: Option<String>,
    pub month: Counts,
    /// Of each budget that was asked about.
    pub spent: Vec<Amount>,
}

impl<R: RunsScripts> Books<'_, R> {
    /// In the order of their days, routes and models.
    pub async fn rows(&self, owner: &str, month: Month) -> Result<Vec<Row>, Unavailable> {
        self.scan(OwnerKeys::of(owner).usage(month), "").await
    }

    /// What routes in shadow mode would have done, for all tenants together.
    pub async fn shadow_rows(&self, month: Month) -> Result<Vec<Row>, Unavailable> {
        self.scan(OwnerKeys::of(EVERY_TENANT).usage(month), SHADOW)
            .await
    }

    /// Splits each of [`Self::rows`] among its users. What no user has is worked out, and so costs no room.
    pub async fn rows_by_user(&self, tenant: &str, month: Month) -> Result<Vec<Row>, Unavailable> {
        // The parts first, so that none is newer than its whole.
        let mut rows = self.scan(OwnerKeys::of(tenant).users(month), "").await?;
        let wholes = self.rows(tenant, month).await?.into_iter();
        let mut left =
            BTreeMap::from_iter(wholes.map(|row| ((row.day, row.route, row.model), row.counts)));
        for row in &mut rows {
            let (user, model) = row.model.split_once('\n').unwrap_or_default();
            (row.user, row.model) = (Some(user.to_owned()), model.to_owned());
            left.entry((row.day, row.route.clone(), row.model.clone()))
                .and_modify(|whole| *whole -= row.counts);
        }
        left.retain(|_, counts| *counts != Counts::default());
        rows.extend(left.into_iter().map(|((day, route, model), counts)| Row {
            day,
            route,
            model,
            user: Some(String::new()),
            counts,
        }));
        rows.sort_by(|a, b| {
            (a.day, &a.route, &a.model, &a.user).cmp(&(b.day, &b.route, &b.model, &b.user))
        });
        Ok(rows)
    }

    async fn scan(&self, key: String, prefix: &str) -> Result<Vec<Row>, Unavailable> {
        let (keys, mut cursor, mut rows) = ([key], 0, BTreeMap::new());
        loop {
            let page = self
                .store
                .run(&ROWS, &keys, |command| _ = command.arg(cursor).arg(prefix));
            let (next, found): (u64, Vec<(String, Numbers)>) = page.await?;
            rows.extend(found);
            if next == 0 {
                break;
            }
            cursor = next;
        }
        let row = |(field, numbers): (String, _)| {
            let mut parts = field.splitn(3, ' ');
            Some(Row {
                day: parts.next()?.parse().ok()?,
                route: parts.next()?.to_owned(),
                model: parts.next()?.to_owned(),
                user: None,
                counts: counts(numbers),
            })
        };
        Ok(rows.into_iter().filter_map(row).collect())
    }

    pub async fn summary(
        &self,
        tenant: &str,
        month: Month,
        budgets: &[(Period, Vec<u8>)],
        now_ms: u64,
    ) -> Result<Summary, Unavailable> {
        let names = OwnerKeys::of(tenant);
        let [profile, _, _, _, of_day, of_week, of_month, ..] = names.account();
        let keys = [profile, of_day, of_week, of_month, names.usage(month)];
        let summary = self.store.run(&SUMMARY, &keys, |command| {
            command.arg(now_ms);
            for (period, budget) in budgets {
                command.arg(i32::from(*period)).arg(&budget[..]);
            }
        });
        let (plan, numbers, spent): (_, _, Vec<[u64; 2]>) = summary.await?;
        Ok(Summary {
            plan,
            month: counts(numbers),
            spent: spent.iter().map(|spent| amount_in(spent, 0)).collect(),
        })
    }
}

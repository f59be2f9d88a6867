//! Budgets and usage, in Redis. Each step takes the time, on the purge log's clock.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use ragweir_bridge_core::{RedisStore, Unavailable};
use ragweir_protocol::{
    Amount, Balance, BudgetUse, Counts, EVERY_TENANT, HOLD, NearlySpent, Note, Period, PlaceHold,
    Settlement, millis,
};
use redis::{Cmd, FromRedisValue};

use super::calendar::{Calendar, Month};
use super::keys::{self, OwnerKeys};
use super::nearly_spent;
use super::scripts::{ACCOUNT, INDEX, RunsScripts};

pub struct Books<'a, R = RedisStore> {
    pub store: &'a R,
    /// Beside the current one. With none, no usage is recorded, and only budgets are kept.
    pub usage_months: u8,
}

impl<R> Clone for Books<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Books<'_, R> {}

/// Begins the field of a row that a route in shadow mode has counted.
pub(super) const SHADOW: &str = "shadow ";

/// [`Counts`], as the scripts take them.
pub(super) type Numbers = [u64; 17];

pub struct Settled {
    /// It has not been counted before.
    pub is_new: bool,
    /// For each of its uses: what is now spent of that budget, and when the period ends, or 0 if it has.
    pub spent: Vec<(Amount, u64)>,
}

pub struct Profile {
    /// A request of its has been counted.
    pub is_seen: bool,
    pub plan: Option<String>,
    pub refusals: Vec<Note>,
}

/// The fleet's last 24 hours.
pub struct Overview {
    /// By the minute since 1970.
    pub minutes: Vec<(u64, Counts)>,
    pub reasons: Vec<Note>,
}

impl<R: RunsScripts> Books<'_, R> {
    pub fn records_usage(&self) -> bool {
        self.usage_months > 0
    }

    async fn account<T: FromRedisValue>(
        &self,
        owner: &str,
        months: &[Month],
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, Unavailable> {
        let names = OwnerKeys::of(owner);
        let usage = months
            .iter()
            .flat_map(|&month| [names.usage(month), names.users(month)]);
        let keys = Vec::from_iter(names.account().into_iter().chain(usage));
        self.store.run(&ACCOUNT, &keys, arguments).await
    }

    async fn index<T: FromRedisValue>(
        &self,
        month: Month,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, Unavailable> {
        let keys = [keys::MONTHS, &keys::tenants(month), keys::MONTHS_KEPT];
        self.store.run(&INDEX, &keys, arguments).await
    }

    /// A hold of 0 only looks.
    pub async fn place_hold(
        &self,
        hold: &PlaceHold,
        now_ms: u64,
    ) -> Result<Vec<Balance>, Unavailable> {
        let calendar = Calendar::of(&hold.time_zone);
        let balances = self.account(&hold.owner, &[], |command| {
            command
                .arg(if hold.hold == 0 { "look" } else { "hold" })
                .arg(now_ms);
            command
                .arg(hold.hold)
                .arg(now_ms + millis(HOLD))
                .arg(hold.charges.len());
            for charge in &hold.charges {
                period(command, &calendar, charge.period(), now_ms).arg(&charge.budget[..]);
                amount(amount(command, charge.size), charge.cost).arg(charge.is_guess);
            }
        });
        let balances: Vec<([u64; 4], u64, u64, u64, bool)> = balances.await?;
        let balance = |(amounts, begins, ends, opened_ms, short): ([_; 4], _, u64, _, _)| Balance {
            spent: amount_in(&amounts, 0),
            held: amount_in(&amounts, 2),
            resets_in_ms: ends.saturating_sub(now_ms),
            period_ms: ends.saturating_sub(begins),
            opened_ms,
            short,
        };
        Ok(balances.into_iter().map(balance).collect())
    }

    pub async fn settle(
        &self,
        settlement: &Settlement,
        now_ms: u64,
    ) -> Result<Settled, Unavailable> {
        let Settlement {
            owner,
            released,
            renewed,
            uses,
            ..
        } = settlement;
        let (rows, shadow_rows, notes) = match self.records_usage() {
            true => (
                &settlement.rows[..],
                &settlement.shadow_rows[..],
                &settlement.notes[..],
            ),
            false if released.is_empty() && renewed.is_empty() && uses.is_empty() => {
                return Ok(Settled {
                    is_new: true,
                    spent: Vec::new(),
                });
            }
            false => Default::default(),
        };
        let calendar = Calendar::of(&settlement.time_zone);
        let this_month = Month::of(calendar.date(now_ms));
        let months = BTreeSet::from_iter(
            rows.iter()
                .chain(shadow_rows)
                .map(|row| Month::of(calendar.date(row.at_ms)))
                .chain([this_month]),
        );
        let months = Vec::from_iter(months);
        let list = |&month: &Month| {
            self.index::<()>(month, move |command| {
                _ = command
                    .arg("add")
                    .arg(month.0)
                    .arg(owner)
                    .arg(self.usage_months)
            })
        };
        let settled = self.account(owner, &months, |command| {
            command
                .arg("settle")
                .arg(now_ms)
                .arg(settlement.worker)
                .arg(settlement.sequence);
            command
                .arg(owner == EVERY_TENANT)
                .arg(this_month.0)
                .arg(&settlement.plan)
                .arg(now_ms + millis(HOLD));
            let amounts = |command: &mut Cmd, uses: &[BudgetUse]| {
                command.arg(uses.len());
                for used in uses {
                    // Only the clock may turn a period, and no worker's idea of it.
                    let at_ms = used.at_ms.min(now_ms);
                    period(command.arg(at_ms), &calendar, used.period(), at_ms)
                        .arg(&used.budget[..]);
                    amount(command, used.amount);
                }
            };
            amounts(command, uses);
            command.arg(released.len()).arg(released).arg(renewed.len());
            for (index, hold) in renewed.iter().enumerate() {
                let costs = settlement.renewed_costs.get(index);
                amounts(command.arg(hold), costs.map_or(&[], |hold| &hold.costs));
            }
            for (prefix, rows) in [("", rows), (SHADOW, shadow_rows)] {
                command.arg(rows.len());
                for row in rows {
                    let date = calendar.date(row.at_ms);
                    command
                        .arg(row.at_ms)
                        .arg(months.binary_search(&Month::of(date)).unwrap_or(0));
                    command
                        .arg(format!("{prefix}{:02} {} ", date.day(), row.route))
                        .arg(&row.model);
                    command.arg(&numbers(row.counts)).arg(row.users.len());
                    for part in &row.users {
                        command.arg(&part.user).arg(&numbers(part.counts));
                    }
                }
            }
            command.arg(notes.len());
            for note in notes {
                command
                    .arg(note.at_ms)
                    .arg(&note.route)
                    .arg(&note.reason)
                    .arg(&note.cause)
                    .arg(note.count);
            }
        });
        // Neither waits for the other. If either fails, both are sent again.
        let (settled, listed) = tokio::join!(settled, try_join_all(months.iter().map(list)));
        let (is_new, spent): (bool, Vec<([u64; 2], u64)>) = listed.and(settled)?;
        let spent = Vec::from_iter(
            spent
                .iter()
                .map(|(spent, ends_ms)| (amount_in(spent, 0), *ends_ms)),
        );
        let nearly_spent = uses
            .iter()
            .zip(&spent)
            .filter_map(|(used, &(spent, ends_ms))| {
                let size = used.size.filter(|&size| spent > size - size.tenth())?;
                Some((
                    NearlySpent::digest_of(owner, &used.budget, used.period(), size),
                    ends_ms,
                ))
            });
        nearly_spent::add(self.store, &Vec::from_iter(nearly_spent), now_ms).await?;
        Ok(Settled { is_new, spent })
    }

    pub async fn profile(&self, tenant: &str) -> Result<Profile, Unavailable> {
        let profile = self.account(tenant, &[], |command| _ = command.arg("profile").arg(0));
        let (plan, refusals, is_seen): (_, Vec<_>, _) = profile.await?;
        let note = |(at_ms, route, reason, cause, count)| Note {
            at_ms,
            route,
            reason,
            cause,
            count,
        };
        Ok(Profile {
            is_seen,
            plan,
            refusals: refusals.into_iter().map(note).collect(),
        })
    }

    pub async fn overview(&self, now_ms: u64) -> Result<Overview, Unavailable> {
        let overview = self.account(EVERY_TENANT, &[], |command| {
            _ = command.arg("overview").arg(now_ms)
        });
        let (mut minutes, reasons): (Vec<(u64, Numbers)>, Vec<_>) = overview.await?;
        minutes.sort_unstable();
        let note = |(field, count): (String, _)| {
            let mut parts = field.split(' ').skip(1).map(str::to_owned);
            Some(Note {
                at_ms: 0,
                route: parts.next()?,
                reason: parts.next()?,
                cause: parts.next()?,
                count,
            })
        };
        Ok(Overview {
            minutes: minutes
                .into_iter()
                .map(|(minute, numbers)| (minute, counts(numbers)))
                .collect(),
            reasons: reasons.into_iter().filter_map(note).collect(),
        })
    }

    /// Oldest first.
    pub async fn months(&self) -> Result<Vec<Month>, Unavailable> {
        let months: Vec<i32> = self
            .index(Month(0), |command| _ = command.arg("months"))
            .await?;
        Ok(months.into_iter().map(Month).collect())
    }

    /// The months that no bridge has asked to keep until `now`. So one that is started with fewer
    /// `--usage-months` deletes nothing that the others have recorded.
    pub async fn expired_months(&self, now: Month) -> Result<Vec<Month>, Unavailable> {
        let kept = self.index(Month(0), |command| {
            _ = command.arg("keep").arg(self.usage_months)
        });
        let kept: Vec<(i32, i32)> = kept.await?;
        let expired = kept
            .into_iter()
            .filter(|(month, further)| month + further < now.0);
        Ok(expired.map(|(month, _)| Month(month)).collect())
    }

    /// In the order of their names. `*` is among them.
    pub async fn owners(
        &self,
        month: Month,
        after: &str,
        count: usize,
    ) -> Result<Vec<String>, Unavailable> {
        self.index(month, |command| {
            _ = command.arg("list").arg(format!("({after}")).arg(count)
        })
        .await
    }

    /// Forgets a few owners' usage in that month. Says whether there were any.
    pub async fn forget_some(&self, month: Month) -> Result<bool, Unavailable> {
        let (owners, months) = (self.owners(month, "", 32).await?, [month]);
        let forget = |command: &mut Cmd| _ = command.arg("forget").arg(0).arg(month.0);
        try_join_all(
            owners
                .iter()
                .map(|owner| self.account::<()>(owner, &months, forget)),
        )
        .await?;
        self.index::<()>(month, |command| {
            _ = command.arg("remove").arg(month.0).arg(&owners)
        })
        .await?;
        Ok(!owners.is_empty())
    }
}

fn period<'a>(
    command: &'a mut Cmd,
    calendar: &Calendar,
    period: Period,
    at_ms: u64,
) -> &'a mut Cmd {
    let span = calendar.period(period, at_ms);
    command.arg(i32::from(period)).arg(span.start).arg(span.end)
}

fn amount(command: &mut Cmd, amount: Amount) -> &mut Cmd {
    command.arg(amount.whole).arg(amount.trillionths)
}

pub(super) fn amount_in(numbers: &[u64], at: usize) -> Amount {
    Amount {
        whole: numbers[at],
        trillionths: numbers[at + 1],
    }
}

#[rustfmt::skip]
fn numbers(counts: Counts) -> Numbers {
    let Counts { spend, saved, estimated_spend: estimated, prompt_cache_saved: spared, .. } = counts;
    [
        counts.requests, counts.hits, counts.refused, counts.input_tokens, counts.output_tokens,
        spend.whole, spend.trillionths, saved.whole, saved.trillionths,
        counts.cached_tokens, counts.cache_write_tokens, counts.reasoning_tokens, counts.failed,
        estimated.whole, estimated.trillionths, spared.whole, spared.trillionths,
    ]
}

pub(super) fn counts(numbers: Numbers) -> Counts {
    Counts {
        requests: numbers[0],
        hits: numbers[1],
        refused: numbers[2],
        input_tokens: numbers[3],
        output_tokens: numbers[4],
        spend: amount_in(&numbers, 5),
        saved: amount_in(&numbers, 7),
        cached_tokens: numbers[9],
        cache_write_tokens: numbers[10],
        reasoning_tokens: numbers[11],
        failed: numbers[12],
        estimated_spend: amount_in(&numbers, 13),
        prompt_cache_saved: amount_in(&numbers, 15),
    }
}

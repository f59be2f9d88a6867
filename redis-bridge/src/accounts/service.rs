//! What workers ask of accounts, and what a bridge does for them by itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use futures_util::future::BoxFuture;
use ragweir_bridge_core::{BridgeState, OptionalPart, Performing, RedisStore, Unavailable, within};
use ragweir_protocol::{
    BalanceList, Command, CommandResult, SettingsCursor, SettingsNews, Settlement,
};
use tokio::time::{Instant, sleep, timeout};

use super::announced::{self, Announced};
use super::api;
use super::books::Books;
use super::calendar::{Calendar, Month};
use super::durability::Durability;
use super::nearly_spent::NearlySpentCopy;
use super::objects::{ObjectBounds, ObjectRecords};
use super::options::AccountsOptions;
use super::roster::Roster;
use super::settings::SettingsCopy;
use crate::warnings::Warnings;

const REFRESH_EVERY: Duration = Duration::from_millis(200);
const INSPECT_EVERY: Duration = Duration::from_secs(2);
const TRIM_EVERY: Duration = Duration::from_secs(600);
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
/// A reading of the log's clock stays good while the bridge's own clock runs on.
const CLOCK_AGE: Duration = Duration::from_secs(2);

pub struct Bookkeeper {
    pub(super) state: Arc<BridgeState<RedisStore>>,
    pub(super) settings: SettingsCopy,
    pub(super) roster: Roster,
    warnings: Arc<Warnings>,
    nearly_spent: NearlySpentCopy,
    is_stopping: Arc<AtomicBool>,
    usage_months: u8,
    has_recorded_objects: AtomicBool,
}

impl Bookkeeper {
    pub fn new(
        options: &AccountsOptions,
        is_stopping: Arc<AtomicBool>,
        state: Arc<BridgeState<RedisStore>>,
        warnings: Arc<Warnings>,
    ) -> Self {
        Self {
            state,
            warnings,
            roster: Roster::default(),
            settings: SettingsCopy::default(),
            nearly_spent: NearlySpentCopy::default(),
            is_stopping,
            usage_months: options.usage_months,
            has_recorded_objects: AtomicBool::new(false),
        }
    }

    pub(super) fn books(&self) -> Books<'_> {
        Books {
            store: &self.state.store,
            usage_months: self.usage_months,
        }
    }

    pub(super) fn objects(&self) -> ObjectRecords<'_> {
        ObjectRecords {
            store: &self.state.store,
            bounds: ObjectBounds::default(),
        }
    }

    pub(super) async fn now_ms(&self) -> Result<u64, Unavailable> {
        Ok(self.state.read_log_within(CLOCK_AGE).await?.now_ms())
    }

    /// Books what a worker has used, and records the objects that its calls have made.
    async fn settle(&self, settlement: &Settlement) -> Result<CommandResult, Unavailable> {
        let (books, objects, now_ms) = (self.books(), self.objects(), self.now_ms().await?);
        let book = async {
            let settled = books.settle(settlement, now_ms).await?;
            self.warnings
                .raise(settlement, &settled.spent, now_ms)
                .await
        };
        if settlement.objects.is_empty() {
            book.await?;
            return Ok(CommandResult::Done(()));
        }
        self.has_recorded_objects.store(true, Ordering::Relaxed);
        // If either fails, both are sent again, and neither counts twice.
        let (settled, recorded) = tokio::join!(
            book,
            objects.record(&settlement.owner, &settlement.objects, now_ms)
        );
        settled.and(recorded).map(CommandResult::Ownership)
    }

    /// From this bridge's copies, and so also while Redis is away.
    async fn news(&self, since: SettingsCursor) -> Result<SettingsNews, Unavailable> {
        if !self.settings.is_read() {
            self.refresh_copies().await?;
        }
        let mut news = self.settings.news(since).ok_or(Unavailable)?;
        (news.nearly_spent, news.cursor.nearly_spent) = self.nearly_spent.since(since.nearly_spent);
        news.is_stopping = self.is_stopping.load(Ordering::Relaxed);
        Ok(news)
    }

    /// The settings come last, since workers are answered once those have been read.
    async fn refresh_copies(&self) -> Result<(), Unavailable> {
        self.nearly_spent
            .refresh(&self.state.store, self.now_ms().await?)
            .await?;
        self.settings.refresh(&self.state).await
    }

    async fn run_background(&self) {
        let refresh = async {
            loop {
                _ = timeout(STEP_TIMEOUT, self.refresh_copies()).await;
                sleep(REFRESH_EVERY).await;
            }
        };
        let inspect = async {
            let mut given = Vec::new();
            loop {
                sleep(INSPECT_EVERY).await;
                _ = timeout(STEP_TIMEOUT, self.warn_of_loss(&mut given)).await;
            }
        };
        let trim = async {
            loop {
                let is_done = matches!(timeout(TRIM_EVERY, self.trim()).await, Ok(Ok(())));
                sleep(if is_done { TRIM_EVERY } else { INSPECT_EVERY }).await;
            }
        };
        tokio::join!(refresh, inspect, trim);
    }

    /// Only whoever counts money, or has budgets or objects, needs to hear of this.
    async fn warn_of_loss(&self, given: &mut Vec<&'static str>) -> Result<(), Unavailable> {
        let warnings = Durability::of(&self.state.store).await?.warnings();
        given.retain(|warning| warnings.contains(warning));
        let has_objects = self.has_recorded_objects.load(Ordering::Relaxed);
        if warnings.len() > given.len()
            && (has_objects || Announced::read(&self.state.store).await?.count_money())
        {
            warnings
                .iter()
                .filter(|new| !given.contains(new))
                .for_each(|warning| tracing::warn!("{warning}"));
            *given = warnings;
        }
        Ok(())
    }

    /// Some zone may still be in the last month, and a week's budget may have begun in it.
    pub(super) async fn oldest_month_in_use(&self) -> Result<Month, Unavailable> {
        let then_ms = self.now_ms().await?.saturating_sub(8 * 86_400_000);
        Ok(Month::of(Calendar::of("UTC").date(then_ms)))
    }

    async fn trim(&self) -> Result<(), Unavailable> {
        let in_use = self.oldest_month_in_use().await?;
        for month in self.books().expired_months(in_use).await? {
            self.forget(month).await?;
        }
        Ok(())
    }

    pub(super) async fn forget(&self, month: Month) -> Result<(), Unavailable> {
        while within(STEP_TIMEOUT, self.books().forget_some(month)).await? {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

impl OptionalPart for Bookkeeper {
    fn perform<'a>(&'a self, command: &'a Command, _: Instant) -> Option<Performing<'a>> {
        Some(match command {
            Command::PlaceHold(hold) => Box::pin(async {
                let balances = self.books().place_hold(hold, self.now_ms().await?).await?;
                Ok(CommandResult::Balances(BalanceList { balances }))
            }),
            Command::Settlement(settlement) => Box::pin(self.settle(settlement)),
            Command::CheckObjects(check) => Box::pin(async {
                let ownership = self.objects().check(check, self.now_ms().await?).await?;
                Ok(CommandResult::Ownership(ownership))
            }),
            Command::Settings(since) => {
                Box::pin(async { self.news(*since).await.map(CommandResult::Settings) })
            }
            Command::Announce(terms) => Box::pin(async {
                let is_known = announced::announce(&self.state.store, terms, self.now_ms().await?);
                is_known.await.map(CommandResult::Announced)
            }),
            _ => return None,
        })
    }

    fn routes(self: Arc<Self>) -> Router {
        api::routes(self)
    }

    fn background(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.run_background())
    }
}

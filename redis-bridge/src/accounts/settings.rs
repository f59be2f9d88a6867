//! Tenants' settings: in Redis, and in this bridge's copy, from which workers are answered.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use ragweir_bridge_core::{BridgeState, RedisStore, Unavailable};
use ragweir_protocol::{Position, SettingsChange, SettingsCursor, SettingsNews};

use super::keys;
use super::scripts::{RunsScripts, SETTINGS};

/// Every worker holds all of them, and gets them in one reply.
pub const MOST_BYTES: usize = 16 << 20;
const PAGE: usize = 1000;
/// The bridge reads the purge log this often anyway.
const LOG_READ_AGE: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct SettingsCopy {
    /// `None` until Redis has been read to the end once.
    history: Mutex<Option<History>>,
    reading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct History {
    position: Position,
    /// Each tenant's last change, by its number.
    changes: BTreeMap<u64, SettingsChange>,
    numbers: HashMap<String, u64>,
}

/// JSON, or empty for none.
pub async fn get(store: &RedisStore, tenant: &str) -> Result<String, Unavailable> {
    store
        .run(&SETTINGS, &keys::SETTINGS, |command| {
            _ = command.arg("get").arg(tenant)
        })
        .await
}

#[derive(strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Swap {
    Done,
    /// Somebody else has changed them meanwhile.
    Outdated,
    /// There is no room for these.
    Full,
}

/// Replaces the settings, if they are still the `earlier` ones.
pub async fn swap(
    store: &RedisStore,
    tenant: &str,
    earlier: &str,
    json: &str,
) -> Result<Swap, Unavailable> {
    let epoch = fastrand::u64(1..);
    let swap = store.run::<String>(&SETTINGS, &keys::SETTINGS, |command| {
        command.arg("swap").arg(tenant).arg(earlier).arg(json);
        command.arg(epoch).arg(MOST_BYTES);
    });
    swap.await?.parse().map_err(|_| Unavailable)
}

impl SettingsCopy {
    pub fn is_read(&self) -> bool {
        self.history.lock().is_some()
    }

    /// JSON, or empty for none.
    pub fn of(&self, tenant: &str) -> String {
        let history = self.history.lock();
        let change = history
            .as_ref()
            .and_then(|history| history.changes.get(history.numbers.get(tenant)?));
        change
            .map(|change| change.settings.clone())
            .unwrap_or_default()
    }

    /// After a restart, a failover or a restore the purge log has a new epoch, and all is read afresh.
    pub async fn refresh(&self, state: &BridgeState<RedisStore>) -> Result<(), Unavailable> {
        let _turn = self.reading.lock().await;
        let log_epoch = state.read_log_within(LOG_READ_AGE).await?.position.epoch;
        let known = self.history.lock().as_ref().map(|history| history.position);
        let (mut position, mut is_afresh) = (known.unwrap_or_default(), known.is_none());
        let mut news = Vec::new();
        loop {
            let page = state.store.run(&SETTINGS, &keys::SETTINGS, |command| {
                _ = command.arg("since").arg(position.sequence).arg(PAGE)
            });
            let (epoch, last, changes): (u64, u64, Vec<(String, u64, String)>) = page.await?;
            let has_gone_back = last < position.sequence && !is_afresh;
            if epoch ^ log_epoch != position.epoch || has_gone_back {
                position.epoch = epoch ^ log_epoch;
                position.sequence = 0;
                is_afresh = true;
                news.clear();
                continue;
            }
            position.sequence = changes
                .last()
                .map_or(position.sequence, |(_, number, _)| *number);
            let is_last = changes.len() < PAGE;
            news.extend(changes);
            if is_last {
                break;
            }
        }
        let mut history = self.history.lock();
        history.take_if(|_| is_afresh);
        let history = history.get_or_insert_default();
        history.position = position;
        for (tenant, number, settings) in news {
            if let Some(earlier) = history.numbers.insert(tenant.clone(), number) {
                history.changes.remove(&earlier);
            }
            history
                .changes
                .insert(number, SettingsChange { tenant, settings });
        }
        Ok(())
    }

    /// `None` until it has been read. In an outage it is as it last was, so a suspension holds.
    pub fn news(&self, since: SettingsCursor) -> Option<SettingsNews> {
        let history = self.history.lock();
        let History {
            position, changes, ..
        } = history.as_ref()?;
        let is_whole = since.epoch != position.epoch;
        let after = if is_whole { 0 } else { since.sequence };
        let later = changes
            .range(after.saturating_add(1)..)
            .map(|(_, change)| change);
        Some(SettingsNews {
            // Another bridge may have told the worker more.
            cursor: SettingsCursor {
                epoch: position.epoch,
                sequence: position.sequence.max(after),
                ..since
            },
            is_whole,
            changes: later
                .filter(|change| !(is_whole && change.settings.is_empty()))
                .cloned()
                .collect(),
            ..SettingsNews::default()
        })
    }
}

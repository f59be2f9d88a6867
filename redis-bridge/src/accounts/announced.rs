//! The terms that gateways have announced, which are all that a bridge knows of their policies.

use ragweir::internal::Terms;
use ragweir_bridge_core::{RedisStore, Unavailable};
use ragweir_protocol::Announce;

use super::calendar::Calendar;
use super::keys;
use super::scripts::{RunsScripts, TERMS};

/// Their JSON, the newest policy's first. [`Terms`] cannot be kept across an `await`.
pub struct Announced(Vec<String>);

/// Says whether these terms are known.
pub async fn announce(
    store: &RedisStore,
    announce: &Announce,
    now_ms: u64,
) -> Result<bool, Unavailable> {
    let known = store.run(&TERMS, &keys::TERMS, |command| {
        command.arg("announce").arg(now_ms);
        command.arg(&announce.digest[..]).arg(&announce.terms);
    });
    known.await
}

impl Announced {
    pub async fn read(store: &RedisStore) -> Result<Self, Unavailable> {
        let listed = store.run(&TERMS, &keys::TERMS, |command| _ = command.arg("list"));
        listed.await.map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Where policies differ, the newest counts.
    pub fn terms(&self) -> Option<Terms> {
        self.0
            .iter()
            .filter_map(|json| Terms::parse(json))
            .reduce(|mut newer, older| {
                newer.include(older);
                newer
            })
    }

    pub fn count_money(&self) -> bool {
        self.terms().is_some_and(|terms| {
            terms.has_prices || terms.limits.iter().any(|limit| limit.each.is_some())
        })
    }

    pub fn time_zone(&self) -> String {
        let newest = self.0.first().and_then(|json| Terms::time_zone_in(json));
        newest.unwrap_or_else(|| "UTC".to_owned())
    }

    pub fn calendar(&self) -> Calendar {
        Calendar::of(&self.time_zone())
    }
}

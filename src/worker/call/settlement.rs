//! Puts what a call has used and made into its tenant's account, from which a settlement takes it to Redis.

use bytes::Bytes;
use ragweir_protocol::{Consumption, Life, ObjectChange, ShortDigest, object_digest};

use crate::answer::Watcher;
use crate::worker::accounts::UsageEntry;
use crate::worker::admission::Used;
use crate::worker::event::Order;
use crate::worker::info::RequestInfo;
use crate::worker::limits::MOST_USED;
use crate::worker::report::Tokens;
use crate::worker::services::Services;

/// Counts a call whose response is over. Returns what its permit is closed with, and what a hit would save.
pub fn count(order: &Order, watcher: &Watcher, services: &mut Services) -> (Used, Consumption) {
    let (info, forecast) = (&order.info, order.info.latest_forecast());
    let known = match info.route.is_inspected() {
        true => watcher.cost(forecast).tokens(),
        false => Some(0),
    };
    let reserved = || {
        order
            .charges
            .reserved_tokens()
            .unwrap_or(forecast.reservation(u64::MAX))
    };
    let tokens = known
        .unwrap_or_else(|| reserved().max(forecast.prompt))
        .min(MOST_USED);
    let consumption =
        watcher.consumption(tokens, forecast, info.model.as_deref().unwrap_or_default());
    let price = info.price(&services.policy.prices, &consumption.model);
    let spend = price.unwrap_or_default().of(&consumption.tokens);
    let entry = UsageEntry {
        plan: order.charges.plan(),
        model: &consumption.model,
        asked_model: &consumption.asked_model,
        requests: order.client().is_some().into(),
        used: Some((&consumption.tokens, spend)),
        ..UsageEntry::default()
    };
    services
        .accounts
        .count(&info.route, &info.tenant, &entry, order.began);
    services.accounts.hurry(&info.tenant);
    let (client, charged) = (order.client(), Tokens::charged(tokens));
    (services.report).tokens(client, &info.route, &info.tenant, charged);
    let used = Used {
        tokens,
        spend,
        is_unknown: known.is_none(),
    };
    (used, consumption)
}

/// Records the objects that a response has shown so far, since a client may use an id while its stream goes on.
pub fn record_objects(info: &RequestInfo, watcher: &mut Watcher, services: &mut Services) {
    let Some(used) = info.objects.as_ref().filter(|_| watcher.is_success()) else {
        return;
    };
    let made = watcher
        .take_made()
        .into_iter()
        .map(|(id, life)| (object_digest(id.as_bytes()), life));
    let deleted = used
        .deletes
        .filter(|_| watcher.is_unbroken())
        .map(|digest| (digest, Life::Deleted));
    let change = |(digest, life): (ShortDigest, Life)| ObjectChange {
        digest: Bytes::copy_from_slice(&digest),
        life: life.into(),
    };
    let changes = Vec::from_iter(
        made.filter(|(digest, _)| !used.names(digest))
            .chain(deleted)
            .map(change),
    );
    if !changes.is_empty() && !services.accounts.record_objects(&info.tenant, changes) {
        services.report.unrecorded(&info.tenant, services.now);
    }
}

//! Puts what a call has used and made into its tenant's account, which `accounts/` then sends to Redis.

use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{
    Amount, Consumption, Counts, Life, ObjectChange, ShortDigest, object_digest,
};

use crate::answer::{Cost, Watcher};
use crate::telemetry::Tokens;
use crate::worker::accounts::UsageEntry;
use crate::worker::admission::Used;
use crate::worker::backends::Itinerary;
use crate::worker::event::Order;
use crate::worker::limits::MOST_USED;
use crate::worker::services::Services;

/// The most that models generate, for a request that names no maximum.
const LONGEST_OUTPUT: u64 = 128_000;

/// Counts a call whose response is over. Returns what its permit is closed with, and what a hit would save.
pub fn count(
    order: &Order,
    watcher: &Watcher,
    took: Duration,
    services: &mut Services,
) -> (Used, Consumption) {
    let info = &order.info;
    let (cost, consumption) = measure(order, watcher, took, services);
    let tokens = consumption.tokens.total();
    let is_estimate = !matches!(cost, Cost::Reported(_) | Cost::Nothing);
    let has_failed =
        !watcher.is_silence() && (watcher.status() >= 400 || watcher.failure().is_some());
    let (mut spend, mut first) = (
        Amount::ZERO,
        Counts {
            requests: order.client().is_some().into(),
            failed: has_failed.into(),
            ..Counts::default()
        },
    );
    for line in consumption.lines() {
        let price = info.price(&services.policy.prices, line);
        let charge = price.map(|price| price.of(line)).unwrap_or_default();
        let mut counts = Counts {
            spend: Amount::of_trillionths(charge.total),
            estimated_spend: Amount::of_trillionths(if is_estimate {
                charge.total
            } else {
                charge.by_default
            }),
            prompt_cache_saved: Amount::of_trillionths(
                price.map_or(0, |price| price.saved_by_prompt_cache(line)),
            ),
            ..Counts::of_tokens(&line.tokens)
        };
        spend += counts.spend;
        if let Some(itinerary) = order.itinerary.as_ref().filter(|_| !is_estimate) {
            services
                .balancer
                .count_use(itinerary, &counts, &mut services.report);
        }
        counts += std::mem::take(&mut first);
        let entry = UsageEntry {
            plan: order.charges.plan(),
            used: Some(&counts),
            is_estimate,
            user: info.user.as_ref().filter(|_| order.client().is_some()),
            ..UsageEntry::of_model(line)
        };
        services.count(
            order.client(),
            &info.route,
            &info.tenant,
            &entry,
            order.began,
        );
    }
    services.accounts.hurry(&info.tenant);
    let (client, charged) = (order.client(), Tokens::charged(tokens));
    (services.report).tokens(client, &info.route, &info.tenant, charged);
    let used = Used {
        tokens,
        cached: consumption.tokens.cached_input,
        spend,
        is_unknown: cost == Cost::Reservation,
    };
    (used, consumption)
}

/// What the answer says that the call used, or else the best estimate.
fn measure(
    order: &Order,
    watcher: &Watcher,
    took: Duration,
    services: &mut Services,
) -> (Cost, Consumption) {
    let (info, forecast) = (&order.info, order.info.latest_forecast());
    let mut cost = match info.route.is_inspected() {
        true => watcher.cost(forecast),
        false => Cost::Nothing,
    };
    let pays_for_time = cost != Cost::Nothing && forecast.output > 0 && watcher.lacks_usage();
    let reserved = || {
        order
            .charges
            .reserved_tokens()
            .unwrap_or(forecast.reservation(u64::MAX))
    };
    let unknown = || if pays_for_time { 0 } else { reserved() }.max(forecast.prompt);
    let tokens = cost.tokens().unwrap_or_else(unknown).min(MOST_USED);
    let mut consumption = info.consumption(watcher, tokens, forecast);
    let output = consumption.tokens.all_output();
    if pays_for_time {
        let most = if forecast.names_maximum {
            forecast.output
        } else {
            LONGEST_OUTPUT
        };
        let by_time = services.paces.tokens_in(info, took).min(most);
        consumption.tokens.output += by_time.saturating_sub(output);
        if let Cost::Reported(tokens) = cost {
            cost = Cost::Estimated(tokens);
        }
    } else if let Cost::Reported(_) = cost {
        services.paces.learn(info, output, took);
    }
    (cost, consumption)
}

/// Records the objects that a response has shown so far, since a client may use an id while its stream goes on.
pub fn record_objects(order: &Order, watcher: &mut Watcher, services: &mut Services) {
    let info = &order.info;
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
    let backend = order.itinerary.as_ref().and_then(Itinerary::backend);
    let change = |(digest, life): (ShortDigest, Life)| ObjectChange {
        digest: Bytes::copy_from_slice(&digest),
        life: life.into(),
        backend: backend
            .map(|backend| backend.name.clone())
            .unwrap_or_default(),
        is_at_home: used.belongs_at_home,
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

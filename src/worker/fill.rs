//! What becomes of the answer to a call that was made for the cache.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{
    Answer, Command, CommandResult, Consumption, Digest, Ending, Lifetimes, Lookup, Origin, Store,
    millis,
};

use super::cache::{CachedAnswer, Vouch, Vouched};
use super::event::{Fill, Filled, FlightEvent, Order, Reach};
use super::info::RequestInfo;
use super::response::Response;
use super::services::Services;
use crate::answer::{Obstacle, Watcher, Whole};
use crate::outcome::Unstored;
use crate::policy::Cache;
use crate::pool::Loan;

/// For a request that goes to the backend without a lease.
pub fn alone(
    key: Digest,
    reach: Reach,
    stale: Option<CachedAnswer>,
    services: &Services,
) -> Box<Fill> {
    Box::new(Fill {
        key,
        born: (reach == Reach::Bridge).then(|| services.cache.marks.position()),
        began: services.now,
        stale,
        flight: None,
        is_refetch: false,
        comparison: Bytes::new(),
    })
}

/// The answer that a call is to replace, if its client may be given that.
pub fn stale(
    order: &Order,
    services: &Services,
    will_do: impl Fn(&CachedAnswer) -> bool,
) -> Option<Vouched> {
    let answer = order
        .fill
        .as_ref()?
        .stale
        .as_ref()
        .filter(|answer| will_do(answer))?;
    services.cache.vouch_for(answer, &order.info)
}

/// The same, if it may be served in place of making the call at all.
pub fn servable_stale(order: &Order, services: &Services) -> Option<Vouched> {
    stale(order, services, |answer| {
        answer.is_servable(services.now) && answer.suits(order.info.freshness, services.now)
    })
}

/// While its flight has the lease, only a refetch can store a call's answer, and that is in the purge log.
pub fn may_be_stored_by_now(order: &Order, services: &Services) -> bool {
    order.fill.as_ref().is_some_and(|fill| {
        fill.born
            .is_some_and(|born| services.cache.marks.have_news(&order.info.tenant, born))
            || services
                .cache
                .local
                .fresh(&fill.key, services.now)
                .is_some()
    })
}

/// Asks whether a call's answer has been stored while it waited. `None` if its client would not take that.
pub fn peek(order: &Order, most_bytes: u32) -> Option<Command> {
    let fill = order
        .fill
        .as_ref()
        .filter(|fill| !fill.is_refetch && order.client().is_some())?;
    Some(Command::Lookup(Lookup {
        key: Bytes::copy_from_slice(&fill.key),
        ttl_ms: millis(order.info.cache()?.ttl.0),
        most_bytes,
        ..Lookup::default()
    }))
}

pub enum Peeked {
    Fresh(Vouched),
    /// It has to be asked for by this size.
    Large(u32),
    Nothing,
}

/// The call has yet to begin, so it is born anew.
pub fn peeked(order: &mut Order, response: Response, services: &Services) -> Peeked {
    let (info, now) = (&order.info, services.now);
    let (Some(CommandResult::Looked(looked)), Some(cache), Some(fill)) =
        (response.result, info.cache(), &mut order.fill)
    else {
        return Peeked::Nothing;
    };
    if looked.unfetched_bytes > 0 {
        return Peeked::Large(looked.unfetched_bytes);
    }
    (fill.born, fill.began) = (Some(looked.read.position), now);
    let vouch = Vouch::of_read(looked.read, response.sent);
    let found = looked.found.and_then(|found| info.review(found));
    let answer = found.map(|found| CachedAnswer::found(Some(fill.key), found, cache, vouch, now));
    let answer = answer.filter(|answer| answer.is_fresh(now) && answer.suits(info.freshness, now));
    let vouched = answer.and_then(|answer| services.cache.vouch_for(&answer, info));
    vouched.map_or(Peeked::Nothing, Peeked::Fresh)
}

/// There is nothing to store.
pub fn end(fill: &Fill, ending: Ending, services: &mut Services) {
    match fill.flight {
        Some(flight) => services
            .mail
            .tell_flight(flight, FlightEvent::FillEnded(ending)),
        None if ending == Ending::Denied && fill.stale.is_some() => {
            services.release(&fill.key, 0, ending)
        }
        None => {}
    }
}

/// The answer cannot be stored.
pub fn spoil(
    fill: &Fill,
    info: &RequestInfo,
    obstacle: Obstacle,
    watcher: &Watcher,
    services: &mut Services,
) {
    let (why, failed) = (obstacle.why, watcher.failure().is_some());
    services
        .report
        .unstored(&info.route, obstacle, services.now);
    if failed && fill.stale.is_some() {
        services.capacity.refresh_failed(fill.key);
    }
    if !failed && why != Unstored::ClientLeft {
        services.cache.hot.forget(&fill.key);
    }
    let is_early = fill.flight.is_some()
        && (fill.stale.as_ref()).is_some_and(|answer| answer.is_fresh(services.now));
    let ending = match why {
        _ if failed => Ending::Failed,
        Unstored::ClientLeft => Ending::Left,
        // A hot refresh with an expired credential says nothing against the answer that is still fresh.
        _ if is_early && watcher.status() != 200 => Ending::Left,
        Unstored::Denied => Ending::Denied,
        _ => Ending::Unstorable,
    };
    end(fill, ending, services);
}

/// The store for a whole answer, without its key and its times.
pub fn store_of(
    info: &RequestInfo,
    whole: Whole,
    consumption: Consumption,
    services: &mut Services,
) -> Option<(Store, Loan)> {
    let store = Store {
        lifetimes: lifetimes(info, info.cache()?, &whole, services.random.f64()),
        origin: Origin {
            tenant: info.tenant.to_string(),
            callers: info.callers.clone(),
            namespaces: info.namespaces.clone(),
            documents: whole.documents,
            unlisted_documents: whole.unlisted_documents,
            index_version: whole.index_version,
            retrieves_nothing: info.route.reading.retrieves_nothing,
            is_vector: false,
        },
        answer: Answer {
            headers: whole.headers,
            body: whole.body.into(),
            llm_tokens: consumption.tokens.total(),
            consumption: Some(Box::new(consumption)),
            fill_ms: 0,
            rules: info.route.reading.stamp,
        },
        ..Store::default()
    };
    Some((store, whole.loan))
}

/// Hands a whole answer to a flight, which stores it.
pub fn complete(
    fill: Fill,
    info: &Rc<RequestInfo>,
    whole: Whole,
    consumption: Consumption,
    services: &mut Services,
) {
    let Some((cache, (mut store, loan))) =
        info.cache()
            .zip(store_of(info, whole, consumption, services))
    else {
        return;
    };
    store.answer.fill_ms = millis(services.now.since(fill.began));
    let answer = CachedAnswer::new(
        Some(fill.key),
        store.answer.clone(),
        services.now,
        store.lifetimes,
        cache,
        Vouch::of_call(fill.began),
    );
    let store = fill.born.map(|born| Store {
        key: Bytes::copy_from_slice(&fill.key),
        token: fill.flight.unwrap_or(0),
        born,
        comparison: fill.comparison,
        is_refetch: fill.is_refetch,
        began_ms: services
            .link
            .clock()
            .map_or(0, |clock| clock.ms_at(fill.began)),
        ..store
    });
    let filled = FlightEvent::Filled(Box::new(Filled {
        answer,
        store: store.map(Box::new),
        loan,
    }));
    match fill.flight {
        Some(flight) => services.mail.tell_flight(flight, filled),
        // A request that follows at once joins it, and so gets the new answer rather than the old one.
        None if fill.is_refetch || services.mail.joinable_flight(&fill.key).is_none() => {
            services.mail.open_flight(fill.key, info.clone(), filled);
        }
        None => {
            _ = services
                .mail
                .open_private_flight(fill.key, info.clone(), filled)
        }
    }
}

/// `chance` is random, from 0 to 1.
fn lifetimes(info: &RequestInfo, cache: &Cache, whole: &Whole, chance: f64) -> Lifetimes {
    let is_sensitive = (info.caching.keyed()).is_some_and(|keyed| keyed.time_sensitive);
    let sensitive = (cache.time_sensitive.as_ref()).filter(|_| is_sensitive);
    let empty = whole.found_nothing.then(|| cache.empty_ttl());
    let ttl = [
        sensitive.map(|sensitive| sensitive.ttl.0),
        empty,
        whole.max_age,
    ]
    .into_iter()
    .flatten()
    .fold(cache.ttl.0, Duration::min);
    let may_go_stale = !(is_sensitive || whole.found_nothing || whole.never_stale);
    let stale = |lifetime: Duration| if may_go_stale { millis(lifetime) } else { 0 };
    Lifetimes {
        fresh_ms: (millis(ttl) as f64 * (1.0 - cache.jitter() * chance)).ceil() as u64,
        while_revalidate_ms: stale(cache.stale_while_revalidate.0),
        if_error_ms: stale(cache.stale_if_error.0),
    }
}

//! How a call's request gets to the backend, and its answer to the client and to the cache.

use std::time::Duration;

use ragweir_protocol::{Consumption, Digest};

use crate::answer::Watcher;
use crate::worker::effect::{Callout, CalloutId, Decision};
use crate::worker::embeddings::{self, EmbeddingBatch};
use crate::worker::event::{Departure, LiveEvent, Order, RequestEvent};
use crate::worker::fill;
use crate::worker::live::{LiveCall, Progress};
use crate::worker::services::Services;

/// A refresh has no client whose patience could end it.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(300);

pub enum Delivery {
    /// Envoy passes request and response on. For a refresh, the worker sends the request itself.
    Direct,
    /// The backend gets the inputs that are new, and the client their vectors joined with the cached ones.
    Joined,
    /// The worker makes the call, and clients read its answer from the relay.
    Live(Box<LiveCall>),
}

impl Delivery {
    /// A live call goes on without the client that began it.
    pub fn has_lost_its_client(&self) -> bool {
        matches!(self, Self::Live(live) if !live.has_first_client())
    }

    /// Sends a call that has been admitted, in the way that suits it.
    pub fn send(order: &mut Order, services: &mut Services) -> Self {
        if let Some(batch) = &mut order.batch {
            let decision = batch
                .take_edited_body()
                .map_or(Decision::Forward, Decision::ForwardEdited);
            services
                .mail
                .tell_client(order, RequestEvent::Decided(decision));
            return Self::Joined;
        }
        if let Some(request) = &order.info.usage_request {
            request.decide(&*services.gateway_memory, services.now);
        }
        LiveCall::open(order, services)
            .map_or_else(|| Self::send_direct(order, services), Self::Live)
    }

    fn send_direct(order: &Order, services: &mut Services) -> Self {
        let edit = order.info.usage_edit().cloned();
        let decision = edit.map_or(Decision::Forward, Decision::ForwardAsking);
        match order.client() {
            Some(_) => (services.mail).tell_client(order, RequestEvent::Decided(decision)),
            None => services.mail.callouts.extend(refresh(order)),
        }
        Self::Direct
    }

    /// Under which the answer will be stored, if it can be.
    pub fn key(&self, order: &Order) -> Option<Digest> {
        match self {
            Self::Joined => EmbeddingBatch::key(order.info.inputs.as_deref()?),
            Self::Direct | Self::Live(_) => order
                .fill
                .as_ref()
                .and_then(|fill| fill.born.and(Some(fill.key))),
        }
    }

    pub fn hear(
        &mut self,
        event: LiveEvent,
        watcher: Option<&mut Watcher>,
        order: &Order,
        services: &mut Services,
    ) -> Progress {
        let Self::Live(live) = self else {
            return Progress::None;
        };
        let progress = live.hear(event, watcher, order, services);
        if let Progress::NotLive = progress {
            *self = Self::send_direct(order, services);
        }
        progress
    }

    /// `None` if the call goes on for others.
    pub fn client_left(
        &mut self,
        departure: Departure,
        services: &mut Services,
    ) -> Option<Departure> {
        match self {
            Self::Live(live) => live.client_left(services),
            Self::Direct | Self::Joined => Some(departure),
        }
    }

    pub fn renew(&mut self, services: &mut Services) {
        if let Self::Live(live) = self {
            live.renew(services);
        }
    }

    /// The response is over. Gives the client what it still lacks, and the cache what may be stored.
    pub fn finish(
        &mut self,
        order: &mut Order,
        watcher: &mut Watcher,
        consumption: Consumption,
        services: &mut Services,
    ) {
        match self {
            Self::Joined => return embeddings::finish(order, watcher, consumption, services),
            Self::Live(live) => live.end(watcher, &order.info, services),
            Self::Direct => {}
        }
        let Some(fill) = order.fill.take() else {
            return;
        };
        match watcher.take_whole(&order.info.sessions) {
            Ok(whole) => fill::complete(*fill, &order.info, whole, consumption, services),
            Err(obstacle) => fill::spoil(&fill, &order.info, obstacle, watcher, services),
        }
    }

    /// Nothing is left to send.
    pub fn is_over(&self) -> bool {
        !matches!(self, Self::Live(live) if !live.is_over())
    }
}

fn refresh(order: &Order) -> Option<Callout> {
    let saved = order.info.saved.as_ref()?;
    Some(Callout {
        id: CalloutId::Refresh(order.id),
        cluster: order.info.cache()?.refresh_cluster.as_deref()?.to_owned(),
        headers: order.headers_to_send(saved),
        body: order.info.body_to_send(saved),
        timeout: REFRESH_TIMEOUT,
    })
}

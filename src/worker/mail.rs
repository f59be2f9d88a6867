//! How the machines reach each other and the host.

use std::collections::VecDeque;
use std::rc::Rc;

use ragweir_protocol::Digest;

use super::effect::{Callout, Decision, RequestId};
use super::event::{CallEvent, CallId, FlightEvent, FlightId, Message, Order, RequestEvent};
use super::info::RequestInfo;
use crate::collections::{Map, Seed};

/// What the machines have said, in order, until the worker's loop or its host takes it.
pub struct Mail {
    pub messages: VecDeque<Message>,
    pub decisions: VecDeque<(RequestId, Decision)>,
    /// Apart from the link's.
    pub callouts: Vec<Callout>,
    /// Live calls that the tap has yet to see, by the name that it will ask for.
    pub awaiting_tap: Map<u64, CallId>,
    /// Live calls whose response is no longer wanted.
    pub ended_taps: Vec<CallId>,
    /// The flight that a new request for each key joins.
    joinable: Map<Digest, FlightId>,
    random: fastrand::Rng,
    last_call: CallId,
}

impl Mail {
    pub fn new(random: fastrand::Rng, seed: Seed) -> Self {
        Self {
            messages: VecDeque::new(),
            decisions: VecDeque::new(),
            callouts: Vec::new(),
            awaiting_tap: seed.map(),
            ended_taps: Vec::new(),
            joinable: seed.map(),
            random,
            last_call: 0,
        }
    }

    pub fn decide(&mut self, request: RequestId, decision: Decision) {
        self.decisions.push_back((request, decision));
    }

    pub fn tell_request(&mut self, id: RequestId, event: RequestEvent) {
        self.messages.push_back(Message::Request(id, event));
    }

    /// A refresh has none.
    pub fn tell_client(&mut self, order: &Order, event: RequestEvent) {
        self.messages.extend(
            order
                .client()
                .map(|request| Message::Request(request, event)),
        );
    }

    pub fn tell_flight(&mut self, id: FlightId, event: FlightEvent) {
        self.messages.push_back(Message::Flight(id, event));
    }

    pub fn tell_call(&mut self, id: CallId, event: CallEvent) {
        self.messages.push_back(Message::Call(id, event));
    }

    pub fn next_call_id(&mut self) -> CallId {
        self.last_call += 1;
        self.last_call
    }

    pub fn begin_call(&mut self, order: Order) -> CallId {
        let id = order.id;
        self.messages.push_back(Message::NewCall(Box::new(order)));
        self.tell_call(id, CallEvent::Begin);
        id
    }

    pub fn joinable_flight(&self, key: &Digest) -> Option<FlightId> {
        self.joinable.get(key).copied()
    }

    /// Later requests for the key join this one.
    pub fn open_flight(
        &mut self,
        key: Digest,
        info: Rc<RequestInfo>,
        first: FlightEvent,
    ) -> FlightId {
        let id = self.open_private_flight(key, info, first);
        self.joinable.insert(key, id);
        id
    }

    pub fn open_private_flight(
        &mut self,
        key: Digest,
        info: Rc<RequestInfo>,
        first: FlightEvent,
    ) -> FlightId {
        let id = self.random.u64(1..);
        self.messages.push_back(Message::NewFlight(id, key, info));
        self.tell_flight(id, first);
        id
    }

    pub fn close_flight(&mut self, key: &Digest, id: FlightId) {
        if self.joinable_flight(key) == Some(id) {
            self.joinable.remove(key);
        }
    }
}

//! A stand-in for one Envoy worker. It fails a scenario on whatever would kill the real VM.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir::internal::{
    BodyEdit, CALL_HEADER, Callout, CalloutId, ChunkAction, Effect, Filter, FleetClock,
    GatewayMemory, HashSecret, Headers, HeadersAction, LIVE_HEADER, MOST_REPLIES, Memory, Reply,
    RequestAction, Sample, Setup, StreamId, TICK,
};
use ragweir::policy::Policy;
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::weather::ms;
use crate::world::World;

/// The status of a [`Got`] that broke off.
pub const BROKEN: u16 = 0;

pub struct Gateway {
    world: Rc<World>,
    filter: RefCell<Filter>,
    /// Streams that are held. Each may be told one thing.
    held: RefCell<BTreeMap<StreamId, oneshot::Sender<Told>>>,
    taps: RefCell<BTreeSet<StreamId>>,
    next_stream: Cell<StreamId>,
    wake: Notify,
    paused_until: Cell<Instant>,
    shared: Rc<SharedData>,
    is_dead: Cell<bool>,
    open_streams: Cell<usize>,
    turn: Cell<Duration>,
    counts: RefCell<BTreeMap<String, i64>>,
    pub log: RefCell<Vec<String>>,
}

/// What the workers of one Envoy share.
#[derive(Default)]
pub struct SharedData {
    slots: RefCell<BTreeMap<u16, Vec<u8>>>,
    cut_off_until: Cell<Option<Instant>>,
}

impl GatewayMemory for SharedData {
    fn update(&self, slot: u16, change: &mut dyn FnMut(&[u8]) -> Vec<u8>) {
        let mut slots = self.slots.borrow_mut();
        let bytes = slots.entry(slot).or_default();
        *bytes = change(bytes);
    }
}

impl SharedData {
    /// For one of its workers.
    pub fn setup(self: &Rc<Self>, random_seed: u64, own_clock: FleetClock) -> Setup<'static> {
        Setup {
            collector_variables: Default::default(),
            random_seed,
            hash_secret: HashSecret([1; 16]),
            bridge_secret: None,
            memory: Memory::default(),
            gateway_memory: self.clone(),
            own_clock,
        }
    }

    /// No callout of that Envoy reaches a bridge for so long.
    pub fn cut_off(&self, duration: Duration) {
        self.cut_off_until.set(Some(Instant::now() + duration));
    }
}

enum Told {
    Resume,
    ResumeWith(Bytes),
    ResumeEdited(BodyEdit),
    Divert(String),
    Reply(Reply),
}

#[derive(Clone)]
pub struct Question {
    pub tenant: &'static str,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: Value,
}

impl From<&str> for Question {
    fn from(text: &str) -> Self {
        Self {
            tenant: "acme",
            headers: Vec::new(),
            body: json!({ "question": text }),
        }
    }
}

#[derive(Debug)]
pub struct Got {
    pub status: u16,
    pub headers: Headers,
    pub body: Value,
    pub bytes: Bytes,
    /// The request's own backend call gave this.
    pub fetched: bool,
}

impl Got {
    pub fn header(&self, name: &str) -> &str {
        str::from_utf8(self.headers.first(name).unwrap_or_default()).unwrap()
    }

    fn of(reply: Reply) -> Self {
        Self {
            status: reply.status,
            body: serde_json::from_slice(&reply.body).unwrap_or_default(),
            bytes: reply.body,
            headers: reply.headers,
            fetched: false,
        }
    }
}

/// Ends the stream, also when its future is dropped, which is how a client hangs up.
struct Open<'a>(&'a Gateway, StreamId);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let Self(gateway, id) = *self;
        gateway.open_streams.update(|count| count - 1);
        gateway.held.borrow_mut().remove(&id);
        gateway.with(|filter, world| filter.stream_ended(world.now(), id, &Sample::default()));
    }
}

/// Unoptimised, reading a policy takes longer than most schedules.
fn parsed(text: &str) -> Policy {
    thread_local!(static KNOWN: RefCell<BTreeMap<String, Policy>> = RefCell::default());
    KNOWN.with_borrow_mut(|known| {
        let policy = known.entry(text.to_owned());
        policy
            .or_insert_with(|| Policy::parse(text).unwrap())
            .clone()
    })
}

impl Gateway {
    /// The only worker of its Envoy.
    pub fn start(world: &Rc<World>, policy: &str) -> Rc<Self> {
        Self::start_beside(world, policy, &Rc::default())
    }

    pub fn start_beside(world: &Rc<World>, policy: &str, shared: &Rc<SharedData>) -> Rc<Self> {
        let own_clock = FleetClock::new(world.store.redis().now_us() / 1000, world.now());
        let gateway = Rc::new(Self {
            filter: RefCell::new(Filter::new(
                parsed(policy),
                shared.setup(world.below(u64::MAX), own_clock),
            )),
            world: world.clone(),
            held: RefCell::default(),
            taps: RefCell::default(),
            next_stream: Cell::new(0),
            wake: Notify::new(),
            paused_until: Cell::new(Instant::now()),
            shared: shared.clone(),
            is_dead: Cell::new(false),
            open_streams: Cell::new(0),
            turn: Cell::default(),
            counts: RefCell::default(),
            log: RefCell::default(),
        });
        let (ticking, draining) = (gateway.clone(), gateway.clone());
        spawn_local(async move {
            while !ticking.is_dead.get() {
                sleep(TICK).await;
                ticking.awake().await;
                ticking.with(|filter, world| filter.tick(world.now()));
            }
        });
        spawn_local(async move {
            loop {
                draining.wake.notified().await;
                draining.awake().await;
                draining.drain();
            }
        });
        gateway
    }

    /// Like SIGSTOP. A long pause is a death.
    pub fn pause(&self, duration: Duration) {
        self.paused_until.set(Instant::now() + duration);
    }

    /// Each turn of its event loop takes so long, and a callout leaves only in the next.
    pub fn keep_busy(&self, turn: Duration) {
        self.turn.set(turn);
    }

    /// Its policy has been replaced. It stays until nothing would be lost.
    pub fn retire(self: &Rc<Self>) {
        self.with(|filter, _| filter.worker.retire());
        let retired = self.clone();
        spawn_local(async move {
            while !retired.is_idle() || retired.open_streams.get() > 0 {
                sleep(ms(500)).await;
            }
            retired.kill();
        });
    }

    pub fn kill(&self) {
        self.is_dead.set(true);
        self.pause(Duration::from_secs(1 << 20));
    }

    /// As the gauges say on which `ragweir up` waits.
    pub fn has_booked_all(&self) -> bool {
        let [_, requests, spend] = self.filter.borrow().worker.gauges().values();
        requests + spend == 0
    }

    pub fn is_idle(&self) -> bool {
        self.filter.borrow().is_idle()
    }

    /// The sum of the counters whose names end so.
    pub fn count(&self, ending: &str) -> u64 {
        let (mut filter, mut counts) = (self.filter.borrow_mut(), self.counts.borrow_mut());
        for (counter, step) in filter.worker.take_counts() {
            *counts
                .entry(counter.name(filter.worker.policy()).unwrap())
                .or_default() += step;
        }
        counts
            .iter()
            .filter(|(name, _)| name.ends_with(ending))
            .map(|(_, count)| u64::try_from(*count).unwrap())
            .sum()
    }

    async fn awake(&self) {
        while Instant::now() < self.paused_until.get() {
            sleep_until(self.paused_until.get()).await;
        }
        let (turn, now) = (
            self.turn.get().as_millis(),
            self.world.elapsed().as_millis(),
        );
        if turn > 0 {
            sleep(ms((now.next_multiple_of(turn) - now) as u64)).await;
        }
    }

    fn with<T>(&self, act: impl FnOnce(&mut Filter, &World) -> T) -> T {
        let mut filter = self.filter.borrow_mut();
        let result = act(&mut filter, &self.world);
        if filter.has_work() {
            self.wake.notify_one();
        }
        result
    }

    fn require(&self, holds: bool, rule: &'static str) {
        if !holds {
            self.world.broken_rule.set(Some(rule));
        }
    }

    fn drain(self: &Rc<Self>) {
        let mut replies = 0;
        for effect in self.with(|filter, world| filter.drain(world.now())) {
            let (id, reply) = match effect {
                Effect::Resume(id) => (id, Told::Resume),
                Effect::ResumeWith(id, body) => (id, Told::ResumeWith(body)),
                Effect::ResumeEdited { id, edit, .. } => (id, Told::ResumeEdited(edit)),
                Effect::Divert { id, token, .. } => (id, Told::Divert(token)),
                Effect::Reset(id) => {
                    let was_open = self.taps.borrow_mut().remove(&id);
                    self.require(was_open, "a tap's stream that is gone was reset");
                    continue;
                }
                Effect::Reply(id, reply) => (id, Told::Reply(reply)),
                Effect::Call(callout) => {
                    self.require(replies == 0, "a callout was made from a stream's context");
                    spawn_local(self.clone().call_out(callout));
                    continue;
                }
                Effect::Warn(line) => {
                    self.log.borrow_mut().push(line);
                    continue;
                }
                Effect::Revisit(_) => continue,
            };
            replies += 1;
            self.require(
                replies <= MOST_REPLIES,
                "too many replies nest on the stack",
            );
            let stream = self.held.borrow_mut().remove(&id);
            let told = stream.is_some_and(|stream| stream.send(reply).is_ok());
            self.require(
                told,
                "a stream that is gone, or was already told, was spoken to",
            );
        }
    }

    async fn call_out(self: Rc<Self>, callout: Callout) {
        self.require(!callout.timeout.is_zero(), "a callout has no deadline");
        let status = |status| Headers::from_iter([(":status", status)]);
        let response = timeout(callout.timeout, async {
            if !self.turn.get().is_zero() {
                sleep(self.turn.get()).await;
            }
            match callout.id {
                CalloutId::Live(_) => self.tap(&callout).await,
                CalloutId::Bridge(_) if Some(Instant::now()) < self.shared.cut_off_until.get() => {
                    (status("503"), Vec::new())
                }
                CalloutId::Bridge(_) | CalloutId::Publish(_) => (
                    status("200"),
                    self.world.clone().call_bridge(&callout.body).await,
                ),
                CalloutId::Unwritten(_) | CalloutId::Spans => Default::default(),
                CalloutId::Refresh(_) => {
                    self.world
                        .call_backend(&callout.headers, &callout.body)
                        .await
                }
            }
        });
        let (headers, body) = response.await.unwrap_or((status("504"), Vec::new()));
        self.awake().await;
        self.with(|filter, world| {
            filter.callout_answered(world.now(), callout.id, &headers, body.into())
        });
    }

    /// The answer comes in chunks of any size, spread over its delay.
    async fn tap(&self, callout: &Callout) -> (Headers, Vec<u8>) {
        self.next_stream.update(|id| id + 1);
        let (id, name) = (
            self.next_stream.get(),
            callout.headers.number(CALL_HEADER).unwrap(),
        );
        let Some(call) = self.with(|filter, _| filter.claim_tap(name, id)) else {
            return Default::default();
        };
        self.taps.borrow_mut().insert(id);
        let (headers, body, delay) = self.world.ask_backend(&callout.headers, &callout.body);
        self.with(|filter, world| filter.tap_headers(world.now(), call, headers, false));
        let chunks = body.chunks(1 + self.world.below(60) as usize);
        let pause = delay / chunks.len().max(1) as u32;
        for (chunk, ended) in chunks.map(|chunk| (chunk, false)).chain([(&[][..], true)]) {
            sleep(pause).await;
            self.awake().await;
            if self.taps.borrow().contains(&id) {
                self.with(|filter, world| {
                    filter.tap_body(world.now(), call, Bytes::copy_from_slice(chunk), ended)
                });
            }
        }
        self.taps.borrow_mut().remove(&id);
        self.with(|filter, world| filter.tap_ended(world.now(), call));
        Default::default()
    }

    async fn listen(&self, id: StreamId, token: &str) -> Got {
        let relays = Headers::from_iter([(":status", "200"), (LIVE_HEADER, "1")]);
        let HeadersAction::Rewritten(headers) =
            self.with(|filter, world| filter.response_headers(world.now(), id, &relays, false))
        else {
            panic!("a client got the relay's own headers");
        };
        let (bytes, is_whole) = self.world.relay.listen(token).await;
        let status = if is_whole {
            headers.number(":status").unwrap() as u16
        } else {
            BROKEN
        };
        Got {
            status,
            headers,
            body: Value::Null,
            bytes: bytes.into(),
            fetched: !token.starts_with("follower"),
        }
    }

    pub async fn ask(&self, question: impl Into<Question>) -> Got {
        let question = question.into();
        let usual = [
            (":method", "POST"),
            (":path", "/ask"),
            (":authority", "rag.test"),
            ("x-tenant-id", question.tenant),
        ];
        let headers: Vec<_> = usual.into_iter().chain(question.headers).collect();
        let sample = Sample {
            headers: headers
                .iter()
                .map(|&(name, value)| (name.to_owned(), value.into()))
                .collect(),
            body: question.body.to_string().into_bytes(),
            ..Sample::default()
        };
        self.awake().await;
        self.next_stream.update(|id| id + 1);
        let id = self.next_stream.get();
        self.open_streams.update(|count| count + 1);
        let _open = Open(self, id);
        let action = self.with(|filter, world| {
            match filter.request_headers(|| world.now(), id, &sample, false).0 {
                RequestAction::Reply(reply) => RequestAction::Reply(reply),
                _ => {
                    filter.request_body(|| world.now(), id, &sample, Some(sample.body.len()), true)
                }
            }
        });
        let reply = match action {
            RequestAction::Continue => Told::Resume,
            RequestAction::Reply(reply) => Told::Reply(reply),
            RequestAction::Hold => {
                let (tell, told) = oneshot::channel();
                self.held.borrow_mut().insert(id, tell);
                told.await.unwrap()
            }
        };
        match reply {
            Told::Reply(reply) => Got::of(reply),
            Told::Divert(token) => self.listen(id, &token).await,
            Told::Resume => {
                self.forward(id, &Headers::from_iter(headers), &sample.body)
                    .await
            }
            Told::ResumeEdited(edit) => {
                self.forward(id, &Headers::from_iter(headers), &edit.apply(&sample.body))
                    .await
            }
            Told::ResumeWith(body) => self.forward(id, &Headers::from_iter(headers), &body).await,
        }
    }

    async fn forward(&self, id: StreamId, headers: &Headers, body: &[u8]) -> Got {
        let (mut headers, body) = self.world.call_backend(headers, body).await;
        self.awake().await;
        match self.with(|filter, world| filter.response_headers(world.now(), id, &headers, false)) {
            HeadersAction::Replaced(reply) => return Got::of(reply),
            HeadersAction::Edited { set, .. } => set
                .iter()
                .for_each(|(name, value)| headers.push(name, value)),
            HeadersAction::Untouched | HeadersAction::Held | HeadersAction::Rewritten(_) => {}
        }
        // Cut anywhere, and differently for each size.
        let chunks = body.chunks(1 + body.len() % 97).map(|chunk| (chunk, false));
        for (chunk, ended) in chunks.chain([(&[][..], true)]) {
            if let ChunkAction::Reply(reply) =
                self.with(|filter, world| filter.response_body(world.now(), id, chunk, ended))
            {
                return Got {
                    fetched: true,
                    ..Got::of(reply)
                };
            }
        }
        Got {
            status: headers.number(":status").unwrap() as u16,
            body: serde_json::from_slice(&body).unwrap_or_default(),
            bytes: body.into(),
            headers,
            fetched: true,
        }
    }
}

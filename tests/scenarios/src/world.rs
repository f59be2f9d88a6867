//! Everything around the gateways: bridges, the store and a backend.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use ragweir::internal::{Headers, Time};
use ragweir_bridge::internal::Items;
use ragweir_bridge_core::metrics::Metrics;
use ragweir_bridge_core::{Bridge, BridgeState, InTheClear, Purge};
use ragweir_protocol::{
    Batch, Command, CommandResult, Operation, OperationReply, Replies, StoreStatus,
};
use serde_json::{Value, json};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use crate::books::{Bookkeeper, BooksRedis};
use crate::queue::{BRIDGES, QueuePart, QueueRedis};
use crate::relay::MemoryRelay;
use crate::store::MemoryStore;
use crate::weather::{Weather, ms};

/// Runs a story on a clock that jumps to the next deadline.
pub fn run<T>(seed: u64, story: impl AsyncFnOnce(Rc<World>) -> T) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let world = Rc::new(World::new(seed));
        let result = timeout(Duration::from_secs(3600), story(world.clone())).await;
        assert_eq!(world.broken_rule.get(), None, "seed {seed}");
        result.unwrap_or_else(|_| panic!("seed {seed}: something hangs"))
    })
}

/// A call as the backend sees it.
pub struct Call {
    pub number: usize,
    pub tenant: String,
    pub body: Value,
}

pub struct Answer {
    pub delay: Duration,
    pub status: u16,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: Value,
    /// Sent in place of `body`.
    pub spelled: Option<String>,
}

impl Answer {
    pub fn to(call: &Call) -> Self {
        Self {
            delay: ms(100),
            status: 200,
            headers: Vec::new(),
            spelled: None,
            body: json!({"call": call.number, "tenant": call.tenant, "asked": call.body}),
        }
    }
}

fn bridge_on(store: &MemoryStore, relay: &Arc<MemoryRelay>) -> Bridge<MemoryStore> {
    let state = Arc::new(BridgeState::new(
        store.clone(),
        Metrics::default(),
        Box::new(InTheClear),
    ));
    Bridge::of(state.clone())
        .with(Arc::new(Items(state)))
        .with(relay.clone())
}

type Hook<F> = RefCell<Box<F>>;
type ChangeReplies = dyn Fn(&mut Replies, Duration);

pub struct World {
    pub store: MemoryStore,
    /// Between gateways and bridges.
    pub weather: Weather,
    pub random: RefCell<fastrand::Rng>,
    pub calls: Cell<usize>,
    pub batches: Cell<usize>,
    /// Counted apart, since they cost Redis little or nothing.
    pub asides: Cell<usize>,
    /// How many answers of refetches a bridge has stored and announced.
    pub refetches: Cell<usize>,
    /// These two change messages on their way, to take a rule out. The second is told the round trip.
    pub change_batch: Hook<dyn Fn(&mut Batch)>,
    pub change_replies: Hook<ChangeReplies>,
    pub(crate) broken_rule: Cell<Option<&'static str>>,
    pub(crate) relay: Arc<MemoryRelay>,
    backend: Hook<dyn Fn(&Call) -> Answer>,
    bridges: RefCell<[Rc<Bridge<MemoryStore>>; BRIDGES]>,
    began: Instant,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let store = MemoryStore::new(random.u64(..));
        let relay = Arc::default();
        Self {
            bridges: RefCell::new([(); BRIDGES].map(|()| Rc::new(bridge_on(&store, &relay)))),
            store,
            relay,
            weather: Weather::calm(random.u64(..)),
            random: RefCell::new(random),
            calls: Cell::new(0),
            batches: Cell::new(0),
            asides: Cell::new(0),
            refetches: Cell::new(0),
            change_batch: RefCell::new(Box::new(|_| {})),
            change_replies: RefCell::new(Box::new(|_, _| {})),
            broken_rule: Cell::new(None),
            backend: RefCell::new(Box::new(Answer::to)),
            began: Instant::now(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub(crate) fn now(&self) -> Time {
        Time::from_micros(0) + self.elapsed()
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.random.borrow_mut().u64(..bound)
    }

    pub fn backend(&self, answer: impl Fn(&Call) -> Answer + 'static) {
        *self.backend.borrow_mut() = Box::new(answer);
    }

    pub fn restart_bridge(&self, index: usize) {
        self.bridges.borrow_mut()[index % BRIDGES] = Rc::new(bridge_on(&self.store, &self.relay));
    }

    /// Gives the bridges queues.
    pub fn keep_queues(&self, redis: &Arc<QueueRedis>) {
        let mailboxes = Arc::default();
        for (bridge, place) in self.bridges.borrow_mut().iter_mut().enumerate() {
            let (redis, weather, mailboxes) = (
                redis.clone(),
                self.store.weather.clone(),
                Arc::clone(&mailboxes),
            );
            let part = QueuePart {
                redis,
                weather,
                began: self.began,
                bridge,
                mailboxes,
            };
            *place = Rc::new(bridge_on(&self.store, &self.relay).with(Arc::new(part)));
        }
    }

    /// Gives the bridges books.
    pub fn keep_books(&self, redis: &Arc<BooksRedis>) -> Arc<Bookkeeper> {
        let keeper = Bookkeeper::start(redis, &self.store);
        for bridge in self.bridges.borrow_mut().iter_mut() {
            *bridge = Rc::new(bridge_on(&self.store, &self.relay).with(keeper.clone()));
        }
        keeper
    }

    fn any_bridge(&self) -> Rc<Bridge<MemoryStore>> {
        self.bridges.borrow()[self.below(BRIDGES as u64) as usize].clone()
    }

    /// Says whether the purge is in force.
    pub async fn purge(&self, body: Value) -> bool {
        let purge = Purge::parse(body.to_string().as_bytes()).unwrap();
        matches!(
            timeout(ms(2000), self.any_bridge().purge(&purge)).await,
            Ok(Ok(_))
        )
    }

    pub(crate) async fn call_backend(&self, headers: &Headers, body: &[u8]) -> (Headers, Vec<u8>) {
        let (headers, body, delay) = self.ask_backend(headers, body);
        sleep(delay).await;
        (headers, body)
    }

    /// With how long its answer is to take.
    pub(crate) fn ask_backend(
        &self,
        headers: &Headers,
        body: &[u8],
    ) -> (Headers, Vec<u8>, Duration) {
        self.calls.update(|calls| calls + 1);
        let answer = self.backend.borrow()(&Call {
            number: self.calls.get(),
            tenant: String::from_utf8_lossy(headers.first("x-tenant-id").unwrap()).into_owned(),
            body: serde_json::from_slice(body).unwrap(),
        });
        let mut headers = Headers::from_iter(answer.headers);
        headers.push(":status", answer.status.to_string());
        headers.push("content-type", "application/json");
        (
            headers,
            answer
                .spelled
                .unwrap_or_else(|| answer.body.to_string())
                .into_bytes(),
            answer.delay,
        )
    }

    /// A bridge goes on serving a batch whose sender has given up.
    pub(crate) async fn call_bridge(self: Rc<Self>, body: &[u8]) -> Vec<u8> {
        let (mut batch, sent) = (Batch::decode(body).unwrap(), Instant::now());
        let is_aside = (batch
            .operations
            .iter()
            .flat_map(|operation| &operation.command))
        .any(Command::is_aside);
        (if is_aside {
            &self.asides
        } else {
            &self.batches
        })
        .update(|count| count + 1);
        let exchange = spawn_local(async move {
            self.weather.carry().await;
            self.change_batch.borrow()(&mut batch);
            let is_refetch = |operation: &&Operation| matches!(&operation.command, Some(Command::Store(fill)) if fill.is_refetch);
            let refetch = batch
                .operations
                .iter()
                .find(is_refetch)
                .map(|operation| operation.id);
            let mut replies = self.any_bridge().serve(batch).await;
            let is_stored = |reply: &OperationReply| {
                Some(reply.id) == refetch
                    && matches!(reply.result, Some(CommandResult::Stored(stored)) if stored.status() == StoreStatus::Stored)
            };
            self.refetches
                .update(|count| count + usize::from(replies.replies.iter().any(is_stored)));
            self.weather.carry().await;
            self.change_replies.borrow()(&mut replies, sent.elapsed());
            replies.encode_to_vec()
        });
        exchange.await.unwrap()
    }
}

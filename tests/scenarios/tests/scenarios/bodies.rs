//! What a request's body may take of a worker: its time, its memory and the slots that all share.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use prost::Message;
use ragweir::internal::{
    Effect, Filter, FleetClock, Headers, Incoming, RequestAction, Sample, StreamId, TICK, Time,
};
use ragweir::policy::Policy;
use ragweir_protocol::{Batch, CommandResult, OperationReply, Replies};
use ragweir_scenarios::SharedData;

use crate::policy;

/// A request whose body takes time to read: 20 ms for each megabyte.
struct Upload<'a> {
    tenant: &'static str,
    headers: &'a [(&'a str, &'a str)],
    /// How much of the body Envoy has received.
    size: usize,
    clock: &'a Cell<Time>,
}

impl Incoming for Upload<'_> {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        self.headers().first(name).map(<[u8]>::to_vec)
    }

    fn headers(&self) -> Headers {
        let usual = [
            (":method", "POST"),
            (":path", "/ask"),
            ("x-tenant-id", self.tenant),
        ];
        usual.iter().chain(self.headers).copied().collect()
    }

    fn property(&self, path: &[&str]) -> Option<Vec<u8>> {
        let headers = self.headers();
        let head: usize = (headers.iter().map(|(name, value)| name.len() + value.len())).sum();
        (path == ["request", "total_size"])
            .then(|| ((head + self.size) as u64).to_le_bytes().into())
    }

    fn body(&self, part: Range<usize>) -> Option<Vec<u8>> {
        let took = Duration::from_nanos(20 * part.len() as u64);
        self.clock.update(|now| now + took);
        Some(vec![b'x'; part.len()])
    }
}

/// What a bridge without accounts says to a batch that is only about them.
fn no_accounts(batch: &[u8]) -> Option<Vec<u8>> {
    let operation = Batch::decode(batch).unwrap().operations.pop()?;
    let reply = OperationReply {
        id: operation.id,
        result: Some(CommandResult::Unsupported(())),
    };
    let replies = Replies {
        replies: vec![reply],
        ..Replies::default()
    };
    operation
        .command?
        .is_aside()
        .then(|| replies.encode_to_vec())
}

struct Envoy {
    filter: Filter,
    clock: Cell<Time>,
}

impl Envoy {
    fn new(policy: &str) -> Self {
        Self {
            filter: Filter::new(
                Policy::parse(policy).unwrap(),
                Rc::<SharedData>::default().setup(1, FleetClock::new(0, Time::from_micros(0))),
            ),
            clock: Cell::new(Time::from_micros(0)),
        }
    }

    fn open(&mut self, id: StreamId, tenant: &'static str, headers: &[(&str, &str)]) {
        let clock = &self.clock;
        let upload = Upload {
            tenant,
            headers,
            size: 0,
            clock,
        };
        self.filter
            .request_headers(|| clock.get(), id, &upload, false);
    }

    fn send(&mut self, id: StreamId, size: usize, ended: bool) -> RequestAction {
        let clock = &self.clock;
        let upload = Upload {
            tenant: "",
            headers: &[],
            size,
            clock,
        };
        (self.filter).request_body(|| clock.get(), id, &upload, Some(size), ended)
    }

    /// Lets `time` pass and ticks, with `size` bytes of each late body received.
    /// Returns the streams that had their turn, and how many callouts were made.
    fn tick(&mut self, time: Duration, size: usize) -> (Vec<StreamId>, usize) {
        let (clock, filter) = (&self.clock, &mut self.filter);
        let upload = Upload {
            tenant: "",
            headers: &[],
            size,
            clock,
        };
        clock.update(|now| now + time);
        filter.tick(clock.get());
        let mut turns = Vec::new();
        while let Some(id) = filter.next_waiting_body() {
            filter.read_waiting_body(|| clock.get(), id, &upload);
            turns.push(id);
        }
        let mut callouts = 0;
        while filter.has_work() {
            filter.new_tick_period();
            for effect in filter.drain(clock.get()) {
                match effect {
                    Effect::Revisit(id) => filter.body_overdue(id, &upload),
                    Effect::Call(callout) => match no_accounts(&callout.body) {
                        Some(reply) => filter.callout_answered(
                            clock.get(),
                            callout.id,
                            &Headers::from_iter([(":status", "200")]),
                            reply.into(),
                        ),
                        None => callouts += 1,
                    },
                    _ => {}
                }
            }
        }
        (turns, callouts)
    }
}

#[test]
fn large_bodies_are_read_in_turns_and_a_neighbours_goes_first() {
    let mut envoy = Envoy::new(&policy("", "", "ttl: 1m"));
    // Its first request has the worker learn the tenants' settings.
    envoy.open(100, "quiet", &[]);
    envoy.send(100, 10, true);
    envoy.tick(Duration::ZERO, 0);
    for id in 1..=20 {
        envoy.open(id, "loud", &[]);
        envoy.send(id, 400_000, true);
    }
    envoy.open(21, "quiet", &[]);
    assert!(matches!(envoy.send(21, 20_000, true), RequestAction::Hold));
    envoy.open(22, "quiet", &[]);
    assert!(matches!(envoy.send(22, 500, true), RequestAction::Continue));
    assert!(envoy.clock.get().since(Time::from_micros(0)) < Duration::from_millis(10));

    let quick = envoy.filter.new_tick_period().unwrap();
    assert!(quick < TICK / 10);
    assert_eq!(envoy.tick(quick, 0).0, [21, 2]);
    (envoy.filter).stream_ended(envoy.clock.get(), 3, &Sample::default());
    for id in 4..=20 {
        assert_eq!(envoy.tick(quick, 0).0, [id]);
    }

    envoy.tick(TICK, 0);
    envoy.filter.tick(envoy.clock.get() + TICK);
    assert!(
        envoy
            .filter
            .new_tick_period()
            .is_none_or(|period| period == TICK)
    );
    envoy.open(23, "loud", &[]);
    assert!(matches!(
        envoy.send(23, 400_000, true),
        RequestAction::Continue
    ));
}

#[test]
fn a_tenants_stalled_uploads_leave_room_for_a_neighbours() {
    const SIZE: usize = 500_000;
    let mut envoy = Envoy::new(&policy("", "", "ttl: 1m"));
    let stall = |envoy: &mut Envoy, id, tenant| {
        envoy.open(id, tenant, &[]);
        match envoy.send(id, SIZE, false) {
            RequestAction::Reply(reply) => {
                assert!(reply.status == 503 && reply.headers.has("retry-after"));
                false
            }
            _ => true,
        }
    };
    let held = (1..2000)
        .filter(|&id| stall(&mut envoy, id, "loud"))
        .count();
    assert_eq!(held, (128 << 20) / SIZE);
    assert!((2000..2100).all(|id| stall(&mut envoy, id, "quiet")));

    for id in 1..2100 {
        (envoy.filter).stream_ended(envoy.clock.get(), id, &Sample::default());
    }
    assert!((3000..3200).all(|id| stall(&mut envoy, id, "loud")));
}

#[test]
fn headers_alone_take_nothing_that_tenants_share() {
    let excuses: [&[_]; 4] = [
        &[],
        &[("content-length", "59999999")],
        &[("content-type", "multipart/form-data")],
        &[("content-encoding", "gzip")],
    ];
    for limit in ["concurrent: 1", "llm_tokens: 1000/min"] {
        let limits = format!("limits: {{ gpu: {{ {limit}, all_tenants: true }} }}");
        for (headers, cache) in excuses.into_iter().flat_map(|h| [(h, ""), (h, "ttl: 1m")]) {
            let mut envoy = Envoy::new(&policy(&limits, "limits: [gpu]", cache));
            envoy.open(1, "loud", headers);
            assert_eq!(envoy.tick(Duration::from_secs(60), 0).1, 0);
            envoy.send(1, 10, false);
            assert_eq!(envoy.tick(Duration::from_secs(60), 10).1, 0);
            envoy.send(1, 20, true);
            // A limit on tokens must read the body, which is no gzip.
            let is_refused = limit.starts_with("llm") && headers == excuses[3];
            assert_eq!(
                envoy.tick(TICK, 20).1,
                usize::from(!is_refused),
                "{limit} {headers:?} {cache}"
            );
        }
    }
}

#[test]
fn a_body_that_envoy_holds_back_is_given_up_on() {
    let limits = "limits: { gpu: { concurrent: 1, all_tenants: true } }";
    let mut envoy = Envoy::new(&policy(limits, "limits: [gpu]", "ttl: 1m"));
    envoy.open(1, "acme", &[]);
    assert_eq!(envoy.tick(Duration::from_secs(1), 10).1, 0);
    assert_eq!(envoy.tick(Duration::from_secs(2), 10).1, 1);
}

#[test]
fn only_a_route_that_may_speak_grpc_admits_it_without_a_body() {
    let limits = "limits: { gpu: { concurrent: 1, all_tenants: true } }";
    for (api, callouts) in [("json", 1), ("openai-chat", 0)] {
        let mut envoy = Envoy::new(&policy(limits, &format!("limits: [gpu], api: {api}"), ""));
        envoy.open(1, "loud", &[("content-type", "application/grpc")]);
        assert_eq!(envoy.tick(TICK, 0).1, callouts, "{api}");
    }
}

#[test]
fn an_upload_that_has_been_passed_on_holds_its_room_until_the_backend_answers() {
    let top = "max_body: 64MiB, limits: { gpu: { concurrent: 1000 } }";
    let mut envoy = Envoy::new(&policy(top, "limits: [gpu]", "ttl: 1m"));
    let is_taken = |envoy: &mut Envoy, id| {
        envoy.open(id, "acme", &[]);
        let action = envoy.send(id, (64 << 20) + 1, false);
        // No bridge answers, so it is admitted as in an outage, between two chunks.
        for _ in 0..20 {
            envoy.tick(TICK, 0);
        }
        matches!(action, RequestAction::Hold)
    };
    assert!(is_taken(&mut envoy, 1));
    assert!(!is_taken(&mut envoy, 2));
    let answer = Headers::from_iter([(":status", "200")]);
    (envoy.filter).response_headers(envoy.clock.get(), 1, &answer, false);
    assert!(is_taken(&mut envoy, 3));
}

//! The link to the bridge: batching, deadlines and the breaker. Every command completes exactly
//! once, and never within the call that asked for it.
//!
//! A command fails only on evidence about the bridge or Redis. One that is held up in this worker is
//! shed instead, and one that is merely slow is waited for.
//!
//! - The link counts its waits in ticks, of which a busy worker gets one for each turn of its loop. Otherwise
//!   the worker's own queue looks like an outage.
//! - A batch fails only if pings go unanswered too, or it is lost. Otherwise a distant Redis or a large answer
//!   turns the cache and the limits off.
//! - The bridge takes any recent reply of a Redis that is no Cluster for a sign of life. Otherwise one worker's
//!   backlog looks like an outage to another.
//! - Only so much is on its way to the bridge, and what waits too long for room is **shed** with a 503.
//!   Otherwise one tenant's backlog stands in front of everyone.
//! - A lookup says how large an entry it is ready for, and large ones go alone, on a second connection to
//!   Redis. Otherwise small replies wait behind megabytes.

mod breaker;
mod clock;
mod deadline;
mod lane;
mod outbox;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use ragweir_protocol::{
    Batch, Command, Digest, LARGE_ANSWER, Lookup, Operation, OperationReply, Position, Replies,
    VERSION, millis,
};

use self::breaker::Breaker;
pub use self::clock::FleetClock;
use self::deadline::{Deadline, Wait, longest_wait};
use self::lane::{LARGE_PATIENCE, Lane, silence_shows_outage};
use self::outbox::{Outbox, Queued};
use super::cache::Marks;
use super::response::{CommandId, Response};
use crate::time::Time;

/// The id of every ping. No batch has it.
const PING: u64 = 0;

/// Envoy times a callout out by the clock, so it does so only this long after the link would have.
const OWN_DELAY: Duration = Duration::from_secs(10);

const BRIDGE_IS_SILENT: &str = "the bridge did not answer within bridge.timeout";
const REDIS_IS_SILENT: &str = "the bridge got no answer from Redis";

pub struct Link<A> {
    timeout: Duration,
    last_id: u64,
    outbox: Outbox<A>,
    sent: BTreeMap<u64, Sent<A>>,
    completed: VecDeque<(A, CommandId, Completion)>,
    /// Redis has answered something since the last tick.
    heard: bool,
    ping_is_due: bool,
    /// What the pings have shown since Redis last answered.
    silence: &'static str,
    breaker: Breaker,
    clock: Option<FleetClock>,
}

#[cfg_attr(
    target_pointer_width = "64",
    expect(clippy::large_enum_variant, reason = "nearly all are responses")
)]
pub enum Completion {
    Response(Response),
    /// It could not be served in time, for no fault of the bridge.
    Shed,
}

impl Completion {
    const FAILED: Self = Self::Response(Response::NONE);

    /// For whoever only asks again later.
    pub fn response(self) -> Response {
        match self {
            Self::Response(response) => response,
            Self::Shed => Response::NONE,
        }
    }
}

struct Sent<A> {
    at: Time,
    deadline: Deadline,
    envoy_gives_up: Time,
    since: Position,
    commands: Vec<SentCommand<A>>,
}

struct SentCommand<A> {
    id: u64,
    lane: Lane,
    shows_outage: bool,
    addressee: Option<A>,
}

pub struct Outgoing {
    pub id: u64,
    pub body: Vec<u8>,
    pub timeout: Duration,
}

impl<A> Link<A> {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            last_id: PING,
            outbox: Outbox::new(longest_wait(timeout)),
            sent: BTreeMap::new(),
            completed: VecDeque::new(),
            heard: false,
            ping_is_due: false,
            silence: BRIDGE_IS_SILENT,
            breaker: Breaker::default(),
            clock: None,
        }
    }

    pub fn is_down(&self) -> bool {
        self.breaker.is_open()
    }

    /// `None` until a bridge has told the time.
    pub fn clock(&self) -> Option<FleetClock> {
        self.clock
    }

    pub fn ask(&mut self, command: Command, tenant: &Rc<str>, addressee: A) -> CommandId {
        if self.is_down() {
            return self.fail(addressee);
        }
        let (lane, operation) = (Lane::of(&command), self.operation(command));
        let queued = Queued {
            operation,
            lane,
            addressee: Some(addressee),
        };
        self.outbox.push(tenant, queued);
        self.last_id
    }

    /// Fails without asking, for whoever has waited in vain once already. That comes no sooner than a
    /// response would, so a call that is just ending has given back its slot and tokens by then.
    pub fn fail(&mut self, addressee: A) -> CommandId {
        self.last_id += 1;
        (self.completed).push_back((addressee, self.last_id, Completion::FAILED));
        self.last_id
    }

    /// For a command whose reply nobody needs.
    pub fn tell(&mut self, command: Command) {
        if !self.is_down() {
            self.send_express(command);
        }
    }

    fn send_express(&mut self, command: Command) {
        let operation = self.operation(command);
        self.outbox.push_ready(Queued {
            operation,
            lane: Lane::Express,
            addressee: None,
        });
    }

    fn operation(&mut self, command: Command) -> Operation {
        self.last_id += 1;
        Operation {
            id: self.last_id,
            command: Some(command),
        }
    }

    pub fn next_completion(&mut self) -> Option<(A, CommandId, Completion)> {
        self.completed.pop_front()
    }

    pub fn has_work(&self) -> bool {
        self.outbox.has_ready() || self.ping_is_due || !self.completed.is_empty()
    }

    pub fn is_waiting(&self) -> bool {
        !self.sent.is_empty()
    }

    /// A reply is on its way that will bring marks which are recent at `then`.
    pub fn asked_since(&self, then: Time) -> bool {
        let last = || self.sent.values().rfind(|sent| !sent.is_aside());
        self.outbox.has_batch() || last().is_some_and(|sent| sent.at >= then)
    }

    pub fn next_batch(&mut self, since: Position, now: Time) -> Option<Outgoing> {
        if std::mem::take(&mut self.ping_is_due) {
            let ping = Batch {
                ping: true,
                ..Batch::default()
            };
            return Some(Outgoing::new(PING, ping, self.timeout));
        }
        let queued = self.outbox.next_batch();
        let lane = queued.first()?.lane;
        let (hold, longest) = (lane.hold(), longest_wait(self.timeout) + lane.transfer());
        let apart = |queued: Queued<A>| {
            let command = SentCommand {
                id: queued.operation.id,
                lane: queued.lane,
                shows_outage: queued
                    .operation
                    .command
                    .as_ref()
                    .is_none_or(silence_shows_outage),
                addressee: queued.addressee,
            };
            (queued.operation, command)
        };
        let (operations, commands) = queued.into_iter().map(apart).unzip();
        let batch = Batch {
            since,
            operations,
            ..Batch::default()
        };
        self.last_id += 1;
        let outgoing = Outgoing::new(self.last_id, batch, hold + longest);
        let sent = Sent {
            at: now,
            deadline: Deadline::new(now + hold, longest, self.timeout),
            envoy_gives_up: now + hold + longest + OWN_DELAY / 2,
            since,
            commands,
        };
        self.sent.insert(outgoing.id, sent);
        Some(outgoing)
    }

    /// `status` is `None` if Envoy could not make the call.
    pub fn answered(
        &mut self,
        now: Time,
        id: u64,
        status: Option<u64>,
        body: Bytes,
        marks: &mut Marks,
    ) {
        let replies = decode(status, body);
        match &replies {
            Ok(replies) if replies.pong || replies.marks.is_some() => {
                (self.heard, self.silence) = (true, BRIDGE_IS_SILENT);
                let reading = replies.marks.as_ref().map_or(0, |marks| marks.clock_ms);
                self.clock = FleetClock::learn(self.clock, reading, now);
            }
            Ok(replies) if replies.replies.is_empty() => self.silence = REDIS_IS_SILENT,

            _ => {}
        }
        let Some(sent) = self.sent.remove(&id) else {
            return;
        };
        match replies {
            Ok(replies) if sent.was_crowded_out(&replies, now) => {
                self.complete(sent, |_, _| Completion::Shed)
            }
            Ok(replies) => self.served(sent, replies, marks),
            // The worker was too busy even to count the wait.
            Err(_) if status == Some(504) && now >= sent.envoy_gives_up => {
                self.complete(sent, |_, _| Completion::Shed)
            }
            Err(cause) => self.failed(sent, cause),
        }
    }

    fn served(&mut self, sent: Sent<A>, replies: Replies, marks: &mut Marks) {
        let has_marks = replies.marks.is_some();
        if let Some(news) = replies.marks {
            marks.learn(news, sent.since, sent.at);
        }
        let (mut replies, at) = (replies.replies.into_iter().peekable(), sent.at);
        let (is_aside, mut is_whole) = (sent.is_aside(), true);
        self.complete(sent, |id, shows_outage| {
            let reply = replies.next_if(|reply: &OperationReply| reply.id == id);
            let result = reply.and_then(|reply| reply.result);
            is_whole &= result.is_some() || !shows_outage;
            Completion::Response(Response { result, sent: at })
        });
        match (is_whole, has_marks) {
            (true, true) => self.breaker.succeeded(),
            (true, false) if is_aside => {}
            _ => self.note_failure(REDIS_IS_SILENT.to_owned()),
        }
    }

    fn failed(&mut self, sent: Sent<A>, cause: String) {
        // A worker announces its policy while it is idle too, and is in no outage for that.
        if !sent.is_aside() || sent.commands.iter().any(|command| command.shows_outage) {
            self.note_failure(cause);
        }
        self.complete(sent, |_, _| Completion::FAILED);
    }

    fn note_failure(&mut self, cause: String) {
        self.breaker.failed(cause);
        if self.is_down() {
            let waiting = self.outbox.clear_waiting();
            self.give_up(waiting, || Completion::FAILED);
        }
    }

    fn complete(
        &mut self,
        sent: Sent<A>,
        mut completion: impl FnMut(CommandId, bool) -> Completion,
    ) {
        (self.outbox).completed(sent.commands.iter().map(|command| command.lane));
        for command in sent.commands {
            let (id, completion) = (command.id, completion(command.id, command.shows_outage));
            (self.completed).extend(
                command
                    .addressee
                    .map(|addressee| (addressee, id, completion)),
            );
        }
    }

    fn give_up(&mut self, unsent: Vec<Queued<A>>, completion: impl Fn() -> Completion) {
        let completed =
            |queued: Queued<A>| Some((queued.addressee?, queued.operation.id, completion()));
        self.completed
            .extend(unsent.into_iter().filter_map(completed));
    }

    /// Returns a line for the log when the link has failed or is mended.
    pub fn tick(&mut self, now: Time) -> Option<String> {
        let (heard, mut overdue) = (std::mem::take(&mut self.heard), Vec::new());
        for (&id, sent) in &mut self.sent {
            match sent.deadline.tick(now, heard) {
                Wait::Calm => {}
                Wait::Doubtful => self.ping_is_due = true,
                Wait::Silent => overdue.push((id, self.silence)),
                Wait::Lost => overdue.push((id, "a bridge left a batch unanswered")),
            }
        }
        for (id, cause) in overdue {
            if let Some(sent) = self.sent.remove(&id) {
                self.failed(sent, cause.to_owned());
            }
        }
        let shed = self.outbox.tick();
        self.give_up(shed, || Completion::Shed);
        if self.breaker.takes_probe(now) {
            // A lookup needs both the log's Redis and the cache's.
            self.send_express(Command::Lookup(Lookup {
                key: Bytes::copy_from_slice(&Digest::default()),
                most_bytes: LARGE_ANSWER as u32,
                ..Lookup::default()
            }));
        }
        self.breaker.news(now)
    }
}

impl<A> Sent<A> {
    /// That of its command, if it has only one.
    fn sole_lane(&self) -> Option<Lane> {
        let first = self.commands.first()?;
        (self.commands.len() == 1).then_some(first.lane)
    }

    fn is_aside(&self) -> bool {
        matches!(self.sole_lane(), Some(Lane::Aside))
    }

    /// Redis is there, and the bridge has waited long for this large answer's turn. A failure is quick.
    fn was_crowded_out(&self, replies: &Replies, now: Time) -> bool {
        matches!(self.sole_lane(), Some(Lane::Large(_)))
            && replies.replies.is_empty()
            && replies.marks.is_some()
            && now >= self.at + LARGE_PATIENCE
    }
}

impl Outgoing {
    /// The bridge may spend `allowed` on it.
    fn new(id: u64, batch: Batch, allowed: Duration) -> Self {
        let batch = Batch {
            version: VERSION,
            timeout_ms: millis(allowed),
            ..batch
        };
        Self {
            id,
            body: batch.encode_to_vec(),
            timeout: allowed + OWN_DELAY,
        }
    }
}

fn decode(status: Option<u64>, body: Bytes) -> Result<Replies, String> {
    let cause = match status {
        Some(200) => match Replies::decode(body) {
            Ok(replies) => return Ok(replies),
            Err(_) => "the bridge's cluster leads to something else",
        },
        Some(401) => "the bridge refused this gateway's RAGWEIR_BRIDGE_SECRET",
        Some(503) => "the bridge cannot be reached",
        Some(status) => return Err(format!("the bridge answered {status}")),
        None => "the bridge was not reached; is bridge.cluster a cluster of this Envoy?",
    };
    Err(cause.to_owned())
}

//! A call that the worker makes in its client's place, so that it outlives that client. Its answer goes to
//! the relay, from which the first client and every follower read it.

use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{
    Command, CommandResult, LARGEST_ANSWER, LEASE, LIVE_WINDOW, OpenStream, Position, Published,
    StreamEnd, StreamHead,
};

use super::publisher::Publisher;
use crate::answer::{Finish, Watcher};
use crate::denial::Denial;
use crate::headers::{Headers, OF_COMPRESSED_BYTES};
use crate::pool::Loan;
use crate::reply::{KEY_HEADER, Reply};
use crate::time::Time;
use crate::worker::effect::{CALL_HEADER, Callout, CalloutId, Decision, LIVE_CLUSTER, RequestId};
use crate::worker::event::{Addressee, CallId, Departure, LiveEvent, Order, Reach, RequestEvent};
use crate::worker::info::RequestInfo;
use crate::worker::response::Response;
use crate::worker::services::Services;

/// As long as the printed config lets any answer take.
const TIMEOUT: Duration = Duration::from_secs(3600);

pub struct LiveCall {
    call: CallId,
    /// Names the call to the tap, among those of all filters in this worker.
    tap: u64,
    born: Position,
    first: First,
    publisher: Publisher,
    /// The response is worth relaying. Any other is given to the first client in one piece.
    streams: bool,
    is_offered: bool,
    /// When Redis last had all of the stream, and so could say whether anybody follows it elsewhere.
    kept: Time,
    /// The start of an event, which is published once it is known to hold nothing personal.
    unjudged: Vec<u8>,
}

/// The client whose request the backend has.
enum First {
    /// It is held, and the response is collected, until the relay is known to have the stream.
    Held {
        request: RequestId,
        head: Option<Reply>,
        body: Vec<u8>,
        loan: Loan,
    },
    Relayed,
    Gone,
}

/// What an event means for the call.
pub enum Progress {
    None,
    Began(Box<Watcher>),
    /// The watcher has been fed.
    WentOn,
    Stopped(Departure),
    /// The relay or Envoy cannot make it live, and its client still waits.
    NotLive,
}

impl LiveCall {
    /// Asks the relay for a stream. `None` if the call is not to be live.
    pub fn open(order: &Order, services: &mut Services) -> Option<Box<Self>> {
        let (info, request) = (&order.info, order.client()?);
        let fill = order.fill.as_ref().filter(|fill| fill.flight.is_some())?;
        let born = fill
            .born
            .filter(|_| info.live.is_some() && order.reach == Reach::Bridge)?;
        let open = OpenStream {
            key: Bytes::copy_from_slice(&fill.key),
            tenant: info.tenant.to_string(),
        };
        services.link.ask(
            Command::OpenStream(open),
            &info.tenant,
            Addressee::OpenStream(order.id),
        );
        Some(Box::new(Self {
            call: order.id,
            tap: services.token(),
            born,
            first: First::Held {
                request,
                head: None,
                body: Vec::new(),
                loan: services.capacity.memory.answers.open(&info.tenant),
            },
            publisher: Publisher::new(info.tenant.clone()),
            streams: false,
            is_offered: false,
            kept: services.now,
            unjudged: Vec::new(),
        }))
    }

    /// `watcher` is the call's, while its response is arriving.
    pub fn hear(
        &mut self,
        event: LiveEvent,
        watcher: Option<&mut Watcher>,
        order: &Order,
        services: &mut Services,
    ) -> Progress {
        match (event, watcher) {
            (LiveEvent::Opened(response), _) if !self.is_over() => self
                .send(response, order, services)
                .unwrap_or(Progress::NotLive),
            (LiveEvent::Untapped, _) if services.mail.awaiting_tap.remove(&self.tap).is_some() => {
                services.report.no_tap(services.now);
                self.publisher.give_up();
                match self.has_first_client() {
                    true => Progress::NotLive,
                    false => Progress::Stopped(Departure::of_client(false)),
                }
            }
            (
                LiveEvent::TapBegan {
                    headers,
                    added,
                    mut watcher,
                },
                None,
            ) => {
                self.began(&headers, &added, &mut watcher, services);
                Progress::Began(watcher)
            }
            (LiveEvent::TapWentOn { chunk, ended }, Some(watcher)) => {
                self.went_on(&chunk, ended, watcher, &order.info, services);
                Progress::WentOn
            }
            (LiveEvent::TapClosed, _) => Progress::Stopped(Departure::CUT),
            (LiveEvent::Published(reply), _) => match self.published(reply, services) {
                true => Progress::None,
                false => Progress::Stopped(Departure::of_client(true)),
            },
            _ => Progress::None,
        }
    }

    /// Sends the request, if the relay has opened a stream.
    fn send(
        &mut self,
        opened: Response,
        order: &Order,
        services: &mut Services,
    ) -> Option<Progress> {
        let (Some(CommandResult::Stream(stream)), Some(saved)) = (opened.result, &order.info.live)
        else {
            return None;
        };
        self.publisher.token = Some(stream.token).filter(|token| !token.is_empty())?;
        self.kept = services.now;
        let mut headers = order.headers_to_send(saved);
        headers.write(CALL_HEADER, |out| _ = out.number(self.tap));
        services.mail.callouts.push(Callout {
            id: CalloutId::Live(self.call),
            cluster: LIVE_CLUSTER.to_owned(),
            headers,
            body: order.info.body_to_send(saved),
            timeout: TIMEOUT,
        });
        services.mail.awaiting_tap.insert(self.tap, self.call);
        Some(Progress::None)
    }

    pub fn has_first_client(&self) -> bool {
        !matches!(self.first, First::Gone)
    }

    /// Nothing is left to publish.
    pub fn is_over(&self) -> bool {
        self.publisher.is_over()
    }

    /// `added` are ragweir's own headers.
    fn began(
        &mut self,
        headers: &Headers,
        added: &Headers,
        watcher: &mut Watcher,
        services: &mut Services,
    ) {
        let mut remove = vec![KEY_HEADER];
        if watcher.is_gzip() {
            watcher.hand_on_inflated();
            remove.extend(OF_COMPRESSED_BYTES);
        }
        if let First::Held { head, .. } = &mut self.first {
            *head = Some(Reply {
                status: watcher.status(),
                headers: headers.passed_on(added, &remove),
                body: Default::default(),
            });
        }
        self.streams = watcher.status() == 200 && !headers.has("content-length");
        self.publisher.is_private =
            !self.streams || watcher.obstacle().is_some() || headers.codings().next().is_some();
        self.renew(services);
    }

    /// Feeds the watcher.
    fn went_on(
        &mut self,
        chunk: &[u8],
        ended: bool,
        watcher: &mut Watcher,
        info: &RequestInfo,
        services: &mut Services,
    ) {
        for line in chunk.split_inclusive(|&byte| byte == b'\n') {
            match watcher.feed(line, false) {
                Ok(handed_on) if watcher.hands_on() => self.unjudged.extend(handed_on),
                Err(_) if watcher.hands_on() => watcher.end(Finish::Cut),
                _ => self.unjudged.extend_from_slice(line),
            }
            self.publisher.is_private |=
                watcher.is_personal(&info.sessions) || self.unjudged.len() > LIVE_WINDOW;
            if self.publisher.is_private || (line.ends_with(b"\n") && watcher.is_between_events()) {
                self.pass_on(services);
            }
        }
        if ended {
            self.unjudged
                .extend(watcher.feed(&[], true).unwrap_or_default());
            return;
        }
        match watcher.head_of_storable_stream() {
            Some(headers)
                if !self.is_offered && !self.publisher.is_private && watcher.has_had_an_event() =>
            {
                (self.is_offered, self.publisher.head) = (
                    true,
                    Some(StreamHead {
                        born: self.born,
                        headers: headers.to_vec(),
                    }),
                );
            }
            None if self.is_offered => self.publisher.is_closed = true,
            _ => {}
        }
        self.publisher.flush(self.call, services);
    }

    fn pass_on(&mut self, services: &mut Services) {
        let bytes = std::mem::take(&mut self.unjudged);
        if self.streams {
            self.publisher.add(&bytes);
        }
        if let First::Held { body, loan, .. } = &mut self.first {
            body.extend_from_slice(&bytes);
            if body.len() > LARGEST_ANSWER || !loan.grow(bytes.len()) {
                let refusal = services.overloaded();
                self.decide(|_, _| refusal, services);
            }
        }
    }

    /// The response is over, or nobody listens any more.
    pub fn end(&mut self, watcher: &Watcher, info: &RequestInfo, services: &mut Services) {
        self.publisher.is_private |= watcher.is_personal(&info.sessions);
        let is_whole = watcher.is_unbroken();
        // Its own client gets what the backend sent. Nobody else may take that for a whole answer.
        self.publisher.is_private |= is_whole && watcher.lacks_ending();
        // Of an event that was cut off, nothing is known.
        if is_whole || self.publisher.is_private {
            self.pass_on(services);
        }
        self.publisher.end = if is_whole {
            StreamEnd::Whole
        } else {
            StreamEnd::Cut
        };
        self.publisher.flush(self.call, services);
        let whole = |head: Option<Reply>, body: Vec<u8>| {
            head.filter(|_| is_whole).map(|head| Reply {
                body: body.into(),
                ..head
            })
        };
        self.decide(
            |head, body| {
                Decision::Reply(
                    whole(head, body).unwrap_or_else(|| Reply::denied(&Denial::StreamLost)),
                )
            },
            services,
        );
        services.mail.awaiting_tap.remove(&self.tap);
        services.mail.ended_taps.push(self.call);
    }

    /// Only if the first client is still held.
    fn decide(
        &mut self,
        decision: impl FnOnce(Option<Reply>, Vec<u8>) -> Decision,
        services: &mut Services,
    ) {
        self.first = match std::mem::replace(&mut self.first, First::Gone) {
            First::Held {
                request,
                head,
                body,
                ..
            } => {
                let decision = decision(head, body);
                let first = if matches!(decision, Decision::Relay(..)) {
                    First::Relayed
                } else {
                    First::Gone
                };
                services
                    .mail
                    .tell_request(request, RequestEvent::Decided(decision));
                first
            }
            first => first,
        };
    }

    /// `None` if others may still be listening.
    pub fn client_left(&mut self, services: &mut Services) -> Option<Departure> {
        let is_sent = !self.publisher.token.is_empty();
        self.first = First::Gone;
        self.renew(services);
        (!is_sent || self.publisher.is_over()).then_some(Departure::of_client(is_sent))
    }

    /// Shows the relay that the call lives, and asks whether it is followed.
    pub fn renew(&mut self, services: &mut Services) {
        self.publisher.is_due = true;
        self.publisher.flush(self.call, services);
    }

    /// Says whether anybody may still be listening.
    fn published(&mut self, published: Option<Published>, services: &mut Services) -> bool {
        let Some(Published {
            is_kept,
            is_followed,
        }) = published
        else {
            self.publisher.failed(self.call, services);
            return self.has_first_client() || !self.publisher.is_over();
        };
        self.publisher.arrived();
        if is_kept {
            self.kept = services.now;
        }
        match &self.first {
            First::Held { .. } if !is_kept => self.publisher.give_up(),
            First::Held {
                head: Some(head), ..
            } if self.streams && !self.publisher.is_over() => {
                let relay = Decision::Relay(self.publisher.token.clone(), head.clone());
                self.decide(|_, _| relay, services);
            }
            _ => {}
        }
        // This reply may be older than the client's leaving, and another is then on its way.
        let is_outdated = self.publisher.is_due;
        let is_in_doubt = !is_kept && services.now.since(self.kept) < LEASE;
        self.publisher.flush(self.call, services);
        self.has_first_client()
            || is_followed
            || ((is_outdated || is_in_doubt) && !self.publisher.is_over())
    }
}

//! The relay for live streams. A filter cannot stream a reply, so it sends each client here.
//!
//! A worker publishes its call's answer to any bridge. That one gives each piece to its own listeners,
//! and records it in Redis for the other bridges and for whoever comes late. No request's text comes here.

mod broadcast;
mod recording;
mod registry;
mod token;

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use futures_util::future::BoxFuture;
use ragweir_bridge_core::{BridgeState, OptionalPart, Performing, RedisStore, Unavailable, digest};
use ragweir_protocol::{
    Command, CommandResult, Digest, LIVE_HEADER, LIVE_PATH, OpenStream, Publish, Published, Stream,
};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use self::broadcast::Broadcast;
use self::recording::Recordings;
use self::registry::Registry;
use self::token::{Role, StreamName, Tokens};

/// A tenant opens no further stream here once it holds more than is left of this.
const ROOM: usize = 256 << 20;
/// A bridge with listeners reads Redis at least this often, which also shows that they are there.
const LOOK_EVERY: Duration = Duration::from_millis(500);
const LONGEST_FOLLOW: Duration = Duration::from_secs(1);

pub struct Relay {
    recordings: Recordings,
    tokens: Tokens,
    broadcasts: Registry<Broadcast>,
    /// What Redis has announced, for a stream or a key.
    counts: Registry<watch::Sender<u64>>,
    /// Until a route has `live`, the bridge listens for no announcements.
    first_use: Notify,
}

impl Relay {
    pub fn new(state: Arc<BridgeState<RedisStore>>, secret: &str) -> Self {
        Self {
            recordings: Recordings(state),
            tokens: Tokens::new(secret),
            broadcasts: Registry::default(),
            counts: Registry::default(),
            first_use: Notify::new(),
        }
    }

    async fn open(&self, open: &OpenStream) -> Option<String> {
        let broadcasts = self.broadcasts.all();
        let held = broadcasts.iter().map(|stream| stream.bytes(&open.tenant));
        if held.map(|(all, own)| all + own).sum::<usize>() >= ROOM {
            return None;
        }
        let name = StreamName::new(*digest(&open.key).ok()?)?;
        self.recordings.open(&name).await?;
        Some(self.tokens.issue(&name, Role::First))
    }

    async fn publish(&self, publish: &Publish) -> Result<Published, Unavailable> {
        let token = publish.token.as_bytes();
        let (name, _) = self.tokens.read(token).ok_or(Unavailable)?;
        let here = self.broadcasts.get(&name.digest());
        // First, so that this bridge's listeners do not depend on Redis.
        if let Some(here) = &here {
            let piece = publish.piece.clone().map(|piece| (&*publish.tenant, piece));
            here.add(publish.number, piece);
        }
        let recorded = self.recordings.publish(&name, publish).await;
        let mut published = recorded.unwrap_or_default();
        published.is_followed |= here.is_some_and(|here| here.is_followed());
        Ok(published)
    }

    async fn follow(&self, key: &Digest) -> Stream {
        let (announced, _) = self.counts.get_or_make(*key);
        let mut changes = announced.subscribe();
        let mut found = self.recordings.find(key).await;
        if found.is_none() && timeout(LONGEST_FOLLOW, changes.changed()).await.is_ok() {
            found = self.recordings.find(key).await;
        }
        let stream = |(name, head)| Stream {
            token: self.tokens.issue(&name, Role::Follower),
            head: Some(head),
        };
        found.map(stream).unwrap_or_default()
    }

    async fn serve(State(relay): State<Arc<Self>>, headers: HeaderMap) -> Response {
        let Some((name, role)) = headers
            .get(LIVE_HEADER)
            .and_then(|token| relay.tokens.read(token.as_bytes()))
        else {
            return StatusCode::NOT_FOUND.into_response();
        };
        relay.first_use.notify_one();
        let (broadcast, is_new) = relay.broadcasts.get_or_make(name.digest());
        if is_new {
            tokio::spawn(relay.fetch_missing_pieces(name, Arc::downgrade(&broadcast)));
        }
        let body = Body::from_stream(broadcast.listen(role));
        ([(LIVE_HEADER, "1")], body).into_response()
    }

    /// Fetches the pieces that were not published to this bridge, for as long as anybody here listens.
    async fn fetch_missing_pieces(self: Arc<Self>, name: StreamName, broadcast: Weak<Broadcast>) {
        let (announced, _) = self.counts.get_or_make(name.digest());
        while let Some(here) = broadcast.upgrade().filter(|here| here.goes_on()) {
            let from = here.next();
            let pieces = self.recordings.read(&name, from, here.is_followed()).await;
            if let Some(pieces) = &pieces {
                here.add(from, None);
                for (number, (tenant, piece)) in (from..).zip(pieces) {
                    here.add(number, Some((tenant, piece.clone())));
                }
            }
            drop(here);
            let is_behind = |count: &u64| {
                pieces.is_some() && broadcast.upgrade().is_none_or(|here| *count > here.next())
            };
            // A read is bounded, so after one that brought pieces there may be more.
            if pieces.as_ref().is_none_or(Vec::is_empty) {
                _ = timeout(LOOK_EVERY, announced.subscribe().wait_for(is_behind)).await;
            }
        }
    }

    async fn hear_announcements(&self) {
        self.first_use.notified().await;
        let pass_on = |(name, count)| {
            if let Some(announced) = self.counts.get(&name) {
                announced.send_replace(count);
            }
        };
        self.recordings.subscribe().for_each(pass_on).await;
    }
}

impl OptionalPart for Relay {
    fn perform<'a>(&'a self, command: &'a Command, _: Instant) -> Option<Performing<'a>> {
        let performing: Performing<'a> = match command {
            Command::OpenStream(open) => Box::pin(async {
                Ok(CommandResult::Stream(Stream {
                    token: self.open(open).await.unwrap_or_default(),
                    head: None,
                }))
            }),
            Command::Publish(publish) => {
                Box::pin(async { self.publish(publish).await.map(CommandResult::Published) })
            }
            Command::Follow(key) => {
                Box::pin(async { Ok(CommandResult::Stream(self.follow(digest(key)?).await)) })
            }
            _ => return None,
        };
        self.first_use.notify_one();
        Some(performing)
    }

    fn background(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.hear_announcements())
    }

    fn envoy_routes(self: Arc<Self>) -> Router {
        Router::new()
            .route(LIVE_PATH, any(Self::serve))
            .with_state(self)
    }
}

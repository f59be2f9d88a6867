//! A stream in Redis, through which it reaches every bridge. Its pieces are sealed as entries are.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use ragweir_bridge_core::{BridgeState, Database, RedisStore, Script, Subscription};
use ragweir_protocol::entry::Entry;
use ragweir_protocol::{
    Answer, Digest, Hasher, LEASE, LIVE_WINDOW, Piece, Publish, Published, StreamHead, millis,
};
use redis::{Cmd, FromRedisValue};
use tokio::time::timeout;

use super::token::StreamName;

/// Carries a stream's digest and its count of pieces, or a key and 1 once its stream may be followed.
const CHANNEL: &str = "ragweir:live";
/// A stream's next piece waits meanwhile.
const PATIENCE: Duration = Duration::from_millis(500);

static LIVE: Script = Script::new(include_str!("live.lua"));

pub struct Recordings(pub Arc<BridgeState<RedisStore>>);

impl Recordings {
    /// Nothing here outlasts its call, so the keys need no migration. Another format gets other names.
    async fn run<T: FromRedisValue>(
        &self,
        action: &str,
        key: &Digest,
        id: Option<&[u8]>,
        rest: impl Fn(&mut Cmd),
    ) -> Option<T> {
        let current = format!("ragweir:live:1:{{{}}}", hex::encode(key));
        let stream = id.map(|id| format!("{current}:{}", hex::encode(id)));
        let store = &self.0.store;
        let running = store.run_script(Database::Cache, &LIVE, |command| {
            command.arg(1 + stream.iter().len());
            command.arg(&current).arg(&stream);
            rest(command.arg(action).arg(millis(LEASE)));
        });
        timeout(PATIENCE, running).await.ok()?.ok()
    }

    pub async fn open(&self, name: &StreamName) -> Option<()> {
        self.run("open", &name.key, Some(&name.id), |command| {
            _ = command.arg(&name.id)
        })
        .await
    }

    pub async fn publish(&self, name: &StreamName, publish: &Publish) -> Option<Published> {
        let pack = |number, born, answer| {
            let entry = Entry {
                born,
                tenant: publish.tenant.clone(),
                answer,
                ..Entry::default()
            };
            self.0.codec.pack(&place_of(name, number), &entry)
        };
        // The script takes no bytes for no piece, and for no head.
        let (mut packed_piece, mut packed_head) = (Vec::new(), Vec::new());
        if let Some(piece) = &publish.piece {
            let answer = Answer {
                body: piece.encode_to_vec().into(),
                ..Answer::default()
            };
            packed_piece = pack(Some(publish.number), Default::default(), answer)?;
        }
        if let Some(StreamHead { born, headers }) = publish.head.clone() {
            let answer = Answer {
                headers,
                ..Answer::default()
            };
            packed_head = pack(None, born, answer)?;
        }
        let published = self.run("publish", &name.key, Some(&name.id), |command| {
            command.arg(publish.number).arg(&name.id);
            command.arg(&packed_piece).arg(&packed_head);
            command.arg(publish.is_closed).arg(LIVE_WINDOW);
            command.arg(CHANNEL).arg(&name.key).arg(&name.digest());
        });
        published.await.map(|(is_kept, is_followed)| Published {
            is_kept,
            is_followed,
        })
    }

    /// The key's stream, if it may be followed. That it was asked for keeps its call going.
    pub async fn find(&self, key: &Digest) -> Option<(StreamName, StreamHead)> {
        let (id, head) = self
            .run::<Option<(Vec<u8>, Bytes)>>("find", key, None, |_| {})
            .await??;
        let name = StreamName {
            key: *key,
            id: id.try_into().ok()?,
        };
        let Entry { born, answer, .. } = self.unpack(&name, None, &head)?;
        let headers = answer.headers;
        Some((name, StreamHead { born, headers }))
    }

    /// Some of the pieces from `from` on, each with its tenant. `None` if Redis cannot give them.
    pub async fn read(
        &self,
        name: &StreamName,
        from: u64,
        is_followed: bool,
    ) -> Option<Vec<(String, Piece)>> {
        let packed = self.run::<Option<Vec<Bytes>>>("read", &name.key, Some(&name.id), |command| {
            _ = command.arg(from).arg(is_followed)
        });
        let unpack = |(number, packed)| {
            let entry = self.unpack(name, Some(number), &packed)?;
            Some((entry.tenant, Piece::decode(entry.answer.body).ok()?))
        };
        (from..).zip(packed.await??).map(unpack).collect()
    }

    fn unpack(&self, name: &StreamName, number: Option<u64>, packed: &Bytes) -> Option<Entry> {
        self.0.codec.unpack(&place_of(name, number), packed).ok()
    }

    pub fn subscribe(&self) -> Subscription<(Digest, u64)> {
        self.0.store.subscribe(Database::Cache, CHANNEL, |message| {
            let (&name, count) = message.split_first_chunk()?;
            Some((name, str::from_utf8(count).ok()?.parse().ok()?))
        })
    }
}

/// A piece, or the head, opens only where it was put.
fn place_of(name: &StreamName, number: Option<u64>) -> Digest {
    Hasher::new("live piece")
        .field(name.digest())
        .fields(number.map(u64::to_le_bytes))
        .finish()
}

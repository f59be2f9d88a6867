//! A stand-in for the relay, which loses nothing. The real one is tested through Envoy.

use std::collections::BTreeMap;
use std::sync::Mutex;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ragweir_bridge_core::{OptionalPart, Unavailable};
use ragweir_protocol::{
    Command, CommandResult, LEASE, Piece, Published, Stream, StreamEnd, StreamHead,
};
use tokio::time::{Instant, sleep};

use crate::weather::ms;

#[derive(Default)]
pub struct MemoryRelay(Mutex<Streams>);

#[derive(Default)]
struct Streams {
    all: Vec<Recorded>,
    current: BTreeMap<Bytes, usize>,
}

struct Recorded {
    pieces: Vec<Piece>,
    head: Option<StreamHead>,
    is_closed: bool,
    heard: Instant,
    wanted_until: Instant,
}

impl MemoryRelay {
    fn with<T>(&self, token: &str, act: impl FnOnce(&mut Recorded) -> T) -> T {
        act(&mut self.0.lock().unwrap().all[token
            .trim_start_matches("follower ")
            .parse::<usize>()
            .unwrap()])
    }

    /// What a client gets, and whether it ends as a whole answer does.
    pub async fn listen(&self, token: &str) -> (Vec<u8>, bool) {
        let is_follower = token.starts_with("follower");
        loop {
            let ended = self.with(token, |stream| {
                if is_follower {
                    stream.wanted_until = Instant::now() + LEASE;
                }
                let shown = stream
                    .pieces
                    .iter()
                    .take_while(|piece| !(piece.is_private && is_follower));
                let end = shown.clone().last().map_or(StreamEnd::NotYet, Piece::end);
                let is_over = end != StreamEnd::NotYet
                    || shown.clone().count() < stream.pieces.len()
                    || stream.heard.elapsed() > LEASE;
                is_over.then(|| {
                    (
                        shown.flat_map(|piece| piece.bytes.clone()).collect(),
                        end == StreamEnd::Whole,
                    )
                })
            });
            match ended {
                Some(ended) => return ended,
                None => sleep(ms(20)).await,
            }
        }
    }

    fn find(&self, key: &Bytes) -> Option<Stream> {
        let number = *self.0.lock().unwrap().current.get(key)?;
        self.with(&number.to_string(), |stream| {
            (!stream.is_closed && stream.heard.elapsed() < LEASE).then_some(())?;
            stream.wanted_until = Instant::now() + LEASE;
            Some(Stream {
                token: format!("follower {number}"),
                head: Some(stream.head.clone()?),
            })
        })
    }

    async fn serve(&self, command: &Command) -> CommandResult {
        match command {
            Command::OpenStream(open) => {
                let (Streams { all, current }, now) =
                    (&mut *self.0.lock().unwrap(), Instant::now());
                current.insert(open.key.clone(), all.len());
                all.push(Recorded {
                    pieces: Vec::new(),
                    head: None,
                    is_closed: false,
                    heard: now,
                    wanted_until: now,
                });
                CommandResult::Stream(Stream {
                    token: (all.len() - 1).to_string(),
                    head: None,
                })
            }
            Command::Publish(publish) => self.with(&publish.token, |stream| {
                assert!(
                    publish.number <= stream.pieces.len() as u64,
                    "a piece was left out"
                );
                stream.pieces.extend(
                    publish
                        .piece
                        .clone()
                        .filter(|_| publish.number == stream.pieces.len() as u64),
                );
                stream.head = stream.head.take().or(publish.head.clone());
                (stream.is_closed, stream.heard) =
                    (stream.is_closed || publish.is_closed, Instant::now());
                CommandResult::Published(Published {
                    is_kept: true,
                    is_followed: Instant::now() < stream.wanted_until,
                })
            }),
            Command::Follow(key) => {
                for _ in 0..50 {
                    match self.find(key) {
                        Some(stream) => return CommandResult::Stream(stream),
                        None => sleep(ms(20)).await,
                    }
                }
                CommandResult::Stream(Stream::default())
            }
            _ => CommandResult::Unsupported(()),
        }
    }
}

impl OptionalPart for MemoryRelay {
    fn perform<'a>(
        &'a self,
        command: &'a Command,
        _: Instant,
    ) -> Option<BoxFuture<'a, Result<CommandResult, Unavailable>>> {
        matches!(
            command,
            Command::OpenStream(_) | Command::Publish(_) | Command::Follow(_)
        )
        .then(|| Box::pin(async { Ok(self.serve(command).await) }) as _)
    }
}

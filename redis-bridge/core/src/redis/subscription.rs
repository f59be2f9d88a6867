//! Listens on a channel, to wake whoever waits. A message that goes unheard must only wake them late.
//!
//! It has a connection of its own, because Redis closes a subscriber's connection when 32 MiB wait to
//! be sent on it, as one batch of large answers can.

use std::sync::Arc;

use redis::{PushInfo, PushKind, Value};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::backoff::Backoff;
use super::connection::{is_forbidden, settings};
use super::finder::Finder;
use super::keeper::{CHECK_EVERY, CHECK_TIMEOUT};

pub struct Subscription<T> {
    heard: broadcast::Sender<T>,
    listening: watch::Receiver<bool>,
    listener: JoinHandle<()>,
}

impl<T: Clone + Send + 'static> Subscription<T> {
    /// Each try waits for `reachable`, so an outage costs no second stream of tries, and listening
    /// resumes as soon as commands do.
    pub(super) fn listen<F>(
        finder: Arc<Finder>,
        channel: &'static str,
        read: fn(&[u8]) -> Option<T>,
        reachable: impl Fn() -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send,
    {
        let heard = broadcast::Sender::new(1024);
        let (state, listening) = watch::channel(false);
        let announce = heard.clone();
        let listener = tokio::spawn(async move {
            let mut backoff = Backoff::new();
            loop {
                reachable().await;
                // The managed connection to the same Redis logs what is wrong.
                _ = listen(&finder, channel, read, announce.clone(), &state).await;
                let was_listening = state.send_replace(false);
                if was_listening {
                    backoff = Backoff::new();
                }
                backoff.pause().await;
            }
        });
        Self {
            heard,
            listening,
            listener,
        }
    }

    /// Also returns once Redis has forbidden it.
    pub async fn listening(&self) {
        _ = self.listening.clone().wait_for(|&yes| yes).await;
    }

    pub fn subscribe(&self) -> broadcast::Receiver<T> {
        self.heard.subscribe()
    }

    /// Handles each message, and skips those that it has fallen behind on.
    pub async fn for_each(self, handle: impl Fn(T)) {
        let mut heard = self.subscribe();
        loop {
            match heard.recv().await {
                Ok(message) => handle(message),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

/// Any node will do: messages reach all of a Cluster, and a primary's replicas.
async fn listen<T: Send + 'static>(
    finder: &Finder,
    channel: &str,
    read: fn(&[u8]) -> Option<T>,
    announce: broadcast::Sender<T>,
    listening: &watch::Sender<bool>,
) -> anyhow::Result<()> {
    let on_push = move |push: PushInfo| {
        if let (PushKind::Message, Some(Value::BulkString(bytes))) = (push.kind, push.data.get(1))
            && let Some(message) = read(bytes)
        {
            _ = announce.send(message);
        }
        Ok::<_, ()>(())
    };
    let settings = settings().set_push_sender(on_push);
    let mut connection = finder.find(&settings).await?.connection;
    match timeout(CHECK_TIMEOUT, connection.subscribe(channel)).await? {
        Err(error) if is_forbidden(&error) => tracing::warn!(
            "this Redis user may not subscribe, so waiters are woken late: allow SUBSCRIBE, with \
             &ragweir:*"
        ),
        subscribed => subscribed?,
    }
    listening.send_replace(true);
    let ping = redis::cmd("PING");
    loop {
        sleep(CHECK_EVERY).await;
        // Any reply shows that the connection lives, a refusal too.
        timeout(CHECK_TIMEOUT, connection.send_packed_command(&ping)).await??;
    }
}

//! The bridge's own books and their scripts, in a real Redis, on the paused clock.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use ragweir_bridge::internal::{Books, NearlySpentCopy, RunsScripts};
use ragweir_bridge_core::{OptionalPart, Script, Unavailable};
use ragweir_protocol::{BalanceList, Command, CommandResult, SettingsNews};
use redis::{Cmd, FromRedisValue, ToRedisArgs};
use tokio::time::{Instant, sleep, timeout};

use crate::server::BlockingRedis;
use crate::store::MemoryStore;
use crate::weather::ms;

pub struct BooksRedis {
    server: BlockingRedis,
    edit: Mutex<Option<[&'static str; 2]>>,
    /// Each script's hash, by where its source is.
    loaded: Mutex<BTreeMap<usize, String>>,
}

/// What the bridges do for the books. It shares the weather and the clock of the store.
pub struct Bookkeeper {
    redis: Arc<BooksRedis>,
    store: MemoryStore,
    nearly_spent: NearlySpentCopy,
    /// A flaw: a settlement that Redis has not confirmed within 100 ms is acknowledged all the same.
    pub acknowledges_early: AtomicBool,
}

impl BooksRedis {
    pub fn start() -> Arc<Self> {
        Arc::new(Self {
            server: BlockingRedis::start(),
            edit: Mutex::default(),
            loaded: Mutex::default(),
        })
    }

    /// Empties Redis. `edit` replaces a piece of a script, to take a rule out.
    pub fn reset(&self, edit: Option<[&'static str; 2]>) {
        self.server.query::<()>(&redis::cmd("FLUSHALL"));
        if std::mem::replace(&mut *self.edit.lock().unwrap(), edit) != edit {
            self.loaded.lock().unwrap().clear();
        }
    }

    fn hash(&self, script: &Script) -> String {
        let load = || {
            let [old, new] = self.edit.lock().unwrap().unwrap_or_default();
            self.server.query(
                redis::cmd("SCRIPT")
                    .arg("LOAD")
                    .arg(script.source().replace(old, new)),
            )
        };
        let mut loaded = self.loaded.lock().unwrap();
        loaded
            .entry(script.source().as_ptr().addr())
            .or_insert_with(load)
            .clone()
    }
}

impl Bookkeeper {
    pub(crate) fn start(redis: &Arc<BooksRedis>, store: &MemoryStore) -> Arc<Self> {
        let keeper = Arc::new(Self {
            redis: redis.clone(),
            store: store.clone(),
            nearly_spent: NearlySpentCopy::default(),
            acknowledges_early: AtomicBool::new(false),
        });
        let copying = keeper.clone();
        tokio::spawn(async move {
            loop {
                sleep(ms(2000)).await;
                _ = timeout(
                    ms(1000),
                    copying.nearly_spent.refresh(&*copying, copying.now_ms()),
                )
                .await;
            }
        });
        keeper
    }

    pub fn books(&self) -> Books<'_, Self> {
        Books {
            store: self,
            usage_months: 13,
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.store.redis().now_us() / 1000
    }

    async fn serve(&self, command: &Command) -> Result<CommandResult, Unavailable> {
        Ok(match command {
            Command::PlaceHold(hold) => CommandResult::Balances(BalanceList {
                balances: self.books().place_hold(hold, self.now_ms()).await?,
            }),
            Command::Settlement(settlement) => {
                let books = self.books();
                let settled = books.settle(settlement, self.now_ms());
                match self.acknowledges_early.load(Ordering::Relaxed) {
                    true => _ = timeout(ms(100), settled).await,
                    false => _ = settled.await?,
                }
                CommandResult::Done(())
            }
            Command::Settings(since) => {
                let mut news = SettingsNews::default();
                (news.nearly_spent, news.cursor.nearly_spent) =
                    self.nearly_spent.since(since.nearly_spent);
                CommandResult::Settings(news)
            }
            Command::Announce(_) => CommandResult::Announced(true),
            _ => CommandResult::Unsupported(()),
        })
    }
}

impl RunsScripts for Bookkeeper {
    async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[impl ToRedisArgs],
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, Unavailable> {
        let mut command = redis::cmd("EVALSHA");
        arguments(
            command
                .arg(self.redis.hash(script))
                .arg(keys.len())
                .arg(keys),
        );
        self.store.weather.carry().await;
        let output: redis::Value = self.redis.server.query(&command);
        self.store.weather.carry().await;
        Ok(redis::from_redis_value(output).unwrap())
    }
}

impl OptionalPart for Bookkeeper {
    fn perform<'a>(
        &'a self,
        command: &'a Command,
        _: Instant,
    ) -> Option<BoxFuture<'a, Result<CommandResult, Unavailable>>> {
        Some(Box::pin(self.serve(command)))
    }
}

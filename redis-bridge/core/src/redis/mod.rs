//! The store, in Redis.

mod address;
mod backoff;
mod connection;
mod eviction;
mod finder;
mod inspection;
mod keeper;
pub mod keys;
mod managed;
mod pulse;
mod scan;
mod sentinel;
mod slowness;
mod subscription;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join;
use ragweir_protocol::packed::HEAD_LEN;
use ragweir_protocol::{
    Bucket, Charge, Correction, Digest, Ending, LARGE_ANSWER, LARGEST_BATCH, LEASE, Lease, Level,
    PASS, Position, Recall, TenantMark, millis,
};
use redis::{Cmd, FromRedisValue, InfoDict, Value};
use tokio::sync::broadcast;

use self::address::Address;
use self::eviction::Eviction;
use self::finder::Finder;
pub(crate) use self::inspection::Inspection;
use self::managed::ManagedConnection;
pub use self::managed::Script;
pub use self::scan::{KeyScan, ScanError};
pub(crate) use self::slowness::watch_round_trips;
pub use self::subscription::Subscription;
use crate::metrics::Metrics;
use crate::store::{
    Appended, Claim, Claimed, Fetch, FillEnd, FillEnded, LogPage, LogRecord, Owner, REFETCH_MEMORY,
    Store, Unavailable,
};

static BUCKETS: Script = Script::new(include_str!("lua/buckets.lua"));
static FINISH: Script = Script::new(include_str!("lua/finish.lua"));
static HOT: Script = Script::new(include_str!("lua/hot.lua"));
static LEASES: Script = Script::new(include_str!("lua/lease.lua"));
static LOG: Script = Script::new(include_str!("lua/log.lua"));
static RECALL: Script = Script::new(include_str!("lua/recall.lua"));

/// The two are one Redis, unless a second is named.
#[derive(Clone, Copy, Debug)]
pub enum Database {
    Cache,
    Control,
}

pub struct RedisStore {
    cache: ManagedConnection,
    /// To the same Redis, so that large entries stand in front of nothing else.
    large: ManagedConnection,
    /// A second Redis for the log and the buckets, if one is named.
    control: Option<ManagedConnection>,
    endings: Subscription<Digest>,
    eviction: Eviction,
}

impl RedisStore {
    /// Connects in the background, and again whenever it has to.
    pub fn open(cache: &str, control: Option<&str>) -> anyhow::Result<Self> {
        Self::with_metrics(cache, control, &Metrics::default())
    }

    pub fn with_metrics(
        cache: &str,
        control: Option<&str>,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        let connect = |address| ManagedConnection::open(Finder::new(address), metrics.clone());
        let cache = Address::parse(cache)?;
        let control = control.map(Address::parse).transpose()?;
        let cache = connect(cache);
        Ok(Self {
            control: control.map(connect),
            large: cache.twin(),
            endings: cache.subscribe(keys::ENDINGS_CHANNEL, keys::key_of_entry),
            cache,
            eviction: Eviction::default(),
        })
    }

    /// Runs an optional part's script. `arguments` adds the count of keys, the keys, and the script's
    /// arguments.
    pub async fn run_script<T: FromRedisValue>(
        &self,
        database: Database,
        script: &Script,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, Unavailable> {
        self.connection_to(database).run(script, arguments).await
    }

    /// A section of the control Redis's `INFO`, in a Cluster from one node. `None` if Redis forbids it.
    pub async fn control_info(&self, section: &str) -> Result<Option<InfoDict>, Unavailable> {
        self.control().info(section).await
    }

    /// Listens on a connection of its own, for as long as the result is kept.
    pub fn subscribe<T: Clone + Send + 'static>(
        &self,
        database: Database,
        channel: &'static str,
        read: fn(&[u8]) -> Option<T>,
    ) -> Subscription<T> {
        self.connection_to(database).subscribe(channel, read)
    }

    fn connection_to(&self, database: Database) -> &ManagedConnection {
        match database {
            Database::Cache => &self.cache,
            Database::Control => self.control(),
        }
    }

    /// Begins a walk over the cache's keys whose names match a pattern of `SCAN`, on every primary.
    pub async fn scan(&self, pattern: &str) -> Result<KeyScan, ScanError> {
        self.cache.scan(pattern).await
    }

    pub async fn connected(&self) {
        self.cache.connected().await;
        self.control().connected().await;
        self.large.connected().await;
        self.endings.listening().await;
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.cache.is_connected() && self.control().is_connected()
    }

    fn control(&self) -> &ManagedConnection {
        self.control.as_ref().unwrap_or(&self.cache)
    }

    /// Changes with each restart and failover of the log's Redis. `None` if that keeps it secret.
    async fn replication_id(&self) -> Result<Option<String>, Unavailable> {
        let info = self.control().info("replication").await?;
        let id = info.and_then(|info| info.get::<String>("master_replid"));
        Ok(id.filter(|id| !id.is_empty()))
    }

    /// Where a script cannot see the replication id, its page counts only if the server has the log's
    /// id afterwards. Asking beforehand would miss a failover between the two commands.
    async fn log(
        &self,
        longest: Duration,
        action: impl Fn(&mut Cmd),
    ) -> Result<LogPage, Unavailable> {
        let mut servers_id = String::new();
        // The second run is given the server's id, and so starts a new epoch.
        for _ in 0..2 {
            let (page, unchecked_id) = self.run_log(longest, &servers_id, &action).await?;
            let Some(logs_id) = unchecked_id else {
                return Ok(page);
            };
            servers_id = Box::pin(self.replication_id()).await?.ok_or(Unavailable)?;
            if logs_id == servers_id {
                return Ok(page);
            }
        }
        Err(Unavailable)
    }

    async fn run_log(
        &self,
        longest: Duration,
        replication_id: &str,
        action: impl Fn(&mut Cmd),
    ) -> Result<(LogPage, Option<String>), Unavailable> {
        type Records = Vec<(u64, u64, Bytes)>;
        type Folds = Vec<(String, u64)>;
        type ScriptOutput = (u64, u64, u64, u64, u64, u64, Records, Folds, Option<String>);
        let new_epoch = fastrand::u64(1..);
        let reply = self.control().run::<ScriptOutput>(&LOG, |command| {
            command.arg(2).arg(keys::LOG).arg(keys::LOG_SHARES);
            command.arg(new_epoch).arg(millis(longest));
            action(command.arg(replication_id));
        });
        let (
            epoch,
            sequence,
            trimmed,
            folded_after,
            now_ms,
            longest_ms,
            records,
            folds,
            unchecked_id,
        ) = reply.await?;
        self.eviction.note_longest_entry(longest_ms);
        let fold = |(tenant, sequence)| TenantMark { tenant, sequence };
        let record = |(sequence, at_ms, purge)| LogRecord {
            sequence,
            at_ms,
            purge,
        };
        let page = LogPage {
            head: Position { epoch, sequence },
            trimmed,
            folded_after,
            folds: folds.into_iter().map(fold).collect(),
            now_ms,
            records: records.into_iter().map(record).collect(),
        };
        Ok((page, unchecked_id))
    }

    fn connection_for(&self, bytes: usize) -> &ManagedConnection {
        match bytes > LARGE_ANSWER && self.large.is_connected() {
            true => &self.large,
            false => &self.cache,
        }
    }

    async fn read_entry(&self, command: &Cmd, most: usize) -> Result<Option<Bytes>, Unavailable> {
        let connection = self.connection_for(most);
        match connection.send(command).await? {
            // Reads as a damaged entry, and the next fill replaces it.
            Err(error) if error.code() == Some("WRONGTYPE") => Ok(Some(Bytes::new())),
            // What GETRANGE gives for no key.
            Ok(Value::BulkString(bytes)) if bytes.is_empty() => Ok(None),
            reply => connection.decode(reply),
        }
    }

    /// Runs `buckets.lua` on buckets with two numbers each.
    async fn buckets(
        &self,
        action: &str,
        owner: Owner<'_>,
        buckets: &[(&Bucket, i64, u64)],
    ) -> Result<Vec<Level>, Unavailable> {
        let tag = keys::owner(owner.tenant);
        let reply = self.control().run(&BUCKETS, |command| {
            command.arg(buckets.len());
            for (bucket, ..) in buckets {
                command.arg(keys::bucket(&tag, bucket));
            }
            command.arg(action).arg(owner.holder).arg(millis(LEASE));
            command.arg(self.eviction.limits_linger_ms());
            for (bucket, first, second) in buckets {
                command.arg(bucket.burst).arg(bucket.rate);
                command.arg(first).arg(second);
            }
        });
        let levels: Vec<(Bytes, bool, u64, u64, Bytes)> = reply.await?;
        let double = |raw: Bytes| Some(f64::from_le_bytes(*raw.first_chunk()?));
        let level = |(tokens, short, stamp, drawn_ahead, recent)| {
            Some(Level {
                tokens: double(tokens)?,
                short,
                stamp,
                drawn_ahead,
                recent: double(recent)?,
            })
        };
        let levels = levels.into_iter().map(level).collect::<Option<_>>();
        levels.ok_or(Unavailable)
    }
}

fn lease_and_entry<'a>(command: &'a mut Cmd, key: &Digest, token: u64) -> &'a mut Cmd {
    command.arg(2).arg(keys::lease(key)).arg(keys::entry(key));
    command.arg(token)
}

impl Store for RedisStore {
    async fn read_log(&self, after: Position, longest: Duration) -> Result<LogPage, Unavailable> {
        self.log(longest, |command| {
            command.arg("read").arg(after.epoch).arg(after.sequence);
        })
        .await
    }

    async fn append_log(
        &self,
        purge: Appended<'_>,
        longest: Duration,
    ) -> Result<Position, Unavailable> {
        let page = self.log(longest, |command| {
            command.arg("append").arg(purge.purge);
            command.arg(purge.tenant).arg(purge.most_bytes);
        });
        Ok(page.await?.head)
    }

    async fn ping(&self) -> Result<(), Unavailable> {
        try_join(self.cache.ping(), self.control().ping()).await?;
        Ok(())
    }

    async fn get(&self, key: &Digest) -> Result<Option<Bytes>, Unavailable> {
        let mut command = redis::cmd("GET");
        command.arg(keys::entry(key));
        self.read_entry(&command, usize::MAX).await
    }

    async fn get_at_most(&self, key: &Digest, bytes: usize) -> Result<Fetch, Unavailable> {
        let (mut command, name) = (Cmd::with_capacity(4, 112), keys::entry(key));
        command.arg("GETRANGE").arg(&name).arg(0).arg(bytes);
        let start = self.read_entry(&command, bytes).await?;
        if start.as_ref().is_none_or(|start| start.len() <= bytes) {
            return Ok(Fetch::Whole(start));
        }
        let size = Box::pin(self.cache.send(redis::cmd("STRLEN").arg(name))).await?;
        // A Redis that forbids STRLEN only makes large entries travel one at a time.
        Ok(Fetch::TooLarge(match size {
            Ok(Value::Int(size)) => (size as usize).max(bytes + 1),
            _ => LARGEST_BATCH.max(bytes * 2),
        }))
    }

    async fn claim(&self, key: &Digest, claim: Claim<'_>) -> Result<Claimed, Unavailable> {
        let reply = self.cache.run(&LEASES, |command| {
            lease_and_entry(command, key, claim.token).arg(millis(LEASE));
            command.arg("claim").arg(claim.seen).arg(HEAD_LEN);
            command.arg(claim.failed).arg(claim.give_up_at);
            command.arg(keys::ENDINGS_CHANNEL);
        });
        let (outcome, failures, expires_in_ms): (String, u32, u64) = reply.await?;
        let lease = match outcome.as_str() {
            "won" => Lease::Won,
            "taken" => Lease::Taken,
            "pass" => Lease::Pass,
            "failing" => Lease::Failing,
            _ => return Ok(Claimed::Changed),
        };
        Ok(Claimed::Decided {
            lease,
            failures,
            expires_in: Duration::from_millis(expires_in_ms),
        })
    }

    async fn renew_lease(&self, key: &Digest, token: u64) -> Result<bool, Unavailable> {
        let renewal = self.cache.run(&LEASES, |command| {
            lease_and_entry(command, key, token).arg(millis(LEASE));
            command.arg("renew");
        });
        renewal.await
    }

    async fn finish(
        &self,
        key: &Digest,
        token: u64,
        how: FillEnd<'_>,
    ) -> Result<FillEnded, Unavailable> {
        let (ending, lifetime) = match how {
            FillEnd::Store { lifetime, .. } => ("stored", lifetime),
            FillEnd::Release(Ending::Left) => ("left", LEASE),
            FillEnd::Release(Ending::Failed) => ("failed", LEASE),
            FillEnd::Release(Ending::Unstorable) => ("unstorable", PASS),
            FillEnd::Release(Ending::Denied) => ("denied", PASS),
        };
        let (entry, call) = match how {
            FillEnd::Store { entry, call, .. } => (entry, call),
            FillEnd::Release(_) => Default::default(),
        };
        let reply = self.connection_for(entry.len()).run(&FINISH, |command| {
            command.arg(3).arg(keys::lease(key)).arg(keys::entry(key));
            command.arg(keys::refetch(key));
            command.arg(token).arg(keys::ENDINGS_CHANNEL);
            command.arg(ending).arg(millis(lifetime)).arg(entry);
            command.arg(call.began_ms).arg(call.ended_ms);
            command.arg(u64::from(call.is_refetch) * millis(REFETCH_MEMORY));
        });
        let (stored, held_lease, superseded) = reply.await?;
        Ok(FillEnded {
            stored,
            held_lease,
            superseded,
        })
    }

    fn endings(&self) -> broadcast::Receiver<Digest> {
        self.endings.subscribe()
    }

    async fn take(&self, owner: Owner<'_>, charges: &[&Charge]) -> Result<Vec<Level>, Unavailable> {
        let cost = |charge: &Charge| i64::try_from(charge.cost).unwrap_or(i64::MAX);
        let rows = Vec::from_iter(charges.iter().map(|c| (&c.bucket, cost(c), c.ahead)));
        self.buckets("take", owner, &rows).await
    }

    async fn settle(&self, owner: Owner<'_>, with: &[&Correction]) -> Result<(), Unavailable> {
        let rows = Vec::from_iter(with.iter().map(|c| (&c.bucket, c.further, c.stamp)));
        self.buckets("settle", owner, &rows).await.map(drop)
    }

    async fn renew_slots(&self, owner: Owner<'_>, slots: &[&Bucket]) -> Result<(), Unavailable> {
        let rows: Vec<_> = slots.iter().map(|&slot| (slot, 0, 0)).collect();
        self.buckets("renew", owner, &rows).await.map(drop)
    }

    async fn recall(&self, recall: &Recall) -> Result<Bytes, Unavailable> {
        let earlier = self.cache.run(&RECALL, |command| {
            command.arg(1).arg(keys::conversation(&recall.conversation));
            command.arg(&*recall.question).arg(recall.window);
            command.arg(recall.keep_ms).arg(&recall.nonce.to_le_bytes());
        });
        earlier.await
    }

    async fn put_hot(
        &self,
        worker: u64,
        list: &[u8],
        lifetime: Duration,
    ) -> Result<(), Unavailable> {
        let put = self.cache.run(&HOT, |command| {
            command.arg(2).arg(keys::HOT_WORKERS).arg(keys::HOT_LISTS);
            command.arg(worker).arg(list).arg(millis(lifetime));
        });
        put.await
    }

    async fn hot(&self) -> Result<Vec<Bytes>, Unavailable> {
        let lists = self.cache.run(&HOT, |command| {
            command.arg(2).arg(keys::HOT_WORKERS).arg(keys::HOT_LISTS);
        });
        lists.await
    }
}

//! Redis and its scripts, in memory. The conformance suite holds this and the real ones together.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use ragweir_bridge_core::{
    Appended, CallTimes, Claim, Claimed, Fetch, FillEnd, FillEnded, LogPage, Owner, REFETCH_MEMORY,
    Store, Unavailable,
};
use ragweir_protocol::packed::HEAD_LEN;
use ragweir_protocol::{
    Bucket, Charge, Correction, Digest, Ending, LEASE, Lease, Level, PASS, Position, Recall,
    bucket, millis,
};
use tokio::sync::broadcast;
use tokio::time::Instant;

use crate::log::{Flaws, Log};
use crate::weather::Weather;

type BucketName = (Option<String>, Bytes);

/// The server's memory.
pub struct Redis {
    began: Instant,
    /// What its clock read at the start, since 1970.
    pub date: Duration,
    run: u64,
    epochs: u64,
    log: Option<Log>,
    pub flaws: Flaws,
    pub entries: BTreeMap<Digest, (Bytes, Instant)>,
    leases: BTreeMap<Digest, (Fill, Instant)>,
    refetches: BTreeMap<Digest, (CallTimes, Instant)>,
    buckets: BTreeMap<BucketName, bucket::State>,
    slots: BTreeMap<BucketName, BTreeMap<u64, Instant>>,
    conversations: BTreeMap<Bytes, (u64, Vec<Bytes>)>,
    hot: BTreeMap<u64, (Bytes, Instant)>,
}

#[derive(Clone, Copy, Default)]
struct Fill {
    token: Option<u64>,
    failures: u32,
    pass: bool,
}

#[derive(Clone)]
pub struct MemoryStore {
    redis: Arc<Mutex<Redis>>,
    endings: broadcast::Sender<Digest>,
    pub weather: Weather,
}

impl MemoryStore {
    pub fn new(seed: u64) -> Self {
        let redis = Redis {
            began: Instant::now(),
            date: Duration::ZERO,
            run: 0,
            epochs: 0,
            log: None,
            flaws: Flaws::default(),
            entries: BTreeMap::new(),
            leases: BTreeMap::new(),
            refetches: BTreeMap::new(),
            buckets: BTreeMap::new(),
            slots: BTreeMap::new(),
            conversations: BTreeMap::new(),
            hot: BTreeMap::new(),
        };
        Self {
            redis: Arc::new(Mutex::new(redis)),
            endings: broadcast::Sender::new(64),
            weather: Weather::calm(seed),
        }
    }

    pub fn redis(&self) -> MutexGuard<'_, Redis> {
        self.redis.lock().unwrap()
    }

    async fn step<T>(&self, act: impl FnOnce(&mut Redis) -> T) -> Result<T, Unavailable> {
        self.weather.carry().await;
        let result = act(&mut self.redis());
        self.weather.carry().await;
        Ok(result)
    }
}

impl Redis {
    pub fn head(&self) -> Position {
        self.log.as_ref().map(|log| log.head).unwrap_or_default()
    }

    pub fn last_purge(&self) -> Option<Bytes> {
        Some(self.log.as_ref()?.records.last()?.purge.clone())
    }

    pub fn lose_log(&mut self) {
        let same_epoch = self.log.take().filter(|_| self.flaws.same_epoch_after_loss);
        self.log = same_epoch.map(|log| Log::new(log.head.epoch, log.run));
    }

    pub fn trim_log(&mut self) {
        if let Some(log) = &mut self.log {
            log.trim(&self.flaws);
        }
    }

    /// As if the tenant had outgrown its share of the log.
    pub fn fold_log(&mut self, tenant: &str) {
        while self.log.as_mut().is_some_and(|log| log.fold_oldest(tenant)) {}
    }

    pub fn lose_log_shares(&mut self) {
        if let Some(log) = &mut self.log {
            log.lose_shares(&self.flaws);
        }
    }

    /// A failover to a replica that has the entries, and lacks the last few purges.
    pub fn restart_without(&mut self, purges: usize) {
        self.run += u64::from(!self.flaws.same_epoch_after_restart);
        if let Some(log) = &mut self.log {
            log.records
                .truncate(log.records.len().saturating_sub(purges).max(1));
            log.head.sequence = log.records.last().map_or(0, |last| last.sequence);
        }
    }

    fn log(&mut self, read_up_to: Position) -> &mut Log {
        let overtaken = |log: &Log| {
            read_up_to.epoch == log.head.epoch && read_up_to.sequence > log.head.sequence
        };
        self.log
            .take_if(|log| log.run != self.run || overtaken(log));
        self.log.get_or_insert_with(|| {
            self.epochs += 1;
            Log::new(self.epochs, self.run)
        })
    }

    pub fn now_us(&self) -> u64 {
        (self.date + self.began.elapsed()).as_micros() as u64
    }

    fn entry(&self, key: &Digest) -> Option<Bytes> {
        let (entry, until) = self.entries.get(key)?;
        (Instant::now() < *until).then(|| entry.clone())
    }

    fn gives_way(&self, key: &Digest, call: CallTimes) -> bool {
        self.refetches.get(key).is_some_and(|(refetch, until)| {
            let since = if call.is_refetch {
                refetch.began_ms
            } else {
                refetch.ended_ms
            };
            Instant::now() < *until && call.began_ms < since && !self.flaws.forget_refetches
        })
    }

    fn lease(&mut self, key: &Digest) -> &mut (Fill, Instant) {
        let lease = self
            .leases
            .entry(*key)
            .or_insert((Fill::default(), Instant::now()));
        if Instant::now() >= lease.1 {
            lease.0 = Fill::default();
        }
        lease
    }

    fn bucket(&mut self, owner: Owner<'_>, bucket: &Bucket) -> &mut bucket::State {
        let now = self.now_us();
        let state = self
            .buckets
            .entry((owner.tenant.map(str::to_owned), bucket.id.clone()));
        let state = state.or_insert_with(|| bucket::State::new(bucket.burst as f64, now));
        state.resize_and_refill(bucket, now);
        state
    }

    fn slots(&mut self, owner: Owner<'_>, bucket: &Bucket) -> &mut BTreeMap<u64, Instant> {
        let slots = self
            .slots
            .entry((owner.tenant.map(str::to_owned), bucket.id.clone()))
            .or_default();
        slots.retain(|_, until| Instant::now() < *until);
        slots
    }

    fn level(&mut self, owner: Owner<'_>, charge: &Charge, cost: u64) -> Level {
        if !charge.bucket.is_slots() {
            // As in Redis, a look or a refusal leaves the bucket as it was.
            let (bucket, now) = (&charge.bucket, self.now_us());
            let name = (owner.tenant.map(str::to_owned), bucket.id.clone());
            let state = self.buckets.get(&name).cloned();
            let mut state = state.unwrap_or_else(|| bucket::State::new(bucket.burst as f64, now));
            state.resize_and_refill(bucket, now);
            return state.level(cost);
        }
        let tokens = charge.bucket.burst as f64 - self.slots(owner, &charge.bucket).len() as f64;
        Level {
            tokens,
            short: cost > 0 && tokens < 1.0,
            ..Level::default()
        }
    }
}

impl Store for MemoryStore {
    async fn read_log(&self, after: Position, _: Duration) -> Result<LogPage, Unavailable> {
        self.step(|redis| {
            let now_ms = redis.now_us() / 1000;
            let flaws = redis.flaws.clone();
            redis.log(after).page(after, now_ms, &flaws)
        })
        .await
    }

    async fn append_log(&self, purge: Appended<'_>, _: Duration) -> Result<Position, Unavailable> {
        self.step(|redis| {
            let now_ms = redis.now_us() / 1000;
            redis.log(Position::default()).append(purge, now_ms)
        })
        .await
    }

    async fn get(&self, key: &Digest) -> Result<Option<Bytes>, Unavailable> {
        self.step(|redis| redis.entry(key)).await
    }

    async fn get_at_most(&self, key: &Digest, bytes: usize) -> Result<Fetch, Unavailable> {
        self.step(|redis| match redis.entry(key) {
            Some(entry) if entry.len() > bytes => Fetch::TooLarge(entry.len()),
            entry => Fetch::Whole(entry),
        })
        .await
    }

    async fn ping(&self) -> Result<(), Unavailable> {
        self.step(|_| ()).await
    }

    async fn claim(&self, key: &Digest, claim: Claim<'_>) -> Result<Claimed, Unavailable> {
        self.step(|redis| {
            let entry = redis.entry(key).unwrap_or_default();
            if entry[..entry.len().min(HEAD_LEN)] != *claim.seen {
                return Claimed::Changed;
            }
            let (fill, until) = redis.lease(key);
            let holds = fill.token == Some(claim.token);
            fill.failures += u32::from(holds && claim.failed);
            let mut expires_in = Duration::ZERO;
            let lease = if fill.pass {
                Lease::Pass
            } else if claim.give_up_at > 0 && fill.failures >= claim.give_up_at {
                if fill.token.take_if(|_| holds).is_some() {
                    _ = self.endings.send(*key);
                }
                Lease::Failing
            } else if fill.token.is_some() && !holds {
                expires_in = *until - Instant::now();
                Lease::Taken
            } else {
                (fill.token, *until) = (Some(claim.token), Instant::now() + LEASE);
                Lease::Won
            };
            Claimed::Decided {
                lease,
                failures: fill.failures,
                expires_in,
            }
        })
        .await
    }

    async fn renew_lease(&self, key: &Digest, token: u64) -> Result<bool, Unavailable> {
        self.step(|redis| {
            let (fill, until) = redis.lease(key);
            if fill.token == Some(token) {
                *until = Instant::now() + LEASE;
            }
            fill.token == Some(token)
        })
        .await
    }

    async fn finish(
        &self,
        key: &Digest,
        token: u64,
        how: FillEnd<'_>,
    ) -> Result<FillEnded, Unavailable> {
        self.step(|redis| {
            let now = Instant::now();
            let superseded =
                matches!(how, FillEnd::Store { call, .. } if redis.gives_way(key, call));
            let how = if superseded {
                FillEnd::Release(Ending::Left)
            } else {
                how
            };
            let (fill, until) = redis.lease(key);
            let held_lease = fill.token == Some(token);
            match how {
                FillEnd::Store {
                    entry,
                    lifetime,
                    call,
                } => {
                    if held_lease || fill.pass {
                        *fill = Fill::default();
                    }
                    if call.is_refetch {
                        redis.refetches.insert(*key, (call, now + REFETCH_MEMORY));
                    }
                    redis
                        .entries
                        .insert(*key, (Bytes::copy_from_slice(entry), now + lifetime));
                }
                FillEnd::Release(_) if !held_lease => {}
                FillEnd::Release(ending @ (Ending::Left | Ending::Failed)) => {
                    (fill.token, *until) = (None, now + LEASE);
                    fill.failures += u32::from(ending == Ending::Failed);
                }
                FillEnd::Release(_) => {
                    (*fill, *until) = (
                        Fill {
                            pass: true,
                            ..Fill::default()
                        },
                        now + PASS,
                    );
                }
            }
            if matches!(how, FillEnd::Release(Ending::Denied)) {
                redis.entries.remove(key);
            }
            _ = self.endings.send(*key);
            FillEnded {
                stored: matches!(how, FillEnd::Store { .. }),
                held_lease,
                superseded,
            }
        })
        .await
    }

    fn endings(&self) -> broadcast::Receiver<Digest> {
        self.endings.subscribe()
    }

    async fn take(&self, owner: Owner<'_>, charges: &[&Charge]) -> Result<Vec<Level>, Unavailable> {
        self.step(|redis| {
            let levels: Vec<_> = charges
                .iter()
                .map(|charge| redis.level(owner, charge, charge.cost))
                .collect();
            if levels.iter().any(|level| level.short) {
                return levels;
            }
            let take = |charge: &&Charge| match charge.cost {
                0 => redis.level(owner, charge, 0),
                _ if charge.bucket.is_slots() => {
                    redis
                        .slots(owner, &charge.bucket)
                        .insert(owner.holder, Instant::now() + LEASE);
                    redis.level(owner, charge, 0)
                }
                _ => redis.bucket(owner, &charge.bucket).take(charge),
            };
            charges.iter().map(take).collect()
        })
        .await
    }

    async fn settle(
        &self,
        owner: Owner<'_>,
        corrections: &[&Correction],
    ) -> Result<(), Unavailable> {
        self.step(|redis| {
            for Correction {
                bucket,
                further,
                stamp,
            } in corrections
            {
                if bucket.is_slots() {
                    redis.slots(owner, bucket).remove(&owner.holder);
                } else {
                    redis
                        .bucket(owner, bucket)
                        .correct(bucket, *further, *stamp);
                }
            }
        })
        .await
    }

    async fn renew_slots(&self, owner: Owner<'_>, slots: &[&Bucket]) -> Result<(), Unavailable> {
        self.step(|redis| {
            for bucket in slots {
                redis
                    .slots(owner, bucket)
                    .insert(owner.holder, Instant::now() + LEASE);
            }
        })
        .await
    }

    async fn recall(&self, recall: &Recall) -> Result<Bytes, Unavailable> {
        self.step(|redis| {
            let record = redis.conversations.entry(recall.conversation.clone());
            let (nonce, questions) = record.or_insert((recall.nonce, Vec::new()));
            questions.pop_if(|last| *last == recall.question);
            questions.drain(..questions.len().saturating_sub(recall.window as usize));
            let earlier = [&nonce.to_le_bytes()[..], &questions.concat()].concat();
            questions.push(recall.question.clone());
            earlier.into()
        })
        .await
    }

    async fn put_hot(
        &self,
        worker: u64,
        list: &[u8],
        lifetime: Duration,
    ) -> Result<(), Unavailable> {
        let until = Instant::now() + Duration::from_millis(millis(lifetime));
        self.step(|redis| {
            _ = redis
                .hot
                .insert(worker, (Bytes::copy_from_slice(list), until))
        })
        .await
    }

    async fn hot(&self) -> Result<Vec<Bytes>, Unavailable> {
        self.step(|redis| {
            let live = redis
                .hot
                .values()
                .filter(|(_, until)| Instant::now() < *until);
            live.map(|(list, _)| list.clone()).collect()
        })
        .await
    }
}

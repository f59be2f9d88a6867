//! What an operator should know of a Redis: what it forbids, and how it evicts.

use redis::ServerErrorKind;

use super::connection::{has_kind, is_forbidden};
use super::eviction::MemorySettings;
use super::managed::ManagedConnection;
use super::{RedisStore, keys};
use crate::store::Unavailable;

#[derive(Default)]
pub struct Inspection {
    /// The bridge cannot do all its work until these are mended. `None` until they have been sought.
    faults: Option<Vec<String>>,
    advice: Vec<String>,
}

impl Inspection {
    /// Looks again, and logs what is new. Rights can be taken away later, so they are tried again
    /// while the bridge is not `ready`.
    pub async fn repeat(&mut self, store: &RedisStore, ready: bool) -> Result<(), Unavailable> {
        let faults = match &self.faults {
            Some(known) if ready => known.clone(),
            _ => faults(store).await?,
        };
        let settings =
            async |redis: &ManagedConnection| redis.info("memory").await.map(MemorySettings::of);
        let control = match &store.control {
            Some(control) => Some(settings(control).await?),
            None => None,
        };
        let cache = settings(&store.cache).await?;
        let advice = store.eviction.advise(&cache, control.as_ref());

        let known = self.faults.take().unwrap_or_default();
        for fault in faults.iter().filter(|fault| !known.contains(fault)) {
            tracing::error!("{fault}");
        }
        for advice in advice.iter().filter(|new| !self.advice.contains(new)) {
            tracing::warn!("{advice}");
        }
        (self.faults, self.advice) = (Some(faults), advice);
        Ok(())
    }
}

async fn faults(store: &RedisStore) -> Result<Vec<String>, Unavailable> {
    let mut faults = forbidden(&store.cache).await?;
    if let Some(control) = &store.control {
        let in_control = forbidden(control).await?.into_iter();
        faults.extend(in_control.map(|fault| format!("--control-redis: {fault}")));
    }
    if store.replication_id().await?.is_none() {
        faults.push(
            "Redis forbids INFO or leaves master_replid out of it, so a failover could lose a \
                 purge unnoticed and the bridge is not ready: allow INFO, or give the purge log \
                 another Redis with --control-redis"
                .to_owned(),
        );
    }
    Ok(faults)
}

async fn forbidden(redis: &ManagedConnection) -> Result<Vec<String>, Unavailable> {
    let mut faults = Vec::new();
    let mut probe = redis::cmd("EVAL");
    probe.arg(include_str!("lua/probe.lua"));
    let missing: Vec<String> = redis.query(probe.arg(1).arg(keys::PROBE)).await?;
    if !missing.is_empty() {
        let missing = missing.join(", ");
        faults.push(format!(
            "Redis must allow these in scripts, and does not: {missing}"
        ));
    }

    let mut by_hash = redis::cmd("EVALSHA");
    by_hash.arg("0".repeat(40)).arg(1).arg(keys::PROBE);
    match redis.send(&by_hash).await? {
        Err(error) if is_forbidden(&error) => {
            faults.push("Redis must allow EVALSHA, and does not".to_owned());
        }
        Err(error) if !has_kind(&error, ServerErrorKind::NoScript) => return Err(Unavailable),
        _ => {}
    }
    Ok(faults)
}

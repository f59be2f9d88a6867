//! Whose each object at a provider is. `lua/objects.lua` describes the records.

use std::time::Duration;

use ragweir_bridge_core::{RedisStore, Unavailable, keys::owner};
use ragweir_protocol::{CheckObjects, ObjectChange, Ownership, millis};
use redis::Cmd;

use super::keys;
use super::scripts::{OBJECTS, RunsScripts};

/// So many changes take one run of the script. Other tenants' commands get in between.
const PAGE: usize = 256;

#[derive(Clone, Copy)]
pub struct ObjectRecords<'a> {
    pub store: &'a RedisStore,
    pub bounds: ObjectBounds,
}

/// For each tenant.
#[derive(Clone, Copy)]
pub struct ObjectBounds {
    /// How long a record that expires outlives its last use.
    pub lifetime: Duration,
    /// Past this, the one that was used longest ago goes.
    pub most_expiring: u32,
    /// Past this, a call that would make another is refused.
    pub most_lasting: u32,
}

impl Default for ObjectBounds {
    fn default() -> Self {
        Self {
            // Providers keep a response for 30 days, and a use is noted once a day.
            lifetime: Duration::from_secs(32 * 86_400),
            most_expiring: 250_000,
            most_lasting: 1_000_000,
        }
    }
}

impl ObjectRecords<'_> {
    pub async fn check(&self, check: &CheckObjects, now_ms: u64) -> Result<Ownership, Unavailable> {
        let lists = |command: &mut Cmd| {
            _ = command
                .arg(&check.references[..])
                .arg(&check.labels[..])
                .arg(check.is_unguarded)
        };
        self.run("check", &check.tenant, now_ms, lists).await
    }

    /// What is another tenant's stays so.
    pub async fn record(
        &self,
        tenant: &str,
        changes: &[ObjectChange],
        now_ms: u64,
    ) -> Result<Ownership, Unavailable> {
        let mut ownership = Ownership::default();
        for page in changes.chunks(PAGE) {
            ownership = self.change("record", tenant, page, now_ms).await?;
        }
        Ok(ownership)
    }

    /// Whoever had it before.
    pub async fn give(
        &self,
        tenant: &str,
        change: ObjectChange,
        now_ms: u64,
    ) -> Result<(), Unavailable> {
        self.change("give", tenant, &[change], now_ms)
            .await
            .map(drop)
    }

    async fn change(
        &self,
        action: &str,
        tenant: &str,
        changes: &[ObjectChange],
        now_ms: u64,
    ) -> Result<Ownership, Unavailable> {
        let each = |command: &mut Cmd| {
            for change in changes {
                command
                    .arg(&change.digest[..])
                    .arg(change.life)
                    .arg(&change.backend)
                    .arg(change.is_at_home);
            }
        };
        self.run(action, tenant, now_ms, each).await
    }

    async fn run(
        &self,
        action: &str,
        tenant: &str,
        now_ms: u64,
        rest: impl Fn(&mut Cmd),
    ) -> Result<Ownership, Unavailable> {
        let verdict = self.store.run(&OBJECTS, &keys::OBJECTS, |command| {
            command.arg(action).arg(now_ms).arg(owner(Some(tenant)));
            command.arg(millis(self.bounds.lifetime));
            command.arg(self.bounds.most_expiring);
            command.arg(self.bounds.most_lasting);
            rest(command);
        });
        let (foreign, unknown, is_full, made_at, homes): (Vec<u8>, Vec<u8>, _, _, String) =
            verdict.await?;
        Ok(Ownership {
            foreign: foreign.into(),
            unknown: unknown.into(),
            is_full,
            made_at,
            homes: homes.split_whitespace().map(str::to_owned).collect(),
        })
    }
}

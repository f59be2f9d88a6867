//! Whether the control Redis can be trusted with money.

use ragweir_bridge_core::{RedisStore, Unavailable};
use serde::Serialize;

/// Each is `None` if Redis does not show it.
#[derive(Serialize)]
pub struct Durability {
    persists: Option<bool>,
    may_evict: Option<bool>,
    used_bytes: Option<u64>,
    most_bytes: Option<u64>,
}

impl Durability {
    pub async fn of(store: &RedisStore) -> Result<Self, Unavailable> {
        let persistence = store.control_info("persistence").await?;
        let memory = store.control_info("memory").await?;
        let of_memory = |name| memory.as_ref()?.get::<u64>(name);
        let policy = memory
            .as_ref()
            .and_then(|memory| memory.get::<String>("maxmemory_policy"));
        let most_bytes = of_memory("maxmemory").filter(|&bytes| bytes > 0);
        Ok(Self {
            persists: persistence
                .and_then(|info| info.get::<u8>("aof_enabled"))
                .map(|on| on == 1),
            may_evict: policy.map(|policy| policy.starts_with("allkeys") && most_bytes.is_some()),
            used_bytes: of_memory("used_memory"),
            most_bytes,
        })
    }

    pub fn warnings(&self) -> Vec<&'static str> {
        let lost_on_restart = "Redis does not persist each change, so a restart can lose keys, budgets, usage and tenants' \
            settings: set `appendonly yes`, or run `ragweir up` without --in-memory";
        let evicted = "Redis's maxmemory-policy can evict keys, budgets, usage and tenants' settings: set volatile-lru, or \
            give them their own Redis with --control-redis";
        [
            (self.persists == Some(false), lost_on_restart),
            (self.may_evict == Some(true), evicted),
        ]
        .into_iter()
        .filter_map(|(applies, warning)| applies.then_some(warning))
        .collect()
    }
}

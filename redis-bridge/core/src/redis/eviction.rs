//! What Redis evicts when it is full: what that costs, and what the bridge can do about it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use redis::InfoDict;

/// In a Cluster, of one node.
pub struct MemorySettings {
    bounded: bool,
    /// Empty if Redis does not show it, and there is then no advice.
    policy: String,
}

impl MemorySettings {
    pub fn of(info: Option<InfoDict>) -> Self {
        let info = info.as_ref();
        let policy = info.and_then(|info| info.get("maxmemory_policy"));
        Self {
            bounded: info.and_then(|info| info.get::<u64>("maxmemory")) != Some(0),
            policy: policy.unwrap_or_default(),
        }
    }

    /// The policy that applies when memory is full.
    fn when_full(&self) -> &str {
        if self.bounded { &self.policy } else { "" }
    }
}

#[derive(Default)]
pub struct Eviction {
    shortest_lived_first: AtomicBool,
    longest_entry_ms: AtomicU64,
}

impl Eviction {
    pub fn note_longest_entry(&self, lifetime_ms: u64) {
        self.longest_entry_ms.store(lifetime_ms, Ordering::Relaxed);
    }

    /// How much longer than they are needed buckets and slots are kept, so that entries go first.
    pub fn limits_linger_ms(&self) -> u64 {
        let by_ttl = self.shortest_lived_first.load(Ordering::Relaxed);
        u64::from(by_ttl) * self.longest_entry_ms.load(Ordering::Relaxed)
    }

    /// Notes how Redis evicts, and returns advice for the operator. `control` is given if it is another Redis.
    pub fn advise(&self, cache: &MemorySettings, control: Option<&MemorySettings>) -> Vec<String> {
        let (entries, limits) = (cache.when_full(), control.unwrap_or(cache).when_full());
        let lingering = control.is_none() && limits == "volatile-ttl";
        self.shortest_lived_first
            .store(lingering, Ordering::Relaxed);

        let (whose, cure) = match control {
            Some(_) => ("--control-redis: ", "set noeviction"),
            None => (
                "",
                "set volatile-lru, or give them their own Redis with --control-redis",
            ),
        };
        let mut advice = Vec::new();
        if !cache.bounded {
            advice.push(
                "Redis has no maxmemory, so the cache can grow until the host runs out: set it, \
                 with maxmemory-policy volatile-lru"
                    .to_owned(),
            );
        }
        if entries == "noeviction" {
            advice.push(
                "Redis's maxmemory-policy is noeviction, so no answer is stored once it is full: \
                 set volatile-lru"
                    .to_owned(),
            );
        }
        // A lease is written every second, so only an order by recent use or change spares it.
        if let Some((keys, "ttl" | "lfu" | "random")) = entries.split_once('-') {
            advice.push(format!(
                "Redis's maxmemory-policy is {entries}, which can evict leases in use, so a crowd \
                 may make several calls once it is full: set {keys}-lru"
            ));
        }
        if limits.starts_with("allkeys") {
            advice.push(format!(
                "{whose}Redis's maxmemory-policy is {limits}, which can evict the purge log and \
                 buckets. That voids the whole cache and refills limits: {cure}"
            ));
        } else if limits.starts_with("volatile") && limits != "volatile-lru" && !lingering {
            advice.push(format!(
                "{whose}Redis's maxmemory-policy is {limits}, which can evict buckets and slots in \
                 use, so limits do not hold once it is full: {cure}"
            ));
        }
        advice
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_policy_is_warned_of_for_what_it_can_lose() {
        let settings = |policy: &str| MemorySettings {
            bounded: true,
            policy: policy.to_owned(),
        };
        let (leases, limits, log) = ("evict leases", "limits do not hold", "evict the purge log");
        for (cache, control, expected) in [
            ("volatile-lru", None, &[][..]),
            ("volatile-ttl", None, &[leases]),
            ("volatile-lfu", None, &[leases, limits]),
            ("volatile-random", None, &[leases, limits]),
            ("volatile-lrm", None, &[limits]),
            ("allkeys-lrm", None, &[log]),
            ("allkeys-lfu", None, &[leases, log]),
            ("allkeys-lrm", Some("noeviction"), &[]),
            ("allkeys-random", Some("noeviction"), &[leases]),
            ("volatile-lru", Some("volatile-ttl"), &[limits]),
        ] {
            let advice =
                Eviction::default().advise(&settings(cache), control.map(settings).as_ref());
            let is_given = advice
                .iter()
                .zip(expected)
                .all(|(line, words)| line.contains(words));
            assert!(
                is_given && advice.len() == expected.len(),
                "{cache}: {advice:?}"
            );
        }
    }
}

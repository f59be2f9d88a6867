//! The questions and the tallies, in the cache's Redis.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use ragweir_bridge_core::{Database, RedisStore, Script, Unavailable, keys};
use ragweir_protocol::millis;
use redis::Cmd;

use super::calibration;
use super::evidence::NEIGHBOURS;
use super::formats::{Comparison, IndexedQuestion, SimilarRule};
use super::tally::RouteTally;

static INDEX: Script = Script::new(include_str!("lua/index.lua"));
static TALLY: Script = Script::new(include_str!("lua/tally.lua"));
static RULES: Script = Script::new(include_str!("lua/rules.lua"));

/// Since its last use.
const TALLY_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Near {
    pub key: Bytes,
    /// One minus the cosine.
    pub distance: f64,
    pub packed: Bytes,
    pub vector: Bytes,
}

/// Nearest first. `None` if this Redis has no vector sets.
pub async fn search(
    store: &RedisStore,
    comparison: &Comparison,
) -> Result<Option<Vec<Near>>, Unavailable> {
    let found = store.run_script(Database::Cache, &INDEX, |command| {
        begin(command, comparison, "search").arg(NEIGHBOURS);
    });
    let found: Option<Vec<(Bytes, f64, Bytes, Bytes)>> = found.await?;
    // Redis scores opposite vectors 0 and equal ones 1.
    let near = |(key, score, packed, vector): (_, f64, _, _)| Near {
        key,
        distance: (2.0 * (1.0 - score)).max(0.0),
        packed,
        vector,
    };
    Ok(found.map(|found| found.into_iter().map(near).collect()))
}

pub async fn add(
    store: &RedisStore,
    comparison: &Comparison,
    key: &[u8],
    record: &IndexedQuestion,
    most_questions: u32,
) -> Result<(), Unavailable> {
    let packed = record.pack(&comparison.index, key);
    let added = store.run_script(Database::Cache, &INDEX, |command| {
        begin(command, comparison, "add").arg(key).arg(&packed[..]);
        command.arg(comparison.lifetime_ms).arg(most_questions);
        for replaced in &comparison.replaces {
            command.arg(&replaced[..]);
        }
    });
    added.await
}

/// Adds one to each of these fields of a rule's tally, and reads them all.
pub async fn count(
    store: &RedisStore,
    rule: &SimilarRule,
    fields: &[String],
) -> Result<RouteTally, Unavailable> {
    let counts = store.run_script(Database::Cache, &TALLY, |command| {
        command.arg(1).arg(keys::tally(&rule.id));
        command.arg(millis(TALLY_LIFETIME));
        command
            .arg(calibration::memory(rule.max_mismatch))
            .arg(fields);
    });
    Ok(read_tally(&counts.await?))
}

/// Notes the rule that a route has just used. Without one, lists each route's last, by name.
pub async fn rules(
    store: &RedisStore,
    tenant: &str,
    used: Option<&SimilarRule>,
) -> Result<Vec<SimilarRule>, Unavailable> {
    let key = format!("ragweir:similar:1:rules:{}", keys::owner(Some(tenant)));
    let packed = store.run_script(Database::Cache, &RULES, |command| {
        command.arg(1).arg(&key);
        if let Some(rule) = used {
            command.arg(millis(TALLY_LIFETIME));
            command.arg(&rule.route).arg(&rule.pack(tenant)[..]);
        }
    });
    let packed: Vec<Bytes> = packed.await?;
    let mut rules = Vec::from_iter(packed.iter().flat_map(|p| SimilarRule::unpack(tenant, p)));
    rules.sort_by(|one, other| one.route.cmp(&other.route));
    Ok(rules)
}

fn read_tally(fields: &HashMap<String, String>) -> RouteTally {
    let counts = fields.iter();
    RouteTally::read(counts.map(|(field, n)| (field, n.parse().unwrap_or(f64::NAN))))
}

fn begin<'a>(command: &'a mut Cmd, comparison: &Comparison, action: &str) -> &'a mut Cmd {
    command.arg(3).arg(&keys::questions(&comparison.index));
    command.arg(action).arg(&comparison.vector[..])
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::super::guard;
    use super::*;

    #[derive(Deserialize)]
    struct Sample {
        index_keys: [String; 3],
        tally_key: String,
        tally: HashMap<String, String>,
        weighted_tally: HashMap<String, String>,
        guards: HashMap<String, String>,
    }

    #[test]
    fn format_1_keeps_its_names_tallies_and_guards() {
        let sample = include_str!("../../samples/similar-format-1.json");
        let mut sample: Sample = serde_json::from_str(sample).unwrap();
        assert_eq!(keys::questions(b"index"), sample.index_keys);
        assert_eq!(keys::tally(b"rule"), sample.tally_key);

        // These counts are of a retired scale, and prove nothing.
        assert!(!read_tally(&sample.tally).estimate(0.01).is_open());

        sample.tally.extend(sample.weighted_tally);
        let tally = read_tally(&sample.tally);
        let estimate = tally.estimate(0.01);
        assert_eq!([20, 3].map(|l| estimate.audited(l)), [Some(0.125), None]);
        assert_eq!(tally.outlook(&estimate).share_served, 0.4375);
        for damaged in ["-1", "NaN", "junk"] {
            sample.tally.insert("35:wrong".into(), damaged.into());
            assert!(!read_tally(&sample.tally).estimate(0.01).is_open());
        }

        for (question, digest) in sample.guards {
            assert_eq!(hex::encode(guard::digest(b"partition", &question)), digest);
        }
    }
}

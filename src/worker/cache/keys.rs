//! The keys of recent requests, by a hash of their exact bytes. A client that repeats a request mostly
//! spells it as before, and working out its key again would be most of the work for a hit.

use std::hash::Hasher;

use ragweir_protocol::Digest;
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::body::Facts;
use crate::collections::{self, Seed};
use crate::key::{self, Keyed};
use crate::outcome::Bypass;
use crate::policy::Cache;
use crate::request::{Asked, Body};

/// About 5 MiB of them.
const MOST_KNOWN: usize = 32 << 10;
/// A request with more is not remembered, so that each takes little room.
const MOST_IDS: usize = 4;
const MOST_QUESTIONS: usize = 1024;

/// Tenants choose the bytes, and two requests with one hash would share an answer. So this must be
/// random, and must have no part in anything that leaves the worker.
#[derive(Clone, Copy)]
pub struct HashSecret(pub [u8; 16]);

type Hash = [u8; 16];

pub struct KnownKeys {
    known: collections::Cache<Hash, (Keyed, Facts)>,
    /// The latest key of a request, by all of it but its credentials.
    by_question: collections::Cache<Hash, Digest>,
    secret: HashSecret,
}

pub struct KnownKey {
    pub keyed: Keyed,
    /// They come with the key, so that nothing else has to parse the body.
    pub facts: Facts,
    /// With authentication, it would have had the key of an earlier request.
    pub differs_by_credentials: bool,
}

impl KnownKeys {
    pub fn new(seed: Seed, secret: HashSecret) -> Self {
        Self {
            known: seed.cache(MOST_KNOWN),
            by_question: seed.cache(MOST_QUESTIONS),
            secret,
        }
    }

    pub fn key(
        &mut self,
        asked: &Asked<'_>,
        cache: &Cache,
        tenant: &str,
    ) -> Result<KnownKey, Bypass> {
        let head = key::head(asked, cache, tenant)?;
        let body = match asked.body {
            Body::Whole(body) => body,
            Body::Held(_, why) | Body::Unread(why) => return Err(why),
        };
        // The head holds all else that the key depends on, and shows where it ends.
        let hash = self.hash([head.bytes(), body]);
        if let Some((keyed, facts)) = self.known.get(&hash).cloned() {
            return Ok(KnownKey {
                keyed,
                facts,
                differs_by_credentials: false,
            });
        }
        let (keyed, material) = key::complete(head, asked, cache)?;
        let facts = asked.facts().clone();
        if facts
            .mentions
            .as_ref()
            .is_none_or(|mentions| mentions.ids.len() <= MOST_IDS)
        {
            self.known.insert(hash, (keyed, facts.clone()));
        }
        let question = material.around_credentials().map(|parts| self.hash(parts));
        let earlier = question.and_then(|question| self.by_question.get(&question).copied());
        question.inspect(|&question| self.by_question.insert(question, keyed.key));
        Ok(KnownKey {
            keyed,
            facts,
            differs_by_credentials: earlier.is_some_and(|key| key != keyed.key),
        })
    }

    fn hash(&self, parts: [&[u8]; 2]) -> Hash {
        let mut hasher = SipHasher13::new_with_key(&self.secret.0);
        parts.iter().for_each(|part| hasher.write(part));
        hasher.finish128().as_bytes()
    }
}

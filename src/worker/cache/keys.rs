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
/// Most larger bodies are turns of a conversation, which never come again. So one is hashed only if its
/// tenant has lately sent another with the same size and ends.
const LARGE_BODY: usize = 16 << 10;
const END: usize = 256;
const MOST_OUTLINES: usize = 4096;

/// Tenants choose the bytes, and two requests with one hash would share an answer. So this must be
/// random, and must have no part in anything that leaves the worker.
#[derive(Clone, Copy)]
pub struct HashSecret(pub [u8; 16]);

type Hash = [u8; 16];

pub struct KnownKeys {
    known: collections::Cache<Hash, (Keyed, Facts)>,
    /// The latest key of a request, by all of it but its credentials.
    by_question: collections::Cache<Hash, Digest>,
    /// The heads, sizes and ends of large requests.
    outlines: collections::Cache<Hash, ()>,
    secret: HashSecret,
    seed: Seed,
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
            outlines: seed.cache(MOST_OUTLINES),
            secret,
            seed,
        }
    }

    pub fn empty(&mut self) {
        *self = Self::new(self.seed, self.secret);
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
        let hash = self
            .may_repeat(head.bytes(), body)
            .then(|| self.hash([head.bytes(), body]));
        if let Some((keyed, facts)) = hash.and_then(|hash| self.known.get(&hash).cloned()) {
            return Ok(KnownKey {
                keyed,
                facts,
                differs_by_credentials: false,
            });
        }
        let (keyed, material) = key::complete(head, asked, cache)?;
        let facts = asked.facts().clone();
        let is_slim = facts
            .mentions
            .as_ref()
            .is_none_or(|mentions| mentions.ids.len() <= MOST_IDS);
        if let Some(hash) = hash.filter(|_| is_slim) {
            self.known.insert(hash, (keyed, facts.clone()));
        }
        let question = hash
            .and(material.around_credentials())
            .map(|parts| self.hash(parts));
        let earlier = question.and_then(|question| self.by_question.get(&question).copied());
        question.inspect(|&question| self.by_question.insert(question, keyed.key));
        Ok(KnownKey {
            keyed,
            facts,
            differs_by_credentials: earlier.is_some_and(|key| key != keyed.key),
        })
    }

    fn may_repeat(&mut self, head: &[u8], body: &[u8]) -> bool {
        let ends = body.first_chunk::<END>().zip(body.last_chunk::<END>());
        let Some((first, last)) = ends.filter(|_| body.len() > LARGE_BODY) else {
            return true;
        };
        let outline = self.hash([head, &body.len().to_le_bytes(), first, last]);
        let is_known = self.outlines.get(&outline).is_some();
        self.outlines.insert(outline, ());
        is_known
    }

    fn hash<const N: usize>(&self, parts: [&[u8]; N]) -> Hash {
        let mut hasher = SipHasher13::new_with_key(&self.secret.0);
        parts.iter().for_each(|part| hasher.write(part));
        hasher.finish128().as_bytes()
    }
}

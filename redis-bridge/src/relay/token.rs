//! Which stream a request may read. Only a filter gets a token, and reading Redis is not enough to make one.

use ragweir_protocol::{Digest, Hasher};
use ring::hmac::{self, HMAC_SHA256};
use ring::rand::SystemRandom;

#[derive(Clone, Copy)]
pub struct StreamName {
    pub key: Digest,
    pub id: [u8; 16],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Follower = 0,
    /// The client whose request is the backend's.
    First = 1,
}

impl StreamName {
    pub fn new(key: Digest) -> Option<Self> {
        Some(Self {
            key,
            id: ring::rand::generate(&SystemRandom::new()).ok()?.expose(),
        })
    }

    pub fn digest(&self) -> Digest {
        Hasher::new("live stream")
            .field(self.key)
            .field(self.id)
            .finish()
    }
}

pub struct Tokens(hmac::Key);

impl Tokens {
    /// All of a gateway's bridges have its secret.
    pub fn new(secret: &str) -> Self {
        Self(hmac::Key::new(HMAC_SHA256, secret.trim().as_bytes()))
    }

    pub fn issue(&self, name: &StreamName, role: Role) -> String {
        let signed = [&name.key[..], &name.id, &[role as u8]].concat();
        hex::encode(&signed) + &hex::encode(hmac::sign(&self.0, &signed))
    }

    pub fn read(&self, token: &[u8]) -> Option<(StreamName, Role)> {
        let bytes = hex::decode(token).ok()?;
        let (signed, tag) = bytes.split_last_chunk::<32>()?;
        hmac::verify(&self.0, signed, tag).ok()?;
        let (&key, rest) = signed.split_first_chunk()?;
        let (&id, role) = rest.split_first_chunk()?;
        Some((
            StreamName { key, id },
            if role == [Role::First as u8] {
                Role::First
            } else {
                Role::Follower
            },
        ))
    }
}

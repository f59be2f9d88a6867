//! Seals each answer with AES-256-GCM, under a key that is derived for its cache key and its tenant.
//!
//! A sealed entry is the format byte 2, a nonce, the id of the operator's key, the length of the label,
//! the label, the encrypted answer and its tag. The **label** is the entry without its answer. It is
//! authenticated and stays readable, so that a tenant's entries can be erased even if their key is lost.

use std::collections::HashSet;

use anyhow::{Context, ensure};
use bytes::Bytes;
use hex::FromHex;
use parking_lot::Mutex;
use prost::Message;
use ragweir_bridge_core::EntryCodec;
use ragweir_protocol::entry::Entry;
use ragweir_protocol::packed::Unreadable;
use ragweir_protocol::{Answer, Digest, Hasher};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf::{HKDF_SHA256, Prk, Salt};
use ring::rand::SystemRandom;

pub const KEY_VARIABLE: &str = "RAGWEIR_ENCRYPTION_KEY";
const FORMAT: u8 = 2;
/// Whoever can write to Redis can invent ids, and must not be able to fill the log.
const MOST_REPORTED_KEYS: usize = 16;

type KeyId = [u8; 4];

#[derive(Default)]
pub struct Keyring {
    /// The first seals. With none, entries are stored in the clear.
    keys: Vec<(KeyId, Prk)>,
    reported: Mutex<HashSet<KeyId>>,
}

struct Sealed<'a> {
    nonce: [u8; NONCE_LEN],
    key_id: KeyId,
    label: Entry,
    /// Everything before the ciphertext.
    clear: &'a [u8],
    ciphertext: &'a [u8],
}

impl Keyring {
    pub fn from_variable() -> anyhow::Result<Self> {
        let Some(keys) = std::env::var_os(KEY_VARIABLE) else {
            return Ok(Self::default());
        };
        Self::parse(&keys.to_string_lossy()).context(KEY_VARIABLE)
    }

    /// No message repeats the text.
    fn parse(text: &str) -> anyhow::Result<Self> {
        ensure!(
            !text.trim().is_empty(),
            "it is empty: give it a key, or unset it to store answers in the clear"
        );
        let key = |(place, digits): (usize, &str)| {
            let secret = <[u8; 32]>::from_hex(digits.trim()).ok().with_context(|| {
                format!(
                    "key {} is not 64 hex digits: make one with `openssl rand -hex 32`",
                    place + 1
                )
            })?;
            let [a, b, c, d, ..] = Hasher::new("sealing key id").field(secret).finish();
            Ok((
                [a, b, c, d],
                Salt::new(HKDF_SHA256, b"ragweir entry").extract(&secret),
            ))
        };
        Ok(Self {
            keys: text
                .split(',')
                .enumerate()
                .map(key)
                .collect::<anyhow::Result<_>>()?,
            ..Self::default()
        })
    }

    fn open(&self, key: &Digest, sealed: Sealed<'_>) -> Result<Entry, Unreadable> {
        let Some((_, secret)) = self.keys.iter().find(|(id, _)| *id == sealed.key_id) else {
            self.report(sealed.key_id);
            return Err(Unreadable::NoKey);
        };
        let cipher = cipher(secret, key, &sealed.label.tenant).ok_or(Unreadable::Damaged)?;
        let nonce = Nonce::assume_unique_for_key(sealed.nonce);
        let mut text = sealed.ciphertext.to_vec();
        let opened = cipher.open_in_place(nonce, Aad::from(sealed.clear), &mut text);
        let length = opened.map_err(|_| Unreadable::Damaged)?.len();
        let answer = Answer::decode(Bytes::from(text).slice(..length));
        Ok(Entry {
            answer: answer.map_err(|_| Unreadable::Damaged)?,
            ..sealed.label
        })
    }

    fn report(&self, missing: KeyId) {
        let mut reported = self.reported.lock();
        if reported.len() < MOST_REPORTED_KEYS && reported.insert(missing) {
            let state = if self.keys.is_empty() {
                "is not set"
            } else {
                "lacks that key"
            };
            tracing::warn!(
                "Redis holds answers that are sealed with the key whose id is {}, and {KEY_VARIABLE} {state}, so they are misses",
                hex::encode(missing)
            );
        }
    }

    /// Tells the operator which key is which, without showing any.
    pub fn log_ids(&self) {
        if let Some(((first, _), others)) = self.keys.split_first() {
            let also_opens = Vec::from_iter(others.iter().map(|(id, _)| hex::encode(id))).join(",");
            tracing::info!(key_id = hex::encode(first), also_opens, "sealing answers");
        }
    }
}

impl EntryCodec for Keyring {
    fn pack(&self, key: &Digest, entry: &Entry) -> Option<Vec<u8>> {
        let Some((key_id, secret)) = self.keys.first() else {
            return Some(entry.pack(key));
        };
        let nonce: [u8; NONCE_LEN] = ring::rand::generate(&SystemRandom::new()).ok()?.expose();
        let label = Entry {
            answer: Answer::default(),
            ..entry.clone()
        }
        .encode_to_vec();
        let length = u32::try_from(label.len()).ok()?.to_le_bytes();
        let mut sealed = [&[FORMAT][..], &nonce, key_id, &length, &label].concat();
        let clear_length = sealed.len();
        sealed.reserve(entry.answer.encoded_len() + AES_256_GCM.tag_len());
        entry.answer.encode(&mut sealed).ok()?;
        let (clear, text) = sealed.split_at_mut(clear_length);
        let cipher = cipher(secret, key, &entry.tenant)?;
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag = cipher
            .seal_in_place_separate_tag(nonce, Aad::from(&*clear), text)
            .ok()?;
        sealed.extend(tag.as_ref());
        Some(sealed)
    }

    fn unpack(&self, key: &Digest, packed: &Bytes) -> Result<Entry, Unreadable> {
        match packed.first() {
            Some(&FORMAT) => self.open(key, Sealed::parse(packed).ok_or(Unreadable::Damaged)?),
            _ => Entry::unpack(key, packed),
        }
    }
}

/// Whose an entry is and what can purge it, whatever key it is sealed with.
pub fn label(key: &Digest, packed: &Bytes) -> Option<Entry> {
    match packed.first() {
        Some(&FORMAT) => Some(Sealed::parse(packed)?.label),
        _ => Entry::unpack(key, packed).ok(),
    }
}

/// Each entry has a cipher of its own, so random nonces are safe however many are stored.
fn cipher(secret: &Prk, key: &Digest, tenant: &str) -> Option<LessSafeKey> {
    let purpose = [key, tenant.as_bytes()];
    Some(LessSafeKey::new(
        secret.expand(&purpose, &AES_256_GCM).ok()?.into(),
    ))
}

impl<'a> Sealed<'a> {
    fn parse(packed: &'a [u8]) -> Option<Self> {
        let (&nonce, rest) = packed.get(1..)?.split_first_chunk()?;
        let (&key_id, rest) = rest.split_first_chunk()?;
        let (&length, rest) = rest.split_first_chunk()?;
        let (label, ciphertext) = rest.split_at_checked(u32::from_le_bytes(length) as usize)?;
        Some(Self {
            nonce,
            key_id,
            label: Entry::decode(label).ok()?,
            clear: packed.get(..packed.len() - ciphertext.len())?,
            ciphertext,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Digest = [7; 32];

    fn keyring(digits: &[&str]) -> Keyring {
        Keyring::parse(&Vec::from_iter(digits.iter().map(|digit| digit.repeat(64))).join(","))
            .unwrap()
    }

    fn entry() -> Entry {
        let answer = Answer {
            body: Bytes::from_static(b"refunds take 30 days"),
            llm_tokens: 9,
            ..Answer::default()
        };
        Entry {
            tenant: "acme".into(),
            stored_ms: 1000,
            answer,
            ..Entry::default()
        }
    }

    fn sealed(with: &Keyring) -> Bytes {
        with.pack(&KEY, &entry()).unwrap().into()
    }

    #[test]
    fn format_2_opens() {
        let sample = hex::decode(include_str!("../samples/entry-format-2.hex").trim()).unwrap();
        assert_eq!(keyring(&["a"]).unpack(&KEY, &sample.into()), Ok(entry()));
    }

    #[test]
    fn the_first_key_seals_and_any_opens() {
        let rotated = keyring(&["b", "a"]);
        for stored in [
            sealed(&keyring(&["a"])),
            sealed(&rotated),
            sealed(&Keyring::default()),
        ] {
            assert_eq!(rotated.unpack(&KEY, &stored), Ok(entry()));
        }
        for lacking in [keyring(&["a"]), Keyring::default()] {
            assert_eq!(
                lacking.unpack(&KEY, &sealed(&rotated)),
                Err(Unreadable::NoKey)
            );
        }
        assert_eq!(label(&KEY, &sealed(&rotated)).unwrap().tenant, "acme");
        assert_ne!(sealed(&rotated), sealed(&rotated));
    }

    #[test]
    fn an_entry_that_is_moved_changed_or_cut_does_not_open() {
        let keyring = keyring(&["a"]);
        let stored = sealed(&keyring);
        assert_eq!(keyring.unpack(&[8; 32], &stored), Err(Unreadable::Damaged));
        for place in 0..stored.len() {
            let mut changed = stored.to_vec();
            changed[place] ^= 1;
            assert!(
                keyring.unpack(&KEY, &changed.into()).is_err(),
                "byte {place}"
            );
            assert!(
                keyring.unpack(&KEY, &stored.slice(..place)).is_err(),
                "{place} bytes"
            );
        }
    }

    #[test]
    fn keys_are_read_as_people_paste_them_and_a_wrong_one_is_not_shown() {
        let pasted =
            Keyring::parse(&format!(" {} , {}\r\n", "B".repeat(64), "A".repeat(64))).unwrap();
        assert_eq!(pasted.unpack(&KEY, &sealed(&keyring(&["a"]))), Ok(entry()));
        for (text, cause) in [
            (" ".to_owned(), "empty"),
            (format!("{},hunter2", "a".repeat(64)), "key 2"),
        ] {
            let message = Keyring::parse(&text).err().unwrap().to_string();
            assert!(
                message.contains(cause) && !message.contains("hunter2"),
                "{message}"
            );
        }
    }
}

//! How an entry becomes bytes in the store, and back.

use bytes::Bytes;
use ragweir_protocol::Digest;
use ragweir_protocol::entry::Entry;
use ragweir_protocol::packed::Unreadable;

/// The first [`HEAD_LEN`](ragweir_protocol::packed::HEAD_LEN) bytes must tell one entry from another.
pub trait EntryCodec: Send + Sync {
    /// `None` leaves the answer unstored.
    fn pack(&self, key: &Digest, entry: &Entry) -> Option<Vec<u8>>;

    fn unpack(&self, key: &Digest, packed: &Bytes) -> Result<Entry, Unreadable>;
}

pub struct InTheClear;

impl EntryCodec for InTheClear {
    fn pack(&self, key: &Digest, entry: &Entry) -> Option<Vec<u8>> {
        Some(entry.pack(key))
    }

    fn unpack(&self, key: &Digest, packed: &Bytes) -> Result<Entry, Unreadable> {
        Entry::unpack(key, packed)
    }
}

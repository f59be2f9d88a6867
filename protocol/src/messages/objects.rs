//! Whose the objects at a provider are. Only digests of their ids leave a worker.

use bytes::Bytes;
use prost::{Enumeration, Message};

use crate::{Hasher, ShortDigest};

/// Records are found by it, so it must not change.
pub fn object_digest(id: &[u8]) -> ShortDigest {
    Hasher::new("object").field(id).finish_short()
}

/// Each list is of digests, one after the other.
#[derive(Clone, PartialEq, Message)]
pub struct CheckObjects {
    #[prost(string, tag = "1")]
    pub tenant: String,
    /// Each must be the tenant's.
    #[prost(bytes = "bytes", tag = "2")]
    pub references: Bytes,
    /// None may be another tenant's.
    #[prost(bytes = "bytes", tag = "3")]
    pub labels: Bytes,
    /// Tenants may use each other's, so only where they are matters.
    #[prost(bool, tag = "4")]
    pub is_unguarded: bool,
}

/// Also the result of a settlement that records objects.
#[derive(Clone, PartialEq, Message)]
pub struct Ownership {
    /// The digest of an object that is another tenant's, if there is one.
    #[prost(bytes = "bytes", tag = "1")]
    pub foreign: Bytes,
    /// The same for a reference that is nobody's.
    #[prost(bytes = "bytes", tag = "2")]
    pub unknown: Bytes,
    /// The tenant has as many lasting objects as it may.
    #[prost(bool, tag = "3")]
    pub is_full: bool,
    /// The backends that made the references, or else the last label that is known. A name may be empty.
    #[prost(string, repeated, tag = "4")]
    pub made_at: Vec<String>,
    /// The backends on which the tenant's files have been made, the earliest first.
    #[prost(string, repeated, tag = "5")]
    pub homes: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ObjectChange {
    #[prost(bytes = "bytes", tag = "1")]
    pub digest: Bytes,
    #[prost(enumeration = "Life", tag = "2")]
    pub life: i32,
    /// Empty for a backend that has no name.
    #[prost(string, tag = "3")]
    pub backend: String,
    /// The tenant's later files are to be made on that backend too.
    #[prost(bool, tag = "4")]
    pub is_at_home: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Life {
    /// The provider forgets it by itself, as it does a response.
    Expiring = 0,
    /// It stays until it is deleted, as a file does.
    Lasting = 1,
    Deleted = 2,
}

//! Charges to buckets, and their corrections.

use bytes::Bytes;
use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Bucket {
    /// Names the bucket among its tenant's, or among the shared ones.
    #[prost(bytes = "bytes", tag = "1")]
    pub id: Bytes,
    #[prost(bool, tag = "2")]
    pub all_tenants: bool,
    #[prost(uint64, tag = "3")]
    pub burst: u64,
    /// Tokens added each second. 0 makes it `burst` concurrency slots.
    #[prost(double, tag = "4")]
    pub rate: f64,
}

impl Bucket {
    pub fn is_slots(&self) -> bool {
        self.rate <= 0.0
    }
}

/// Charges every bucket, or none.
#[derive(Clone, PartialEq, Message)]
pub struct Take {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(message, repeated, tag = "2")]
    pub charges: Vec<Charge>,
    /// Whose concurrency slots these are.
    #[prost(fixed64, tag = "3")]
    pub holder: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Charge {
    #[prost(message, required, tag = "1")]
    pub bucket: Bucket,
    /// 0 only reads the level, and is never refused.
    #[prost(uint64, tag = "2")]
    pub cost: u64,
    /// An allowance to draw as well, if the bucket is deep.
    #[prost(uint64, tag = "3")]
    pub ahead: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Taken {
    /// One for each charge.
    #[prost(message, repeated, tag = "1")]
    pub levels: Vec<Level>,
}

impl Taken {
    pub fn admitted(&self) -> bool {
        self.levels.iter().all(|level| !level.short)
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Level {
    /// What is left. Negative is debt.
    #[prost(double, tag = "1")]
    pub tokens: f64,
    /// This bucket refused.
    #[prost(bool, tag = "2")]
    pub short: bool,
    /// Names the charge in a later refund.
    #[prost(uint64, tag = "3")]
    pub stamp: u64,
    #[prost(uint64, tag = "4")]
    pub drawn_ahead: u64,
    /// The fleet's recent use, from which a worker knows its share in an outage.
    #[prost(double, tag = "5")]
    pub recent: f64,
}

/// Corrects earlier charges and frees concurrency slots.
#[derive(Clone, PartialEq, Message)]
pub struct Corrections {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(message, repeated, tag = "2")]
    pub corrections: Vec<Correction>,
    #[prost(fixed64, tag = "3")]
    pub holder: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Correction {
    #[prost(message, required, tag = "1")]
    pub bucket: Bucket,
    /// Negative for a refund.
    #[prost(sint64, tag = "2")]
    pub further: i64,
    #[prost(uint64, tag = "3")]
    pub stamp: u64,
}

//! What a worker learns of the purge log.

use prost::Message;

/// A place in the purge log. Places in different epochs have no order.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Position {
    /// Never 0 in a log, so the default position is in none.
    #[prost(fixed64, tag = "1")]
    pub epoch: u64,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
}

/// The read of the purge log that a result rests on.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct LogRead {
    #[prost(message, required, tag = "1")]
    pub position: Position,
    /// When the read was sent, counted from the batch's arrival. Negative for an earlier read.
    #[prost(sint64, tag = "2")]
    pub sent_us: i64,
}

/// Which tenants were purged between a batch's `since` and `read`.
#[derive(Clone, PartialEq, Message)]
pub struct Marks {
    #[prost(message, required, tag = "1")]
    pub read: LogRead,
    /// Up to here any tenant may have been purged, listed or not.
    #[prost(uint64, tag = "2")]
    pub floor: u64,
    #[prost(message, repeated, tag = "3")]
    pub tenants: Vec<TenantMark>,
    /// The log's clock, in ms since 1970, has reached this.
    #[prost(uint64, tag = "4")]
    pub clock_ms: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct TenantMark {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
}

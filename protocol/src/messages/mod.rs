//! The messages between a worker and a bridge. A field's tag is never changed or reused.

mod accounts;
mod api_keys;
mod backends;
mod cache;
mod consumption;
mod items;
mod limits;
mod live;
mod log;
mod objects;
mod questions;
mod queue;
mod report;

use bytes::Bytes;
use prost::{Message, Oneof};

pub use self::accounts::*;
pub use self::api_keys::*;
pub use self::backends::*;
pub use self::cache::*;
pub use self::consumption::*;
pub use self::items::*;
pub use self::limits::*;
pub use self::live::*;
pub use self::log::*;
pub use self::objects::*;
pub use self::questions::*;
pub use self::queue::*;
pub use self::report::*;

#[derive(Clone, PartialEq, Message)]
pub struct Batch {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// How long the worker waits for the reply.
    #[prost(uint64, tag = "2")]
    pub timeout_ms: u64,
    /// How far the worker knows which tenants were purged.
    #[prost(message, required, tag = "3")]
    pub since: Position,
    #[prost(message, repeated, tag = "4")]
    pub operations: Vec<Operation>,
    /// Asks only whether Redis answers, in one round trip.
    #[prost(bool, tag = "5")]
    pub ping: bool,
}

/// A [`Batch`] read without its operations, each of which takes far more memory than bytes.
#[derive(Clone, PartialEq, Message)]
pub struct Outline {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(message, repeated, tag = "4")]
    pub operations: Vec<()>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Operation {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(
        oneof = "Command",
        tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25"
    )]
    pub command: Option<Command>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Command {
    /// Asks for nothing but the marks that come with every batch.
    #[prost(message, tag = "2")]
    Sync(()),
    #[prost(message, tag = "3")]
    Take(Take),
    #[prost(message, tag = "4")]
    Correct(Corrections),
    #[prost(message, tag = "5")]
    Lookup(Lookup),
    #[prost(message, boxed, tag = "6")]
    Store(Box<Store>),
    #[prost(message, tag = "7")]
    Release(Release),
    #[prost(message, tag = "8")]
    Renew(Renew),
    #[prost(message, tag = "9")]
    Recall(Recall),
    #[prost(message, tag = "10")]
    Report(Report),
    #[prost(message, boxed, tag = "11")]
    Compare(Box<Compare>),
    #[prost(message, tag = "12")]
    PlaceHold(PlaceHold),
    #[prost(message, boxed, tag = "13")]
    Settlement(Box<Settlement>),
    #[prost(message, tag = "14")]
    Settings(SettingsCursor),
    #[prost(message, tag = "15")]
    Announce(Announce),
    #[prost(message, boxed, tag = "16")]
    Queue(Box<QueueNews>),
    /// Held until this worker has been granted a slot. It travels alone.
    #[prost(fixed64, tag = "17")]
    AwaitGrants(u64),
    #[prost(message, tag = "18")]
    FetchItems(FetchItems),
    #[prost(message, boxed, tag = "19")]
    StoreItems(Box<StoreItems>),
    #[prost(message, tag = "20")]
    OpenStream(OpenStream),
    #[prost(message, boxed, tag = "21")]
    Publish(Box<Publish>),
    /// Held for a while, until this key's stream may be followed. It travels alone.
    #[prost(bytes = "bytes", tag = "22")]
    Follow(Bytes),
    #[prost(message, tag = "23")]
    CheckObjects(CheckObjects),
    #[prost(message, tag = "24")]
    BackendNews(BackendNews),
    #[prost(message, tag = "25")]
    Keys(Position),
}

impl Command {
    /// A batch of only such commands gets no marks, and so does not wait for the purge log.
    pub fn is_aside(&self) -> bool {
        matches!(
            self,
            Self::Settings(_) | Self::Announce(_) | Self::Publish(_) | Self::Keys(_)
        )
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Replies {
    /// Absent when the bridge could not read the purge log.
    #[prost(message, optional, tag = "1")]
    pub marks: Option<Marks>,
    /// In the order asked. An operation that Redis could not serve is left out.
    #[prost(message, repeated, tag = "2")]
    pub replies: Vec<OperationReply>,
    /// Redis answered a ping.
    #[prost(bool, tag = "3")]
    pub pong: bool,
    /// Always true. Without it, a released filter would drop the usage that it has counted.
    #[prost(bool, tag = "4")]
    pub keeps_books: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct OperationReply {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(
        oneof = "CommandResult",
        tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18"
    )]
    pub result: Option<CommandResult>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum CommandResult {
    #[prost(message, tag = "2")]
    Done(()),
    #[prost(message, tag = "3")]
    Taken(Taken),
    #[prost(message, tag = "4")]
    Looked(Looked),
    #[prost(message, tag = "5")]
    Stored(Stored),
    /// A digest of the questions that came before this one.
    #[prost(bytes = "bytes", tag = "6")]
    Recalled(Bytes),
    #[prost(message, tag = "7")]
    Compared(Compared),
    #[prost(message, tag = "8")]
    Unsupported(()),
    #[prost(message, tag = "9")]
    Balances(BalanceList),
    #[prost(message, tag = "10")]
    Settings(SettingsNews),
    /// Whether the announced terms are known.
    #[prost(bool, tag = "11")]
    Announced(bool),
    #[prost(message, tag = "12")]
    Queued(QueueState),
    #[prost(message, tag = "13")]
    Granted(Grants),
    #[prost(message, boxed, tag = "14")]
    Items(Box<ItemPage>),
    #[prost(message, tag = "15")]
    Stream(Stream),
    #[prost(message, tag = "16")]
    Published(Published),
    #[prost(message, tag = "17")]
    Ownership(Ownership),
    #[prost(message, tag = "18")]
    Keys(KeyNews),
}

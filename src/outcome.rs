//! Every outcome and its reason. One spelling serves the header, the metric, the log and the docs.

use strum::{IntoStaticStr, VariantNames};

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Outcome {
    Hit(Tier),
    Stale(Staleness),
    /// It got the answer of another request's backend call.
    Collapsed,
    Miss(Miss),
    Bypass(Bypass),
    /// Its route only limits, and let it through.
    Admitted,
    Fallback,
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Tier {
    Local,
    Redis,
    Similar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Staleness {
    WhileRevalidate,
    IfError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Miss {
    Absent,
    Expired,
    NoCache,
    /// Some inputs of its batch were known.
    Partial,
    /// The key's last answer could not be stored, so nobody queues on it.
    Pass,
    WaitTimeout,
}

/// Why a request is not cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Bypass {
    Method,
    NoGeneration,
    Writes,
    Effects,
    NoStore,
    TooLarge,
    NotJson,
    DuplicateMember,
    TooDeep,
    BadInput,
    WholeBatch,
    Compressed,
    LateBody,
    NoShare,
    When,
    Session,
    TimeSensitive,
    Outage,
}

/// Spelled as the `code` of the error body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Refusal {
    InvalidApiKey,
    TenantRequired,
    TenantInvalid,
    PathAmbiguous,
    NoRoute,
    UpgradeNotSupported,
    BodyUnreadable,
    BodyTooLarge,
    BodyUnsupported,
    NotShared,
    ObjectNotFound,
    TooManyObjects,
    ObjectsApart,
    RateLimitExceeded,
    InsufficientQuota,
    ModelNotPriced,
    MaxTokensOverBudget,
    TenantSuspended,
    QueueFull,
    QueueTimeout,
    Outage,
    MaxInFlight,
    WaitTimeout,
    BackendFailing,
    /// These three are only codes: the request has had another outcome.
    BackendKeyRefused,
    BackendMismatch,
    StreamLost,
    Overloaded,
}

/// What a tenant has more than its share of, when it is refused as `overloaded`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overload {
    Waiters,
    Bodies,
    UnreadReplies,
    Commands,
}

/// Why the answer to a miss was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Unstored {
    BackendError,
    Denied,
    Status,
    ErrorInside,
    Unusable,
    BrokenJson,
    BlankVector,
    Effects,
    Echo,
    NoOutput,
    WrongItems,
    NotGenerated,
    CutShort,
    ClientLeft,
    NotJson,
    NoDoneWhen,
    SetCookie,
    CacheControl,
    Vary,
    BadHeader,
    Compressed,
    TooLarge,
    NewSession,
    VersionMismatch,
    Purged,
    Superseded,
    NoRoom,
    Outage,
}

/// Things that happen beside a request's outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Event {
    Stored,
    Wait,
    WaitTimeout,
    TooManyWaiters,
    HandOver,
    Follow,
    Refresh,
    HotRefresh,
    RefreshSkipped,
    TokensCharged,
    TokensSaved,
}

impl Outcome {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Hit(tier) => tier.into(),
            Self::Stale(staleness) => staleness.into(),
            Self::Miss(miss) => miss.into(),
            Self::Bypass(bypass) => bypass.into(),
            Self::Refused(refusal) => refusal.into(),
            Self::Fallback => Event::WaitTimeout.into(),
            Self::Collapsed | Self::Admitted => "none",
        }
    }
}

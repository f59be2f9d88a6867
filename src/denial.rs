//! The errors that the filter gives with no `Retry-After`, each with its status, code and message.

use std::rc::Rc;

use ragweir_protocol::LONGEST_TENANT;

use crate::body::{LARGEST_BODY, MOST_MENTIONS, Unreadable};
use crate::outcome::Refusal;

#[derive(Clone, Debug, PartialEq)]
pub enum Denial {
    /// It is missing, wrong, expired or revoked, and the client is not told which.
    InvalidKey,
    NoRoute,
    /// Its route has the provider's key, and cannot tell what this call costs or reads.
    NotFree,
    PathAmbiguous,
    PreflightWithBody,
    Upgrade,
    NotShared,
    /// With the id of one of the operator's objects.
    ReadOnly(Box<[u8]>),
    ObjectNotFound(Box<[u8]>),
    TooManyObjects,
    /// No one backend of its route has all that it names.
    ObjectsApart,
    Unreadable(Unreadable),
    /// These two have the place where the tenant is expected.
    TenantRequired(String),
    TenantInvalid(String),
    Suspended,
    /// With the model, which is empty if the request names none.
    Unpriced(Rc<str>),
    /// The model has a price, but not for this tier or tool.
    PartlyUnpriced {
        model: Rc<str>,
        kind: &'static str,
        name: Rc<str>,
    },
    /// It starts work whose usage no answer shows.
    Unchargeable,
    /// With the largest maximum that the budget could hold.
    MaximumOverBudget {
        budget: String,
        largest: u64,
    },
    /// The backend's own words are not passed on, since they may quote a part of the key.
    KeyRefused,
    WrongVectors,
    StreamLost,
}

impl Denial {
    /// The reply's status and code.
    pub fn kind(&self) -> (u16, Refusal) {
        match self {
            Self::NoRoute | Self::NotFree => (404, Refusal::NoRoute),
            Self::InvalidKey => (401, Refusal::InvalidApiKey),
            Self::TenantRequired(_) => (401, Refusal::TenantRequired),
            Self::TenantInvalid(_) => (400, Refusal::TenantInvalid),
            Self::Suspended => (403, Refusal::TenantSuspended),
            Self::Unpriced(_) | Self::PartlyUnpriced { .. } | Self::Unchargeable => {
                (400, Refusal::ModelNotPriced)
            }
            Self::MaximumOverBudget { .. } => (400, Refusal::MaxTokensOverBudget),
            Self::KeyRefused => (502, Refusal::BackendKeyRefused),
            Self::WrongVectors => (502, Refusal::BackendMismatch),
            Self::StreamLost => (502, Refusal::StreamLost),
            Self::PathAmbiguous => (400, Refusal::PathAmbiguous),
            Self::Upgrade => (426, Refusal::UpgradeNotSupported),
            Self::NotShared | Self::ReadOnly(_) => (403, Refusal::NotShared),
            Self::ObjectNotFound(_) => (404, Refusal::ObjectNotFound),
            Self::ObjectsApart => (400, Refusal::ObjectsApart),
            Self::TooManyObjects => (403, Refusal::TooManyObjects),
            Self::Unreadable(Unreadable::TooLarge | Unreadable::TooManyIds) => {
                (413, Refusal::BodyTooLarge)
            }
            Self::Unreadable(Unreadable::Coding | Unreadable::Charset) => {
                (415, Refusal::BodyUnsupported)
            }
            Self::PreflightWithBody | Self::Unreadable(_) => (400, Refusal::BodyUnreadable),
        }
    }

    pub fn message(&self) -> String {
        let text = String::from_utf8_lossy;
        match self {
            Self::InvalidKey => "The request has no valid API key.".into(),
            Self::NoRoute => "The policy of this gateway has no route for this request.".into(),
            Self::NotFree => "The policy of this gateway has no route for this call. It needs one that names its `api`, or says `api: json`.".into(),
            Self::PathAmbiguous => "Servers read this path in different ways. Write it without an encoded slash, a backslash, a semicolon or a segment of dots.".into(),
            Self::PreflightWithBody => "A CORS preflight cannot have a body.".into(),
            Self::Upgrade => "This gateway serves no WebSockets. Send the call over HTTP.".into(),
            Self::NotShared => "This call would reach what other tenants keep at the provider, so the gateway does not pass it. Name your own objects by their ids.".into(),
            Self::ReadOnly(id) => format!("The object \"{}\" is shared, so it may be used but not changed.", text(id)),
            Self::ObjectNotFound(id) => format!("This tenant has no object with the id \"{}\".", text(id)),
            Self::TooManyObjects => "This tenant has too many files, vector stores and conversations. Delete some.".into(),
            Self::ObjectsApart => "The objects that this request names were made at different backends, or at one that its route does not have.".into(),
            Self::TenantRequired(source) => format!("The request names no tenant (expected in: {source})."),
            Self::TenantInvalid(source) => format!("The tenant ({source}) must be given once, as at most {LONGEST_TENANT} bytes of UTF-8 with no control characters, and cannot be \"*\", \".\" or \"..\"."),
            Self::Suspended => "The tenant is suspended.".into(),
            Self::Unpriced(model) if model.is_empty() => "The request names no model, so the gateway has no price for it.".into(),
            Self::Unpriced(model) => format!("The gateway has no price for the model \"{model}\"."),
            Self::PartlyUnpriced { model, kind, name } => format!("The gateway has no price for the {kind} \"{name}\" of the model \"{model}\"."),
            Self::Unchargeable => "The gateway cannot see what a batch or a job will cost, so it does not start one under a budget of money. Send each request by itself.".into(),
            Self::MaximumOverBudget { budget, largest } => format!("Budget \"{budget}\" could never hold this call. Ask for at most {largest} tokens of output."),
            Self::KeyRefused => "The backend has refused the gateway's key. Your own key is not at fault.".into(),
            Self::WrongVectors => "The backend's vectors do not fit the inputs that it was sent, or those in the cache. Try again.".into(),
            Self::StreamLost => "The answer broke off before it reached this client.".into(),
            Self::Unreadable(why) => format!("The gateway must read this request's body, and cannot: {}.", cause(why)),
        }
    }
}

fn cause(why: &Unreadable) -> String {
    match why {
        Unreadable::TooLarge => format!(
            "it is over {} MiB, as sent or once inflated",
            LARGEST_BODY >> 20
        ),
        Unreadable::Coding => "its Content-Encoding is not gzip".into(),
        Unreadable::Charset => "its charset is not UTF-8".into(),
        Unreadable::Damaged => "its gzip is damaged".into(),
        Unreadable::NotJson => "it is not valid JSON in UTF-8, or nests deeper than 512".into(),
        Unreadable::BadForm => "it is not plain multipart/form-data".into(),
        Unreadable::Repeated(name) => format!("it has \"{name}\" twice"),
        Unreadable::OddSource(pointer) => {
            format!("{pointer} is neither a number nor a text of up to 1,024 bytes")
        }
        Unreadable::TooManyIds => format!("it names over {MOST_MENTIONS} ids"),
        Unreadable::TooManyModels => "it names over 8 further models".into(),
        Unreadable::Unseen => {
            "Envoy holds it back, for want of allow_on_headers_stop_iteration".into()
        }
    }
}

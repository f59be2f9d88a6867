//! Objects at the provider: responses, files, conversations and the like. Where the gateway holds the key,
//! the provider would show any of them to any tenant, so each belongs to the tenant whose call made it.
//!
//! This works out what one request does with them. `worker/admission/objects.rs` asks the books whose they are, and where.

use std::collections::BTreeMap;

use ragweir_protocol::{ShortDigest, object_digest};

use crate::api_call::{ApiCall, KnownCall, Makes};
use crate::body::{MOST_MENTIONS, Mention, Mentions, Unreadable, Usage, mentions_in_query};
use crate::denial::Denial;
use crate::policy::{Api, Purpose, SharedObjects};
use crate::request::Asked;

/// What a request does with objects that are not shared.
#[derive(Default)]
pub struct ObjectUse {
    /// Each must be the tenant's.
    pub references: BTreeMap<ShortDigest, Box<[u8]>>,
    /// None may be another tenant's.
    pub labels: BTreeMap<ShortDigest, Box<[u8]>>,
    /// It names one of the operator's own too.
    pub names_shared: bool,
    pub makes: Makes,
    pub belongs_at_home: bool,
    pub deletes: Option<ShortDigest>,
}

/// Turns away what the method and path alone show must not be sent with the gateway's key.
pub fn check_call(asked: &Asked<'_>) -> Result<(), Denial> {
    let route = asked.route;
    let Some(account) = &route.account else {
        return Ok(());
    };
    // What passes within a WebSocket is neither counted nor checked.
    if asked.headers.has("upgrade") && (account.guards_objects || account.passes_only_free_calls) {
        return Err(Denial::Upgrade);
    }
    if account.passes_only_free_calls && asked.purpose() != Purpose::Free {
        return Err(Denial::NotFree);
    }
    if !account.guards_objects {
        return Ok(());
    }
    let is_opened = route.api == Api::Json && !account.passes_only_free_calls;
    match asked.api_call().ok_or(Denial::PathAmbiguous)? {
        ApiCall::Closed => Err(Denial::NotShared),
        // It reads or deletes something that the provider's reference does not have.
        ApiCall::Other
            if !is_opened && asked.method() != b"POST" && asked.purpose() == Purpose::Free =>
        {
            Err(Denial::NotFree)
        }
        ApiCall::Known(_) | ApiCall::Other => Ok(()),
    }
}

impl ObjectUse {
    pub fn of(
        asked: &Asked<'_>,
        in_body: Option<&Mentions>,
        shared: &SharedObjects,
    ) -> Result<Self, Denial> {
        let unknown = KnownCall::default();
        let call = match asked.api_call() {
            Some(ApiCall::Known(call)) => call,
            _ => &unknown,
        };
        let in_query = mentions_in_query(
            asked
                .parameters()
                .map(|parameter| [parameter.name.clone(), parameter.value()]),
        );
        let asks_to_keep = in_query.asks_to_keep || in_body.is_some_and(|body| body.asks_to_keep);
        let mut used = Self {
            makes: match call.makes {
                _ if call.ids.iter().any(|mention| shared.include(&mention.id)) => Makes::Nothing,
                Makes::IfAsked if asks_to_keep => Makes::Expiring,
                Makes::IfAsked => Makes::Parts,
                makes => makes,
            },
            belongs_at_home: call.belongs_at_home,
            deletes: call.deletes.as_deref().map(object_digest),
            ..Self::default()
        };
        let in_body = in_body.iter().flat_map(|body| &body.ids);
        for Mention { id, usage } in call.ids.iter().chain(&in_query.ids).chain(in_body) {
            match (usage, shared.include(id)) {
                (Usage::Change, true) if asked.route.guards_objects() => {
                    return Err(Denial::ReadOnly(id.clone()));
                }
                (_, true) => used.names_shared = true,
                (Usage::Label, false) => _ = used.labels.insert(object_digest(id), id.clone()),
                (_, false) => _ = used.references.insert(object_digest(id), id.clone()),
            }
        }
        match used.references.len() + used.labels.len() > MOST_MENTIONS {
            true => Err(Denial::Unreadable(Unreadable::TooManyIds)),
            false => Ok(used),
        }
    }

    pub fn names_any(&self) -> bool {
        !(self.references.is_empty() && self.labels.is_empty())
    }

    /// An id that an answer only repeats was not made by its call.
    pub fn names(&self, digest: &ShortDigest) -> bool {
        self.references.contains_key(digest) || self.labels.contains_key(digest)
    }
}

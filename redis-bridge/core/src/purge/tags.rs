//! Which tags an answer carries and which a purge marks. A purge covers the answers that share a tag
//! with it, so every rule about what covers what is in this file.

use std::sync::LazyLock;

use bytes::Bytes;
use prost::Message;
use ragweir_protocol::entry::{Tag, Version};
use ragweir_protocol::{Hasher, Origin, ShortDigest, packed};

use super::request::{PurgeRequest, Scope, VersionChange};

const FORMAT: u8 = 1;

/// A purge as it lies in the log.
#[derive(Clone, PartialEq, Message)]
pub struct LoggedPurge {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(bool, tag = "2")]
    pub soft: bool,
    /// None covers the whole tenant. A tag with a version sets it.
    #[prost(message, repeated, tag = "3")]
    pub tags: Vec<Tag>,
    /// Ids of tags whose version is cleared.
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub cleared: Vec<Bytes>,
    /// The starts of keys. A bridge that does not know these finds no tags, and voids the whole tenant.
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pub keys: Vec<Bytes>,
    /// It voids nothing, and only makes workers look their tenant's answers up again.
    #[prost(bool, tag = "6")]
    pub is_refetch: bool,
}

#[derive(Clone, Copy)]
enum TagName<'a> {
    Caller(&'a str),
    Document(&'a str),
    /// `None` is carried by answers with no namespace, and marked by a purge of any.
    Namespace(Option<&'a str>),
    /// Carried by answers whose documents are not all known.
    Unlisted,
    /// The same, for a purge of documents that names their namespace.
    UnlistedIn(Option<&'a str>),
    /// Carried by no answer.
    Nothing,
}

impl TagName<'_> {
    fn tag(self, version: Option<Version>) -> Tag {
        let (kind, name) = match self {
            Self::Caller(caller) => ("caller", Some(caller)),
            Self::Document(id) => ("document", Some(id)),
            Self::Namespace(namespace) => ("namespace", namespace),
            Self::Unlisted => ("unlisted", None),
            Self::Nothing => ("nothing", None),
            Self::UnlistedIn(namespace) => ("unlisted in", namespace),
        };
        let id = Hasher::new(kind).fields(name).finish_short();
        Tag {
            id: Bytes::copy_from_slice(&id),
            version,
        }
    }
}

fn index_version(name: &str) -> Version {
    let digest = Hasher::new("index version").field(name).finish();
    Version::Named(digest.first_chunk().map_or(0, |b| u64::from_le_bytes(*b)))
}

/// Every answer has this tag beside those that it lists, so one from before keys could be purged has too.
pub fn tag_of_key(key: &[u8]) -> &[u8] {
    key.get(..size_of::<ShortDigest>()).unwrap_or(key)
}

pub fn tags_of(origin: &Origin) -> Vec<Tag> {
    let mut namespaces: Vec<_> = origin.namespaces.iter().map(|n| Some(&**n)).collect();
    if namespaces.is_empty() {
        namespaces.push(None);
    }
    let index = origin.index_version.as_deref().map(index_version);

    let callers = origin.callers.iter().map(|c| TagName::Caller(c).tag(None));
    let within = namespaces.iter().map(|&n| TagName::Namespace(n).tag(index));
    let documents = origin
        .documents
        .iter()
        .map(|d| TagName::Document(&d.id).tag(d.version.map(Version::Ordered)));
    let mut tags: Vec<_> = callers.chain(within).chain(documents).collect();
    if origin.unlisted_documents || (origin.documents.is_empty() && !origin.retrieves_nothing) {
        tags.push(TagName::Unlisted.tag(None));
        tags.extend(namespaces.iter().map(|&n| TagName::UnlistedIn(n).tag(None)));
    }
    if origin.is_vector {
        spare_from_namespace_purges(&mut tags);
    }
    tags
}

/// A vector rests on its input alone. So one that names no namespace and no index is in none, where an
/// answer might be in any.
pub fn spare_from_namespace_purges(tags: &mut Vec<Tag>) {
    static IN_ANY: LazyLock<Tag> = LazyLock::new(|| TagName::Namespace(None).tag(None));
    tags.retain(|tag| *tag != *IN_ANY);
}

impl LoggedPurge {
    pub fn pack(&self) -> Vec<u8> {
        packed::pack(self, FORMAT, b"purge")
    }

    pub fn unpack(bytes: &Bytes) -> Option<Self> {
        packed::unpack(bytes, FORMAT, b"purge").ok()
    }

    pub fn of_refetch(tenant: &str) -> Self {
        Self {
            tenant: tenant.to_owned(),
            tags: vec![TagName::Nothing.tag(None)],
            is_refetch: true,
            ..Self::default()
        }
    }

    pub fn of(purge: &PurgeRequest) -> Self {
        let mut record = Self {
            tenant: purge.tenant.clone(),
            soft: purge.soft,
            ..Self::default()
        };
        match &purge.scope {
            Scope::Tenant => {}
            Scope::Keys(keys) => record.keys.extend(
                keys.iter()
                    .map(|key| Bytes::copy_from_slice(tag_of_key(key))),
            ),
            Scope::Caller(caller) => record.mark(TagName::Caller(caller), None),
            Scope::Namespace { name, index } => {
                let change = index.as_ref().map(|i| i.as_deref().map(index_version));
                record.mark(TagName::Namespace(Some(name)), change);
                record.mark(TagName::Namespace(None), change);
            }
            Scope::Documents { ids, namespace } => {
                for (id, version) in ids {
                    let change = version.map(|v| v.map(Version::Ordered));
                    record.mark(TagName::Document(id), change);
                }
                if let Some(namespace) = namespace {
                    record.mark(TagName::UnlistedIn(Some(namespace)), None);
                    record.mark(TagName::UnlistedIn(None), None);
                } else {
                    record.mark(TagName::Unlisted, None);
                }
            }
        }
        record
    }

    fn mark(&mut self, name: TagName<'_>, change: VersionChange<Version>) {
        let tag = name.tag(change.flatten());
        if change == Some(None) {
            self.cleared.push(tag.id.clone());
        }
        self.tags.push(tag);
    }
}

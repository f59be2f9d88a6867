//! What is kept of a question: its record in the index, and its comparison during the backend call.

use bytes::Bytes;
use prost::Message;
use ragweir_protocol::entry::Entry;
use ragweir_protocol::{Hasher, Origin, packed};

/// A new tag needs no new format if bridges that skip it stay right, and they then share the index.
const FORMAT: u8 = 1;

/// An answer with more counts as having unknown documents, which keeps records small.
const MOST_DOCUMENTS: usize = 64;

/// Sorted digests of an answer's documents. Empty if it used none, or if some are unknown.
#[derive(Clone, PartialEq, Message)]
pub struct DocumentSet {
    #[prost(fixed64, repeated, tag = "1")]
    ids: Vec<u64>,
}

impl DocumentSet {
    pub fn of(origin: &Origin) -> Self {
        if origin.unlisted_documents || origin.documents.len() > MOST_DOCUMENTS {
            return Self::default();
        }
        Self::named(origin.documents.iter().map(|document| &*document.id))
    }

    pub fn named<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let digest = |name| {
            let digest = Hasher::new("similar document").field(name).finish();
            digest.first_chunk().map_or(0, |b| u64::from_le_bytes(*b))
        };
        let mut ids: Vec<_> = names.map(digest).collect();
        ids.sort_unstable();
        ids.dedup();
        Self { ids }
    }

    pub fn are_known(&self) -> bool {
        !self.ids.is_empty()
    }

    /// More than half of each is in the other, since the tail of a top-k list changes with any word.
    pub fn agree_with(&self, other: &Self) -> bool {
        let shared = self
            .ids
            .iter()
            .filter(|id| other.ids.binary_search(id).is_ok());
        2 * shared.count() > self.ids.len().max(other.ids.len())
    }
}

/// The index's record of a question that the backend answered.
#[derive(Clone, PartialEq, Message)]
pub struct IndexedQuestion {
    #[prost(bytes = "bytes", tag = "1")]
    pub guard: Bytes,
    #[prost(message, required, tag = "2")]
    pub documents: DocumentSet,
    /// The answer's entry without the answer, so that purges apply to evidence too.
    #[prost(message, required, tag = "3")]
    pub entry: Entry,
    /// It was audited or in doubt, and its answer used other documents than the candidate's.
    #[prost(bool, tag = "4")]
    pub mismatched: bool,
}

impl IndexedQuestion {
    pub fn pack(&self, index: &[u8], key: &[u8]) -> Vec<u8> {
        packed::pack(self, FORMAT, &[index, key].concat())
    }

    pub fn unpack(index: &[u8], key: &[u8], bytes: &Bytes) -> Result<Self, packed::Unreadable> {
        packed::unpack(bytes, FORMAT, &[index, key].concat())
    }
}

/// Travels through the worker, from the bridge that compared a question to the one that stores its
/// answer.
#[derive(Clone, PartialEq, Message)]
pub struct Comparison {
    #[prost(bytes = "bytes", tag = "1")]
    pub index: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub vector: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub guard: Bytes,
    #[prost(uint64, tag = "4")]
    pub lifetime_ms: u64,
    /// Keys of purged neighbours, whose place this question takes.
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pub replaces: Vec<Bytes>,
    #[prost(message, optional, tag = "6")]
    pub prediction: Option<Prediction>,
    /// The documents of a candidate that an audit or a doubt held back.
    #[prost(message, optional, tag = "7")]
    pub withheld: Option<DocumentSet>,
}

/// The documents that a hit would have named. Tag 5 is retired.
#[derive(Clone, PartialEq, Message)]
pub struct Prediction {
    #[prost(message, required, tag = "1")]
    pub rule: SimilarRule,
    /// As the tally stores it.
    #[prost(uint32, tag = "2")]
    pub level: u32,
    #[prost(message, required, tag = "3")]
    pub documents: DocumentSet,
    #[prost(bool, tag = "4")]
    pub audit: bool,
}

/// Whose tally a candidate counts in.
#[derive(Clone, PartialEq, Message)]
pub struct SimilarRule {
    /// A digest of the tenant, the route, its policy and the model.
    #[prost(bytes = "bytes", tag = "1")]
    pub id: Bytes,
    #[prost(string, tag = "2")]
    pub route: String,
    #[prost(double, tag = "3")]
    pub max_mismatch: f64,
}

impl SimilarRule {
    pub fn pack(&self, tenant: &str) -> Vec<u8> {
        packed::pack(self, FORMAT, tenant.as_bytes())
    }

    pub fn unpack(tenant: &str, bytes: &Bytes) -> Option<Self> {
        packed::unpack(bytes, FORMAT, tenant.as_bytes()).ok()
    }
}

impl Comparison {
    pub fn pack(&self, tenant: &str) -> Bytes {
        packed::pack(self, FORMAT, tenant.as_bytes()).into()
    }

    pub fn unpack(tenant: &str, bytes: &Bytes) -> Option<Self> {
        packed::unpack(bytes, FORMAT, tenant.as_bytes()).ok()
    }
}

#[cfg(test)]
mod tests {
    use ragweir_protocol::Position;

    use super::*;

    fn documents(names: &str) -> DocumentSet {
        DocumentSet::named(names.split_whitespace())
    }

    #[test]
    fn documents_agree_when_most_of_each_list_is_shared() {
        for (one, other, agree) in [
            ("a", "a", true),
            ("a b c", "c a d", true),
            ("a b c", "a b", true),
            ("a b", "a c", false),
            ("a", "a b", false),
            ("a b c", "a d e", false),
            ("", "", false),
        ] {
            let (one, other) = (documents(one), documents(other));
            assert_eq!(one.agree_with(&other), agree);
            assert_eq!(other.agree_with(&one), agree);
        }
    }

    #[test]
    fn format_1_keeps_its_bytes() {
        let mut record = IndexedQuestion {
            mismatched: false,
            guard: Bytes::from_static(b"guard"),
            documents: documents("refunds"),
            entry: Entry {
                born: Position {
                    epoch: 7,
                    sequence: 3,
                },
                tenant: "acme".into(),
                stored_ms: 1000,
                ..Entry::default()
            },
        };
        let mut comparison = Comparison {
            withheld: None,
            index: Bytes::from_static(b"index"),
            vector: Bytes::from_static(&[0, 0, 0x80, 0x3f]),
            guard: record.guard.clone(),
            lifetime_ms: 60_000,
            replaces: vec![Bytes::from_static(b"old")],
            prediction: Some(Prediction {
                rule: SimilarRule {
                    id: Bytes::from_static(b"rule"),
                    route: "ask".into(),
                    max_mismatch: 0.01,
                },
                level: 9,
                documents: documents("refunds"),
                audit: true,
            }),
        };
        let packed = [
            record.pack(b"index", b"key").into(),
            comparison.pack("acme"),
        ];
        let golden = include_str!("../../samples/similar-format-1.hex");
        assert_eq!(packed.each_ref().map(hex::encode).join("\n"), golden.trim());
        assert_eq!(
            IndexedQuestion::unpack(b"index", b"key", &packed[0]),
            Ok(record.clone())
        );
        assert!(IndexedQuestion::unpack(b"other", b"key", &packed[0]).is_err());
        assert_eq!(
            Comparison::unpack("acme", &packed[1]),
            Some(comparison.clone())
        );
        assert_eq!(Comparison::unpack("globex", &packed[1]), None);

        (record.mismatched, comparison.withheld) = (true, Some(documents("refunds")));
        let golden = include_str!("../../samples/similar-format-1-added.hex");
        let added = Vec::from_iter(golden.lines().map(|line| hex::decode(line).unwrap()));
        assert_eq!(added[0], record.pack(b"index", b"key"));
        // This sample has the retired tag, so it can only be read.
        let read = Comparison::unpack("acme", &added[1].clone().into());
        assert_eq!(read.as_ref(), Some(&comparison));
        assert_eq!(added[2], comparison.prediction.unwrap().rule.pack("acme"));
    }
}

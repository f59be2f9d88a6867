//! Turns an ordered batch of changes into few requests that may be sent in any order.

use std::collections::{HashMap, HashSet};

use crate::purge::Purge;

// The admin API's limits for one request.
const MAX_DOCUMENTS: usize = 10_000;
const MAX_BYTES: usize = 1 << 20;

/// Leaves only the last version given for each document and namespace.
///
/// At the bridge the latest version to arrive wins, and concurrent requests arrive in any order.
pub fn drop_superseded_versions(changes: &mut [Purge]) {
    let (mut documents, mut namespaces) = (HashSet::new(), HashSet::new());
    for Purge {
        tenant,
        namespace,
        index_version,
        documents: named,
        ..
    } in changes.iter_mut().rev()
    {
        if let Some(namespace) = namespace
            && index_version.is_some()
            && !namespaces.insert((&*tenant, &*namespace))
        {
            *index_version = None;
        }
        for document in named.iter_mut().flatten().rev() {
            if document.version.is_some() && !documents.insert((&*tenant, &document.id)) {
                document.version = None;
            }
        }
    }
}

/// Sorts changes, by index, into groups that [`merge`] makes one request of.
pub fn group(changes: &[Purge]) -> Vec<Vec<usize>> {
    #[derive(Default)]
    struct OpenGroup {
        members: Vec<usize>,
        documents: usize,
        bytes: usize,
    }

    let mut full = Vec::new();
    let mut open: HashMap<_, OpenGroup> = HashMap::new();
    for (index, change) in changes.iter().enumerate() {
        // Changes merge if they differ in nothing but which documents they name.
        let scope = Purge {
            documents: change.documents.as_ref().map(|_| Vec::new()),
            ..change.clone()
        };
        let group = open.entry(scope).or_default();
        // Changes without documents are identical within a group, and add nothing to its request.
        if let Some(documents) = &change.documents {
            let bytes = serde_json::to_vec(change).map_or(MAX_BYTES, |json| json.len());
            let fits = group.documents + documents.len() <= MAX_DOCUMENTS
                && group.bytes + bytes <= MAX_BYTES;
            if !fits && !group.members.is_empty() {
                full.push(std::mem::take(group));
            }
            group.documents += documents.len();
            group.bytes += bytes;
        }
        group.members.push(index);
    }
    full.into_iter()
        .chain(open.into_values())
        .map(|group| group.members)
        .collect()
}

/// The request for a group, or for any part of one that is not empty.
pub fn merge(changes: &[Purge], members: &[usize]) -> Purge {
    let mut merged = changes[members[0]].clone();
    if let Some(documents) = &mut merged.documents {
        for &index in &members[1..] {
            documents.extend(changes[index].documents.iter().flatten().cloned());
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn requests(changes: Value) -> Vec<Purge> {
        let mut changes: Vec<Purge> = serde_json::from_value(changes).unwrap();
        drop_superseded_versions(&mut changes);
        let mut groups = group(&changes);
        groups.sort();
        groups
            .iter()
            .map(|members| merge(&changes, members))
            .collect()
    }

    fn purges(purges: Value) -> Vec<Purge> {
        serde_json::from_value(purges).unwrap()
    }

    #[test]
    fn a_document_that_moved_gets_one_version_across_requests() {
        let sent = requests(json!([
            {"tenant": "a", "namespace": "x", "documents": [{"id": 1, "version": 9}]},
            {"tenant": "b", "namespace": "x", "documents": [{"id": 1, "version": 3}]},
            {"tenant": "a", "namespace": "y", "documents": [{"id": "1", "version": 5}]},
            {"tenant": "a", "namespace": "x", "documents": [1]},
        ]));
        let expected = json!([
            {"tenant": "a", "namespace": "x", "documents": [1, 1]},
            {"tenant": "b", "namespace": "x", "documents": [{"id": 1, "version": 3}]},
            {"tenant": "a", "namespace": "y", "documents": [{"id": 1, "version": 5}]},
        ]);
        assert_eq!(sent, purges(expected));
    }

    #[test]
    fn clearing_an_index_version_supersedes_setting_it() {
        let sent = requests(json!([
            {"tenant": "a", "namespace": "x", "index_version": "v8"},
            {"tenant": "a", "namespace": "x", "index_version": null},
        ]));
        let expected = json!([
            {"tenant": "a", "namespace": "x"},
            {"tenant": "a", "namespace": "x", "index_version": null},
        ]);
        assert_eq!(sent, purges(expected));
    }

    #[test]
    fn only_changes_with_the_same_scope_and_hardness_merge() {
        let distinct = json!([
            {"tenant": "a"},
            {"tenant": "a", "caller": "c"},
            {"tenant": "a", "keys": ["0a"]},
            {"tenant": "a", "keys": ["0b"]},
            {"tenant": "a", "namespace": "x"},
            {"tenant": "a", "namespace": "x", "documents": [1]},
            {"tenant": "a", "namespace": "x", "documents": [2], "soft": true},
        ]);
        assert_eq!(requests(distinct.clone()), purges(distinct));
        assert_eq!(
            requests(json!(vec![json!({"tenant": "a", "namespace": "x"}); 500])).len(),
            1
        );
    }

    #[test]
    fn requests_stay_within_the_limits_and_lose_no_document() {
        for (changes, documents_each, id_bytes) in [(30, 1000, 1), (3000, 1, 1000)] {
            let change =
                json!({"tenant": "a", "documents": vec!["\"".repeat(id_bytes); documents_each]});
            let sent = requests(json!(vec![change; changes]));
            let counts = || {
                sent.iter()
                    .map(|purge| purge.documents.as_ref().unwrap().len())
            };
            assert_eq!(counts().sum::<usize>(), changes * documents_each);
            assert!(counts().all(|count| count <= MAX_DOCUMENTS));
            assert!(
                sent.iter()
                    .all(|purge| serde_json::to_vec(purge).unwrap().len() <= MAX_BYTES)
            );
            assert!(sent.len() < 10);
        }
    }
}

//! What each call of OpenAI's and Anthropic's APIs does with the account's objects, by its method and path.

use self::Makes::{Expiring, IfAsked, Lasting, Nothing, Parts};
use crate::body::{Mention, Usage};

/// Which of the ids in a call's answer are of objects that it has made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Makes {
    #[default]
    Nothing,
    /// Items, containers and files within the answer.
    Parts,
    /// Also the answer itself, if the request asks the provider to keep it.
    IfAsked,
    /// Also the answer itself, which the provider forgets by itself.
    Expiring,
    /// Also the answer itself, which stays until it is deleted.
    Lasting,
}

/// A method, a path and what the call makes. In a path, `{}` is an id that must be the tenant's own, and
/// `{in}` is one that counts only within the first. The first rule that fits counts.
const RULES: [(&str, &str, Makes); 57] = [
    ("GET", "batches/{}", Parts),
    ("POST", "batches/{}/cancel", Parts),
    ("POST", "completions", IfAsked),
    ("POST", "completions/batch", Parts),
    ("*", "completions/{}", Nothing),
    ("GET", "completions/{}/messages", Nothing),
    ("POST", "containers", Expiring),
    ("GET", "containers/{}", Nothing),
    ("DELETE", "containers/{}", Nothing),
    ("GET", "containers/{}/files", Nothing),
    ("POST", "containers/{}/files", Expiring),
    ("GET", "containers/{}/files/{in}", Nothing),
    ("DELETE", "containers/{}/files/{in}", Nothing),
    ("GET", "containers/{}/files/{in}/content", Nothing),
    ("POST", "conversations", Lasting),
    ("*", "conversations/{}", Nothing),
    ("GET", "conversations/{}/items", Nothing),
    ("POST", "conversations/{}/items", Parts),
    ("GET", "conversations/{}/items/{in}", Nothing),
    ("DELETE", "conversations/{}/items/{in}", Nothing),
    ("POST", "files", Lasting),
    ("GET", "files/{}", Nothing),
    ("DELETE", "files/{}", Nothing),
    ("GET", "files/{}/content", Nothing),
    ("POST", "messages", IfAsked),
    ("POST", "messages/count_tokens", Nothing),
    ("POST", "messages/batches", Expiring),
    ("GET", "messages/batches/{}", Nothing),
    ("DELETE", "messages/batches/{}", Nothing),
    ("POST", "messages/batches/{}/cancel", Nothing),
    ("GET", "messages/batches/{}/results", Nothing),
    ("POST", "responses", Expiring),
    ("POST", "responses/compact", Expiring),
    ("POST", "responses/input_tokens", Nothing),
    ("GET", "responses/{}", Parts),
    ("DELETE", "responses/{}", Nothing),
    ("POST", "responses/{}/cancel", Parts),
    ("GET", "responses/{}/input_items", Nothing),
    ("POST", "uploads", Expiring),
    ("POST", "uploads/{}/cancel", Nothing),
    ("POST", "uploads/{}/complete", Parts),
    ("POST", "uploads/{}/parts", Expiring),
    ("POST", "vector_stores", Lasting),
    ("*", "vector_stores/{}", Nothing),
    ("POST", "vector_stores/{}/search", Nothing),
    ("GET", "vector_stores/{}/files", Nothing),
    ("POST", "vector_stores/{}/files", Nothing),
    ("GET", "vector_stores/{}/files/{in}", Nothing),
    ("POST", "vector_stores/{}/files/{in}", Nothing),
    ("DELETE", "vector_stores/{}/files/{in}", Nothing),
    ("GET", "vector_stores/{}/files/{in}/content", Nothing),
    ("POST", "vector_stores/{}/file_batches", Nothing),
    ("GET", "vector_stores/{}/file_batches/{in}", Nothing),
    ("POST", "vector_stores/{}/file_batches/{in}/cancel", Nothing),
    ("GET", "vector_stores/{}/file_batches/{in}/files", Nothing),
    ("GET", "models", Nothing),
    ("GET", "models/{in}", Nothing),
];

/// Their body is one file, which names nothing and may be far larger than guards read.
const UPLOADS: [&str; 2] = ["files", "uploads/{}/parts"];
/// What these make is later named together with files, as all that lasts is.
const HOLD_FILES: [&str; 2] = ["containers", "uploads"];
/// The one POST that changes nothing of the object in its path.
const SEARCH: &str = "vector_stores/{}/search";

/// Under one of these, a call that no rule knows is refused. So are all lists, and OpenAI's batches, whose
/// requests lie in a file. Those from `agents` on have no rules: they hold more of the account's state.
const COLLECTIONS: [&str; 37] = [
    "batches",
    "completions",
    "containers",
    "conversations",
    "files",
    "messages",
    "responses",
    "uploads",
    "vector_stores",
    "agents",
    "assistants",
    "chatkit",
    "compliance",
    "deployment_runs",
    "deployments",
    "dreams",
    "environments",
    "evals",
    "fine-tunes",
    "fine_tuning",
    "live",
    "memory_stores",
    "organization",
    "organizations",
    "realtime",
    "safety",
    "sessions",
    "skills",
    "slots",
    "threads",
    "tunnels",
    "user_profiles",
    "vaults",
    "videos",
    "voice_consents",
    "voices",
    "webhook_endpoints",
];

#[derive(Debug, PartialEq)]
pub enum ApiCall {
    Known(KnownCall),
    /// It reaches state that all tenants would share.
    Closed,
    /// Its path is of no collection.
    Other,
}

#[derive(Debug, Default, PartialEq)]
pub struct KnownCall {
    /// From its path.
    pub ids: Vec<Mention>,
    pub makes: Makes,
    pub deletes: Option<Box<[u8]>>,
    pub is_upload: bool,
    /// It makes something that must be on the same backend as its tenant's files.
    pub belongs_at_home: bool,
}

impl ApiCall {
    /// Servers are mounted under any base, so the call begins at the first collection in the path.
    pub fn of(method: &[u8], path: &[&[u8]]) -> Self {
        let path = Vec::from_iter(path.iter().copied().filter(|segment| !segment.is_empty()));
        let after = |word: &str, names: usize| {
            let place = path.iter().position(|segment| is(segment, word))?;
            path.get(place + 1 + names..)
                .filter(|rest| !rest.is_empty())
        };
        // A base before the version may look like a collection, and so does Azure's `deployments/NAME`.
        match (after("v1", 0), after("deployments", 1)) {
            (Some(rest), _) => match Self::from_collection(method, rest) {
                Self::Other => Self::from_collection(method, &path),
                call => call,
            },
            (None, rest) => Self::from_collection(method, rest.unwrap_or(&path)),
        }
    }

    fn from_collection(method: &[u8], path: &[&[u8]]) -> Self {
        let from = |words: &[&str]| {
            let start = path
                .iter()
                .position(|segment| words.iter().any(|word| is(segment, word)))?;
            path.get(start..)
        };
        let call = match (from(&COLLECTIONS), from(&["models"])) {
            (Some(call), _) => call,
            // A model's name may have slashes.
            (None, Some(call)) if method != b"POST" => call.get(..2).unwrap_or(call),
            (None, _) => return Self::Other,
        };
        let method = if method == b"HEAD" { b"GET" } else { method };
        let fitting = RULES.iter().find_map(|&(verb, pattern, makes)| {
            (verb == "*" || verb.as_bytes() == method)
                .then(|| KnownCall::of(method, pattern, makes, call))?
        });
        fitting.map_or(Self::Closed, Self::Known)
    }
}

impl KnownCall {
    fn of(method: &[u8], pattern: &str, makes: Makes, path: &[&[u8]]) -> Option<Self> {
        let (mut ids, mut segments) = (Vec::new(), path.iter());
        for step in pattern.split('/') {
            let segment = *segments.next()?;
            let usage = match step {
                "{}" if method == b"GET" || pattern == SEARCH => Usage::Read,
                "{}" => Usage::Change,
                "{in}" if pattern.starts_with("models") => continue,
                "{in}" => Usage::Label,
                word if is(segment, word) => continue,
                _ => return None,
            };
            ids.push(Mention {
                id: segment.into(),
                usage,
            });
        }
        let deleted = ids
            .first()
            .filter(|_| method == b"DELETE" && pattern.ends_with("{}"));
        segments.next().is_none().then_some(Self {
            makes,
            deletes: deleted.map(|mention| mention.id.clone()),
            is_upload: UPLOADS.contains(&pattern),
            belongs_at_home: makes == Lasting || HOLD_FILES.contains(&pattern),
            ids,
        })
    }
}

fn is(segment: &[u8], word: &str) -> bool {
    segment.eq_ignore_ascii_case(word.as_bytes())
}

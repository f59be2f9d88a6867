//! Whether a request is cached, and under which key.

mod material;
mod normalize;
mod question;

use ragweir_protocol::{Digest, Hasher};

pub use self::material::{Asking, Material};
use crate::json::{Node, Pointer, Seen};
use crate::outcome::Bypass;
use crate::policy::{Cache, Purpose, Question};
use crate::request::{Asked, Body, Parameter, Value};

/// An answer that names another counts as opening a session, and is not stored.
const MOST_SESSIONS: usize = 16;
const LONGEST_SESSION_ID: usize = 1024;

/// The embedding model would cut a longer one short, and then its end could differ unseen.
const LONGEST_SIMILAR_QUESTION: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keyed {
    /// In a conversation, the earlier questions are yet to join it.
    pub key: Digest,
    pub time_sensitive: bool,
}

/// A request's place in a conversation.
pub struct Turn {
    pub conversation: Digest,
    /// `None` if it could not be read.
    pub question: Option<Digest>,
}

/// A question that may get the answer to a similar one.
pub struct Comparable {
    pub partition: Digest,
    pub question: String,
}

/// The key's material without the body, unless the headers alone rule caching out.
pub fn head(asked: &Asked<'_>, cache: &Cache, tenant: &str) -> Result<Material, Bypass> {
    if !matches!(asked.headers.first(":method"), Some(b"GET" | b"POST")) {
        return Err(Bypass::Method);
    }
    if asked.headers.directive("no-store").is_some() {
        return Err(Bypass::NoStore);
    }
    if let Body::Held(_, why) | Body::Unread(why) = asked.body {
        return Err(why);
    }
    // Here, since a header that names a session is no part of the material.
    if listed_sessions(asked, cache).next().is_some() && conversation_id(asked, cache).is_none() {
        return Err(Bypass::Session);
    }
    Material::of_head(asked, cache, tenant, Asking::This)
}

pub fn complete(
    head: Material,
    asked: &Asked<'_>,
    cache: &Cache,
) -> Result<(Keyed, Material), Bypass> {
    if asked.purpose() == Purpose::Free {
        return Err(Bypass::NoGeneration);
    }
    let route = asked.route;
    if route
        .calls
        .is_write(asked.method(), asked.path(), &route.matcher.target)
    {
        return Err(Bypass::Writes);
    }
    asked.parsed()?;
    if route
        .acts_when
        .iter()
        .any(|condition| asked.meets_in_part(condition))
    {
        return Err(Bypass::Effects);
    }
    if !cache.when().iter().all(|condition| asked.meets(condition)) {
        return Err(Bypass::When);
    }
    if conversation_id(asked, cache).is_none() && named_sessions(asked).next().is_some() {
        return Err(Bypass::Session);
    }
    let sensitive = cache.time_sensitive.as_ref().filter(|sensitive| {
        let question = question::text(asked, &[]).unwrap_or_default();
        question::mentions_any(&question, &sensitive.phrases)
    });
    if sensitive.is_some_and(|sensitive| sensitive.ttl.0.is_zero()) {
        return Err(Bypass::TimeSensitive);
    }
    let material = head.with_body(asked, cache, Asking::This);
    let keyed = Keyed {
        key: material.digest(),
        time_sensitive: sensitive.is_some(),
    };
    Ok((keyed, material))
}

/// A key or a partition, within a conversation whose earlier questions have this digest, if in one.
pub fn within_history(digest: &Digest, history: Option<&[u8]>) -> Digest {
    let after = |history| {
        Hasher::new("after history")
            .field(digest)
            .field(history)
            .finish()
    };
    history.map_or(*digest, after)
}

pub fn turn(asked: &Asked<'_>, cache: &Cache, tenant: &str) -> Option<Turn> {
    let id = conversation_id(asked, cache)?.encoded();
    let within = |purpose| {
        Hasher::new(purpose)
            .field(asked.route.digest)
            .field(tenant)
            .field(&id)
    };
    // Salted with the session's id, which Redis never sees, so a guessed question cannot be looked up.
    let digest = |text| within("question").field(text).finish();
    Some(Turn {
        conversation: within("conversation").finish(),
        question: question::text(asked, cache.normalize()).map(digest),
    })
}

/// The sessions that the request is already in, which an answer may name again.
pub fn sessions(asked: &Asked<'_>, cache: &Cache) -> Vec<String> {
    let ids = conversation_id(asked, cache).into_iter();
    let ids = ids
        .chain(listed_sessions(asked, cache))
        .chain(named_sessions(asked));
    let names = ids.flat_map(|id| id.names());
    let names = names.filter(|name| name.len() <= LONGEST_SESSION_ID);
    names.take(MOST_SESSIONS).collect()
}

pub fn comparable(asked: &Asked<'_>, cache: &Cache, tenant: &str) -> Option<Comparable> {
    if let Some(Question::Body(pointer)) = &asked.route.question {
        let is_text =
            |node: Node<'_>| matches!(node.member("text").unwrap_or(node).seen(), Seen::Text(_));
        let only_text = |node: Node<'_>| {
            is_text(node) || (node.seen() == Seen::Array && node.contents().all(is_text))
        };
        asked
            .tree()?
            .select(pointer)
            .into_iter()
            .all(only_text)
            .then_some(())?;
    }
    let question = question::text(asked, cache.normalize());
    let question = question.filter(|text| (1..=LONGEST_SIMILAR_QUESTION).contains(&text.len()))?;
    // Tokenizers drop indentation, so two different programs could have one vector.
    if question
        .lines()
        .skip(1)
        .any(|line| line.starts_with([' ', '\t']))
    {
        return None;
    }
    let head = Material::of_head(asked, cache, tenant, Asking::Anything).ok()?;
    Some(Comparable {
        partition: head.with_body(asked, cache, Asking::Anything).digest(),
        question,
    })
}

fn conversation_id<'a>(asked: &'a Asked<'_>, cache: &'a Cache) -> Option<Value<'a>> {
    Some(asked.value(&cache.conversation.as_ref()?.id)).filter(|id| *id != Value::Missing)
}

fn named_sessions<'a>(asked: &'a Asked<'_>) -> impl Iterator<Item = Value<'a>> {
    let is_filled = |node: &Node<'_>| match node.seen() {
        Seen::Null | Seen::Bool(false) | Seen::Text("") => false,
        Seen::Array | Seen::Object => node.contents().next().is_some(),
        _ => true,
    };
    let sessions = &asked.route.sessions;
    let members =
        (sessions.iter()).flat_map(|pointer| asked.tree().map(|tree| tree.select(pointer)));
    let in_body = (members.flatten().filter(is_filled))
        .map(|node| Value::of_node(node.member("id").unwrap_or(node)));
    let is_session = |parameter: &Parameter<'_>| {
        let mut names = sessions.iter().filter_map(Pointer::top_member);
        names.any(|name| *parameter.name == *name.as_bytes())
    };
    let in_query = (asked.parameters().filter(is_session)).map(|p| Value::of_text(p.value()));
    in_body.chain(in_query.filter(|id| *id != Value::Missing))
}

/// Those that the route itself points at.
fn listed_sessions<'a>(asked: &'a Asked<'_>, cache: &'a Cache) -> impl Iterator<Item = Value<'a>> {
    let ids = cache.session_ids.iter().map(|source| asked.value(source));
    ids.filter(|id| *id != Value::Missing)
}

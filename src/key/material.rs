//! The bytes that a key is the digest of. Stored answers are found by them, so they must not change.

use std::ops::Range;

use ragweir_protocol::{Digest, Hasher};

use super::normalize::normalized;
use super::question;
use crate::block::WIDTH;
use crate::json::{Edit, canonical};
use crate::outcome::Bypass;
use crate::policy::{Cache, Question, Source};
use crate::request::{Asked, Value};

const FORMAT: &str = "key 1";

/// In the order that they are written.
pub const PARTS: [&str; 13] = [
    "policy",
    "tenant",
    "share",
    "namespace",
    "method",
    "host",
    "path",
    "query",
    "origin",
    "content-type",
    "headers",
    "session",
    "body",
];

/// Whether the question itself is written. Without it, the digest names a partition of similar ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Asking {
    This,
    Anything,
}

/// One field for each of [`PARTS`], after its length as a `u64`.
pub struct Material {
    bytes: Vec<u8>,
    /// Where the request's credentials are, if they are there only for want of authentication.
    credentials: Range<usize>,
}

impl Material {
    /// Every part but the body.
    pub fn of_head(
        asked: &Asked<'_>,
        cache: &Cache,
        tenant: &str,
        asking: Asking,
    ) -> Result<Self, Bypass> {
        let (route, headers) = (asked.route, asked.headers);
        let mut material = Self {
            bytes: Vec::with_capacity(1024),
            credentials: 0..0,
        };
        let lines =
            |name: &str| Value::of_each(headers.all(name).map(|line| Value::Text(line.into())));
        material.part(|out| {
            out.extend(route.digest);
            out.push(route.mode.rules().key_mark);
        });
        material.part(|out| out.extend(tenant.as_bytes()));
        material.credentials = material.part(|out| {
            let write = |source, out: &mut Vec<u8>| match asked.value(source) {
                Value::Missing => Err(Bypass::NoShare),
                value => {
                    value.encode(out);
                    Ok(())
                }
            };
            (cache.share.sources().iter()).try_for_each(|source| write(source, out))?;
            let start = out.len();
            if !route.may_ignore_credentials() && route.credentials.are_sent_with(headers) {
                write(&Source::Caller, out)?;
            }
            Ok(start..out.len())
        })?;
        material.part(|out| {
            route
                .namespace
                .iter()
                .for_each(|source| asked.value(source).encode(out))
        });
        material.part(|out| out.extend(headers.first(":method").unwrap_or_default()));
        material.part(|out| {
            out.extend(
                headers
                    .first(":authority")
                    .unwrap_or_default()
                    .iter()
                    .map(u8::to_ascii_lowercase),
            );
        });
        material.part(|out| out.extend(asked.path()));
        material.part(|out| write_query(asked, cache, asking, out));
        material.part(|out| lines("origin").encode(out));
        material.part(|out| {
            headers
                .all("content-type")
                .for_each(|kind| write_content_type(kind, out))
        });
        material.part(|out| {
            cache
                .headers
                .iter()
                .for_each(|name| lines(name).encode(out));
            write_selectors(asked, out);
        });
        material.part(|out| {
            cache
                .conversation
                .iter()
                .for_each(|c| asked.value(&c.id).encode(out))
        });
        Ok(material)
    }

    pub fn with_body(mut self, asked: &Asked<'_>, cache: &Cache, asking: Asking) -> Self {
        let Some(tree) = asked.tree() else {
            self.part(|_| {});
            return self;
        };
        let ignored = cache.ignore.iter().flat_map(|pointer| tree.select(pointer));
        let mut edits: Vec<_> = ignored.map(|node| (node, Edit::Omit)).collect();
        let inputs = asked
            .route
            .items
            .and_then(|shape| tree.root().member(shape.input_member()));
        edits.extend(inputs.map(|node| (node, Edit::Omit)));
        for (node, text) in question::nodes(asked) {
            let text = if asking == Asking::This { text } else { "" };
            let normalized = normalized(text, cache.normalize());
            edits.push((node, Edit::Replace(normalized)));
        }
        self.bytes.reserve(size_of::<u64>() + tree.size() + WIDTH);
        self.part(|out| canonical(tree.root(), edits, out));
        self
    }

    pub fn digest(&self) -> Digest {
        Hasher::new(FORMAT).field(&self.bytes).finish()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What stands before and after credentials that the route's `share` did not ask for, if there are any.
    pub fn around_credentials(&self) -> Option<[&[u8]; 2]> {
        let Range { start, end } = self.credentials;
        (start < end).then_some([self.bytes.get(..start)?, self.bytes.get(end..)?])
    }

    pub fn parts(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        let mut rest = self.bytes();
        PARTS.into_iter().map_while(move |name| {
            let (length, after) = rest.split_first_chunk()?;
            let (field, after) = after.split_at_checked(u64::from_le_bytes(*length) as usize)?;
            rest = after;
            Some((name, field))
        })
    }

    fn part<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.bytes.len();
        self.bytes.extend(0_u64.to_le_bytes());
        let result = write(&mut self.bytes);
        let written = self
            .bytes
            .get_mut(start..)
            .and_then(<[u8]>::split_first_chunk_mut);
        if let Some((length, field)) = written {
            *length = (field.len() as u64).to_le_bytes();
        }
        result
    }
}

/// Only those that the request has, so that a preset can learn of another and keep its keys.
fn write_selectors(asked: &Asked<'_>, out: &mut Vec<u8>) {
    let selectors = &asked.route.selectors;
    if selectors.is_empty() {
        return;
    }
    // Few headers have both the length and the first letter of a selector, which spares them the list.
    let mark =
        |name: &[u8]| 1_u64 << ((name.len() * 7 + usize::from(*name.first().unwrap_or(&0))) % 64);
    let marks = (selectors.iter()).fold(0, |marks, known| marks | mark(known.as_bytes()));
    let is_selector = |name: &[u8]| {
        marks & mark(name) != 0 && selectors.iter().any(|known| known.as_bytes() == name)
    };
    let mut present = Vec::from_iter(asked.headers.iter().filter(|(name, _)| is_selector(name)));
    present.sort_by_key(|(name, _)| *name);
    for (name, value) in present {
        out.extend([b" ", name, b" "].into_iter().flatten());
        Value::Text(value.into()).encode(out);
    }
}

/// Parameters with one name keep their order, and values their spelling.
fn write_query(asked: &Asked<'_>, cache: &Cache, asking: Asking, out: &mut Vec<u8>) {
    let mut parameters: Vec<_> = asked.parameters().collect();
    parameters.sort_by(|a, b| a.name.cmp(&b.name));
    for parameter in parameters {
        let is_question = matches!(&asked.route.question, Some(Question::Query { query }) if *parameter.name == *query.as_bytes());
        let value = is_question.then(|| parameter.value());
        match value.as_deref().map(str::from_utf8) {
            Some(Ok(text)) => {
                let text = if asking == Asking::This { text } else { "" };
                // No parameter is written with a # in it.
                out.push(b'#');
                Value::of_text(normalized(text, cache.normalize()).as_bytes()).encode(out);
            }
            _ => out.extend(parameter.written),
        }
        out.push(b'&');
    }
}

/// A charset changes what the same bytes mean, unless it is the one that JSON has anyway.
fn write_content_type(kind: &[u8], out: &mut Vec<u8>) {
    for piece in kind.split(|&byte| byte == b';').map(<[u8]>::trim_ascii) {
        if !piece.eq_ignore_ascii_case(b"charset=utf-8") {
            out.extend(piece.iter().map(u8::to_ascii_lowercase));
            out.push(b';');
        }
    }
}

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::json::{Node, Seen, canonical};

/// What a source yields for one request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value<'a> {
    /// Absent, null or empty.
    Missing,
    Text(Cow<'a, [u8]>),
    /// Given more than once. A backend may heed the first or the last, so the order counts.
    Repeated(Vec<Self>),
    /// An array.
    Set(BTreeSet<Self>),
    /// An object, in canonical form.
    Object(Vec<u8>),
}

impl<'a> Value<'a> {
    pub fn of_text(text: impl Into<Cow<'a, [u8]>>) -> Self {
        Some(text.into())
            .filter(|text| !text.is_empty())
            .map_or(Self::Missing, Self::Text)
    }

    pub fn of_lines(lines: impl IntoIterator<Item = Cow<'a, [u8]>>) -> Self {
        Self::of_each(lines.into_iter().map(Self::of_text))
    }

    pub fn of_each(mut values: impl Iterator<Item = Self>) -> Self {
        let first = values.next().unwrap_or(Self::Missing);
        match values.next() {
            None => first,
            Some(second) => Self::Repeated([first, second].into_iter().chain(values).collect()),
        }
    }

    pub fn of_nodes(nodes: &[Node<'a>]) -> Self {
        match nodes {
            [] => Self::Missing,
            [node] => Self::of_node(*node),
            _ => Self::Set(nodes.iter().copied().map(Self::of_node).collect()),
        }
    }

    pub fn of_node(node: Node<'a>) -> Self {
        match node.seen() {
            Seen::Null => Self::Missing,
            Seen::Bool(truth) => Self::of_text(truth.to_string().into_bytes()),
            Seen::Number(text) | Seen::Text(text) => Self::of_text(text.as_bytes()),
            Seen::Array => Self::Set(node.contents().map(Self::of_node).collect()),
            Seen::Object => {
                let mut text = Vec::new();
                canonical(node, Vec::new(), &mut text);
                Self::Object(text)
            }
        }
    }

    /// Every text in it.
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Missing | Self::Object(_) => Vec::new(),
            Self::Text(text) => vec![String::from_utf8_lossy(text).into_owned()],
            Self::Repeated(values) => values.iter().flat_map(Self::names).collect(),
            Self::Set(values) => values.iter().flat_map(Self::names).collect(),
        }
    }

    /// Appends bytes that only an equal value gives. They join keys, so they must not change.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut counted = |mark: u8, bytes: &[u8]| {
            out.extend(itoa::Buffer::new().format(bytes.len()).as_bytes());
            out.push(mark);
            out.extend(bytes);
        };
        match self {
            Self::Missing => out.push(b'-'),
            Self::Text(text) => counted(b':', text),
            Self::Object(text) => counted(b'=', text),
            Self::Repeated(values) => Self::encode_all(*b"()", values, out),
            Self::Set(values) => Self::encode_all(*b"[]", values, out),
        }
    }

    pub fn encoded(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out
    }

    fn encode_all<'v>(
        [open, close]: [u8; 2],
        values: impl IntoIterator<Item = &'v Self>,
        out: &mut Vec<u8>,
    ) where
        'a: 'v,
    {
        out.push(open);
        for value in values {
            value.encode(out);
            out.push(b' ');
        }
        out.push(close);
    }
}

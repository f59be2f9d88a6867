//! A request body, parsed strictly and without copying its text.

use super::buffer::Buffer;
use super::pointer::{Index, Pointer, Step};
use super::text::is_zero;
use super::{Seen, Testable, Visitor};

pub struct Tree<'a> {
    pub(super) source: &'a str,
    /// In document order. A member's value follows its name.
    pub(super) items: Vec<Item>,
    /// For each array its elements, and for each object its members' names, sorted.
    pub(super) children: Vec<u32>,
    /// The strings that had escapes.
    pub(super) decoded: Buffer,
}

/// Its range is in `source`, `decoded` or `children`, by its kind.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub kind: Kind,
    pub start: u32,
    pub end: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    True,
    False,
    Number,
    Plain,
    Decoded,
    Array,
    Object,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    tree: &'a Tree<'a>,
    pub(super) index: u32,
}

impl Tree<'_> {
    pub fn root(&self) -> Node<'_> {
        self.node(0)
    }

    pub fn size(&self) -> usize {
        self.source.len()
    }

    /// Every string, be it a name or a value.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        let is_text = |item: &&Item| matches!(item.kind, Kind::Plain | Kind::Decoded);
        (self.items.iter().filter(is_text)).map(|item| self.bytes_of(item))
    }

    pub fn count_numbers(&self) -> usize {
        let is_number = |item: &&Item| item.kind == Kind::Number;
        self.items.iter().filter(is_number).count()
    }

    pub fn select(&self, pointer: &Pointer) -> Vec<Node<'_>> {
        let mut found = Vec::new();
        self.root().select(pointer.steps(), &mut found);
        found
    }

    fn node(&self, index: u32) -> Node<'_> {
        Node { tree: self, index }
    }

    fn text(&self, index: u32) -> &str {
        let text = (self.items.get(index as usize)).and_then(|item| match item.kind {
            // It is UTF-8, but only a check says so without `unsafe`. The key asks for few of these.
            Kind::Decoded => simdutf8::basic::from_utf8(self.bytes_of(item)).ok(),
            _ => self.source.get(item.start as usize..item.end as usize),
        });
        text.unwrap_or_default()
    }

    pub(super) fn bytes(&self, index: u32) -> &[u8] {
        (self.items.get(index as usize)).map_or(&[], |item| self.bytes_of(item))
    }

    /// A number that is ordered as the strings are, unless it is equal.
    #[inline(always)]
    pub(super) fn first_bytes(&self, index: u32) -> u64 {
        let Some(item) = self.items.get(index as usize) else {
            return 0;
        };
        let onward = self.holder(item).get(item.start as usize..);
        let onward = onward.unwrap_or_default();
        let eight = onward.first_chunk().copied().unwrap_or_else(|| {
            std::array::from_fn(|place| onward.get(place).copied().unwrap_or(0))
        });
        let beyond = u64::MAX.unbounded_shr((item.end - item.start).min(8) * 8);
        u64::from_be_bytes(eight) & !beyond
    }

    #[inline(always)]
    fn bytes_of(&self, item: &Item) -> &[u8] {
        let range = item.start as usize..item.end as usize;
        self.holder(item).get(range).unwrap_or_default()
    }

    #[inline(always)]
    fn holder(&self, item: &Item) -> &[u8] {
        match item.kind {
            Kind::Decoded => self.decoded.bytes(),
            _ => self.source.as_bytes(),
        }
    }
}

impl<'a> Node<'a> {
    pub fn seen(self) -> Seen<'a> {
        match self.kind() {
            Kind::Null => Seen::Null,
            Kind::True => Seen::Bool(true),
            Kind::False => Seen::Bool(false),
            Kind::Number => Seen::Number(self.tree.text(self.index)),
            Kind::Plain | Kind::Decoded => Seen::Text(self.tree.text(self.index)),
            Kind::Array => Seen::Array,
            Kind::Object => Seen::Object,
        }
    }

    pub fn member(self, name: &str) -> Option<Self> {
        let names = self.children(Kind::Object);
        let place = names.binary_search_by(|&other| self.tree.bytes(other).cmp(name.as_bytes()));
        Some(self.tree.node(names.get(place.ok()?)? + 1))
    }

    /// An array's elements, or an object's values.
    pub fn contents(self) -> impl Iterator<Item = Self> {
        let elements = self.children(Kind::Array).iter();
        let values = self.children(Kind::Object).iter().map(|name| name + 1);
        (elements.copied().chain(values)).map(move |index| self.other(index))
    }

    /// Members come in the order of their names.
    pub fn visit(self, visitor: &mut impl Visitor) {
        match self.kind() {
            Kind::Plain | Kind::Decoded if visitor.wants_text() => {
                visitor.piece(self.bytes());
                visitor.text(self.bytes());
            }
            Kind::Plain | Kind::Decoded => {}
            Kind::Null | Kind::True | Kind::False | Kind::Number => visitor.word(self.bytes()),
            kind @ (Kind::Array | Kind::Object) => {
                visitor.open(kind == Kind::Object);
                for &child in self.children(kind) {
                    if kind == Kind::Object {
                        visitor.member(self.tree.bytes(child));
                    }
                    self.other(child + u32::from(kind == Kind::Object))
                        .visit(visitor);
                }
                visitor.close();
            }
        }
    }

    /// Another node of the same tree.
    pub(super) fn other(self, index: u32) -> Self {
        self.tree.node(index)
    }

    /// Of a string's content.
    pub(super) fn bytes(self) -> &'a [u8] {
        self.tree.bytes(self.index)
    }

    /// For a scalar without escapes: the body from where it starts, and how much of that it takes.
    #[inline(always)]
    pub(super) fn as_written(self) -> Option<(&'a [u8], usize)> {
        let item = self.tree.items.get(self.index as usize)?;
        let (start, end) = match item.kind {
            Kind::Decoded | Kind::Array | Kind::Object => return None,
            Kind::Plain => (item.start - 1, item.end + 1),
            _ => (item.start, item.end),
        };
        let onward = self.tree.source.as_bytes().get(start as usize..)?;
        Some((onward, (end - start) as usize))
    }

    #[inline(always)]
    pub(super) fn kind(self) -> Kind {
        let item = self.tree.items.get(self.index as usize);
        item.map_or(Kind::Null, |item| item.kind)
    }

    pub(super) fn children(self, kind: Kind) -> &'a [u32] {
        let item = self.tree.items.get(self.index as usize);
        let item = item.filter(|item| item.kind == kind);
        item.and_then(|item| {
            self.tree
                .children
                .get(item.start as usize..item.end as usize)
        })
        .unwrap_or_default()
    }

    fn select(self, steps: &[Step], found: &mut Vec<Self>) {
        let Some((step, rest)) = steps.split_first() else {
            return found.push(self);
        };
        let Step::Name(name, index) = step else {
            return self.contents().for_each(|child| child.select(rest, found));
        };
        let elements = self.children(Kind::Array);
        let element = index.and_then(|index| match index {
            Index::At(index) => elements.get(index),
            Index::Last => elements.last(),
        });
        let element = element.map(|&index| self.tree.node(index));
        if let Some(child) = element.or_else(|| self.member(name)) {
            child.select(rest, found);
        }
    }
}

impl Testable for Node<'_> {
    fn seen(&self) -> Seen<'_> {
        Node::seen(*self)
    }

    fn is_filled(&self) -> bool {
        match Node::seen(*self) {
            Seen::Null => false,
            Seen::Bool(truth) => truth,
            Seen::Number(spelling) => !is_zero(spelling.as_bytes()),
            Seen::Text(text) => !text.trim_ascii().is_empty(),
            Seen::Array | Seen::Object => self.contents().any(|inner| inner.is_filled()),
        }
    }

    fn contains(&self, wanted: &str) -> bool {
        matches!(Node::seen(*self), Seen::Text(text) if text.contains(wanted))
    }
}

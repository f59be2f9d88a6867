//! JSON as ragweir needs it. `serde_json::Value` will not do: it swallows duplicate names, rounds big
//! integers, and must hold a whole answer in memory.

mod buffer;
mod canonical;
mod escape;
mod parser;
mod paths;
mod pointer;
mod scanner;
mod template;
mod text;
mod tree;
mod visitor;

pub use canonical::{Edit, canonical};
pub use paths::{Paths, Set, set_of};
pub use pointer::Pointer;
pub use scanner::{Capture, Captured, EstimateOf, Scanner};
pub use template::Template;
pub use tree::{Node, Tree};
pub use visitor::Visitor;

pub const DEEPEST: usize = 64;

/// A value as conditions and sources see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen<'a> {
    Null,
    Bool(bool),
    /// As it was spelled.
    Number(&'a str),
    Text(&'a str),
    Array,
    Object,
}

/// A value in a request's tree, or one that the scanner picked out of an answer.
pub trait Testable {
    fn seen(&self) -> Seen<'_>;
    /// Whether it is or holds anything but null, false, zero and blank text.
    fn is_filled(&self) -> bool;
    fn contains(&self, text: &str) -> bool;
}

impl<'a> Seen<'a> {
    /// A string's content or a number's spelling, which is how ids compare.
    pub fn as_name(self) -> Option<&'a str> {
        match self {
            Self::Text(text) | Self::Number(text) => Some(text).filter(|text| !text.is_empty()),
            _ => None,
        }
    }

    /// Also reads `4.0` and `"4"`, which backends write for 4.
    pub fn as_integer(self) -> Option<i64> {
        let text = self.as_name()?;
        text.parse().ok().or_else(|| {
            let number: f64 = text.parse().ok()?;
            (number.fract() == 0.0).then_some(number as i64)
        })
    }

    pub fn as_count(self) -> Option<u64> {
        self.as_integer()?.try_into().ok()
    }
}

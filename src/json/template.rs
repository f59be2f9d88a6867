//! Most events of a stream are spelled like the one before, but for a few values. Comparing the bytes around
//! those is far quicker than scanning them.

use super::text::{is_number, is_word, is_zero, plain_run, unescape};
use crate::tokens::Estimate;

/// A longer document, or one with more values, is seldom one token of an answer.
const LONGEST: usize = 2048;
pub(super) const MOST_GAPS: usize = 32;

/// A value that another of its kind could replace, and nothing would change but the estimate.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    /// These two count the bytes that follow, and leave a string's quotes outside.
    pub start: usize,
    pub end: usize,
    pub kind: Kind,
    /// `None` if not even that matters.
    pub is_filled: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Number,
    Text,
    /// Its tokens count.
    Output,
}

/// Empty, it fits nothing.
#[derive(Default)]
pub struct Template {
    document: Vec<u8>,
    gaps: Vec<Gap>,
}

impl Template {
    pub fn clear(&mut self) {
        self.document.clear();
    }

    /// `gaps` are those that a scanner found when it was fed the whole `document` at once.
    pub(super) fn set(&mut self, document: &[u8], gaps: &[Gap]) {
        self.document.clear();
        self.gaps.clear();
        if document.len() <= LONGEST && gaps.len() < MOST_GAPS {
            self.document.extend_from_slice(document);
            self.gaps.extend_from_slice(gaps);
        }
    }

    /// The estimate of the other document's output, if it differs only in the gaps.
    pub fn fit(&self, mut other: &[u8]) -> Option<Estimate> {
        let (size, mut done, mut output) = (self.document.len(), 0, Estimate::default());
        (size > 0).then_some(())?;
        for gap in &self.gaps {
            other = other.strip_prefix(self.document.get(done..size.checked_sub(gap.start)?)?)?;
            let is_filled;
            (other, is_filled) = match gap.kind {
                Kind::Number => number(other)?,
                Kind::Text => string(other, |_| {})?,
                Kind::Output => string(other, |piece| output.add(piece))?,
            };
            output.end_text();
            gap.is_filled
                .is_none_or(|wanted| wanted == is_filled)
                .then_some(())?;
            done = size.checked_sub(gap.end)?;
        }
        (other == self.document.get(done..)?).then_some(output)
    }
}

/// These two return what follows, and whether the value is filled.
fn number(bytes: &[u8]) -> Option<(&[u8], bool)> {
    let length = bytes
        .iter()
        .take(32)
        .take_while(|&&byte| is_word(byte))
        .count();
    let (word, rest) = bytes
        .split_at_checked(length)
        .filter(|(word, _)| is_number(word))?;
    Some((rest, !is_zero(word)))
}

/// A `\u` is left to the scanner.
fn string(mut bytes: &[u8], mut each: impl FnMut(&[u8])) -> Option<(&[u8], bool)> {
    let mut is_filled = false;
    let mut take = |piece: &[u8]| {
        is_filled = is_filled || !piece.trim_ascii_start().is_empty();
        each(piece);
    };
    loop {
        let (plain, rest) = bytes.split_at_checked(plain_run(bytes))?;
        take(plain);
        match rest {
            [b'"', ..] => return Some((rest, is_filled)),
            [b'\\', letter, after @ ..] => {
                take(&[unescape(*letter)? as u8]);
                bytes = after;
            }
            _ => return None,
        }
    }
}

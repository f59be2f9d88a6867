//! How many LLM tokens a text is likely to be. The filter has no tokenizer.

use crate::block::{Block, WIDTH};

/// Weights are in hundredths of a token.
const WHOLE: u64 = 100;

/// What a picture, a recording or a file counts for, whatever its size.
pub const ATTACHMENT: u64 = 1000;

/// A longer run of base64 is an attachment.
const LONGEST_WORD: usize = 4096;

/// Wrapped base64 has at least this many bytes for each CR or LF, and a list of words has fewer.
const BYTES_PER_BREAK: usize = 30;

const BYTES_PER_TOKEN: u64 = 4;

/// By byte. A table, since branches on prose are often mispredicted.
static WEIGHTS: [u8; 256] = {
    let mut weights = [0; 256];
    let mut rest = weights.as_mut_slice();
    while let [lower @ .., last] = rest {
        *last = match lower.len() as u8 {
            b'a'..=b'z' | b' ' => 21,
            b'A'..=b'Z' => 40,
            b'0'..=b'9' => 70,
            ..0x80 => 60,
            // A character counts by its first byte.
            0x80..0xc0 => 0,
            // Accented Latin, Greek, Cyrillic, Arabic, Hebrew.
            0xc0..0xe0 => 50,
            // Chinese, Japanese, Korean, Indic scripts.
            0xe0..0xf0 => 100,
            // Emoji.
            0xf0.. => 200,
        };
        rest = lower;
    }
    weights
};

/// Counts by bytes alone, so that it does not matter where a stream is cut.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    weight: u64,
    /// The base64 at the end of the text so far, which may yet become an attachment.
    run: Run,
    /// The bytes of the attachments before that.
    attached: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Run {
    weight: u64,
    length: usize,
    breaks: usize,
}

impl Run {
    fn extend(&mut self, base64: &[u8]) {
        self.weight += weigh(base64);
        self.length = self.length.saturating_add(base64.len());
        self.breaks = self.breaks.saturating_add(count_breaks(base64));
    }

    fn is_attachment(self) -> bool {
        self.length > LONGEST_WORD && self.breaks <= self.length / BYTES_PER_BREAK
    }
}

impl Estimate {
    /// Adds a text that is complete.
    pub fn add_whole(&mut self, text: &[u8]) {
        if text.len() <= LONGEST_WORD {
            self.weight += weigh(text);
        } else {
            self.add(text);
            self.end_text();
        }
    }

    /// Adds the next piece of a text.
    pub fn add(&mut self, text: &[u8]) {
        // No attachment fits inside a block, so only the ends of each are searched for one.
        for block in text.chunks(LONGEST_WORD) {
            let (leading, rest) = (block.split_at_checked(base64_run(block))).unwrap_or_default();
            self.run.extend(leading);
            if let Some(last_other) = rest.iter().rposition(|byte| !is_base64(byte)) {
                let (plain, trailing) = rest.split_at_checked(last_other + 1).unwrap_or_default();
                self.end_text();
                self.weight += weigh(plain);
                self.run.extend(trailing);
            }
        }
    }

    pub fn end_text(&mut self) {
        (self.weight, self.attached) = (self.total(), self.attached_bytes());
        self.run = Run::default();
    }

    pub fn add_tokens(&mut self, count: u64) {
        self.weight += count * WHOLE;
    }

    /// A text can be made to look like an attachment, and then has up to a token for each of these.
    pub fn attached_bytes(self) -> u64 {
        let last = self.run.is_attachment().then_some(self.run.length as u64);
        self.attached + last.unwrap_or(0)
    }

    pub fn is_in_attachment(self) -> bool {
        self.run.is_attachment()
    }

    pub fn tokens(self) -> u64 {
        self.total().div_ceil(WHOLE)
    }

    /// For a text that repeats this one, and perhaps goes further.
    pub fn raise_to(&mut self, other: Self) {
        if other.total() > self.total() {
            *self = other;
        }
    }

    fn total(self) -> u64 {
        let attachment = self.run.is_attachment().then_some(ATTACHMENT * WHOLE);
        self.weight + attachment.unwrap_or(self.run.weight)
    }
}

impl std::ops::AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.total();
        self.attached += other.attached_bytes();
    }
}

/// For text that could not be looked at.
pub fn tokens_in(bytes: u64) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN)
}

/// The text is at most [`LONGEST_WORD`] long.
fn weigh(text: &[u8]) -> u64 {
    let weight = |&byte: &u8| WEIGHTS.get(usize::from(byte)).copied().map_or(0, u32::from);
    let of_block = |bytes| {
        let block = Block(bytes);
        if block.between(0x80, 0xff).bits() != 0 {
            return bytes.iter().map(weight).sum();
        }
        let lower = (block.between(b'a', b'z') | block.equal(b' '))
            .bits()
            .count_ones();
        let [upper, digits] = [block.between(b'A', b'Z'), block.between(b'0', b'9')]
            .map(|kind| kind.bits().count_ones());
        let others = WIDTH as u32 - lower - upper - digits;
        lower * weight(&b'a')
            + upper * weight(&b'A')
            + digits * weight(&b'0')
            + others * weight(&b'.')
    };
    let (blocks, rest) = text.as_chunks();
    (blocks.iter().map(of_block).sum::<u32>() + rest.iter().map(weight).sum::<u32>()).into()
}

fn count_breaks(text: &[u8]) -> usize {
    let (blocks, rest) = text.as_chunks();
    let breaks = |block| (Block(block).equal(b'\r') | Block(block).equal(b'\n')).bits();
    let last = rest.iter().filter(|byte| matches!(byte, b'\r' | b'\n'));
    blocks.iter().map(breaks).map(u32::count_ones).sum::<u32>() as usize + last.count()
}

/// How many bytes of base64 the text starts with.
fn base64_run(text: &[u8]) -> usize {
    let mut run = 0;
    for bytes in text.as_chunks::<WIDTH>().0 {
        let block = Block(bytes);
        let letters = block.between(b'a', b'z') | block.between(b'A', b'Z');
        let usual = letters | block.between(b'/', b'9') | block.equal(b'+');
        if usual.bits().count_ones() as usize != WIDTH && !bytes.iter().all(is_base64) {
            break;
        }
        run += WIDTH;
    }
    let rest = text.get(run..).unwrap_or_default();
    run + rest.iter().take_while(|byte| is_base64(byte)).count()
}

/// In either alphabet, and wrapped or not.
fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_' | b'=' | b'\r' | b'\n')
}

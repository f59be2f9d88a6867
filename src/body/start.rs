//! A prompt's start, which stays the same through a conversation: its tools, system prompt and first user message.
//!
//! Only texts count, and in any order. So the result does not depend on how members are sorted, on whether
//! a content is a string or a list of parts, or on the `cache_control` that clients move with each turn.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use crate::json::Visitor;

/// The member of the body that is being read.
#[derive(Clone, Copy, Default, PartialEq)]
enum Section {
    Preamble,
    /// Until the first of the user's has ended.
    Messages,
    CacheKey,
    #[default]
    Other,
}

#[derive(Default)]
pub struct StartReader {
    depth: usize,
    section: Section,
    /// The next value says what kind of thing its object is.
    is_label: bool,
    is_role: bool,
    is_users: bool,
    /// Unkeyed, since every gateway must come to the same result.
    text: SipHasher13,
    sum: Option<u64>,
    cache_key: Option<u64>,
}

impl StartReader {
    pub fn finish(self) -> Option<u64> {
        self.cache_key.or(self.sum)
    }
}

impl Visitor for StartReader {
    fn member(&mut self, name: &[u8]) {
        self.is_label = matches!(name, b"type" | b"ttl" | b"role");
        self.is_role = self.depth == 3 && name == b"role";
        if self.depth == 1 {
            self.is_users = false;
            self.section = match name {
                b"tools"
                | b"functions"
                | b"system"
                | b"instructions"
                | b"systemInstruction"
                | b"system_instruction"
                | b"prompt" => Section::Preamble,
                b"messages" | b"input" | b"contents" => Section::Messages,
                b"prompt_cache_key" => Section::CacheKey,
                _ => Section::Other,
            };
        }
    }

    fn wants_text(&self) -> bool {
        self.section != Section::Other
    }

    fn piece(&mut self, piece: &[u8]) {
        if self.wants_text() {
            self.text.write(piece);
        }
    }

    fn text(&mut self, text: &[u8]) {
        let hash = std::mem::take(&mut self.text).finish();
        match self.section {
            Section::Messages if self.is_role => self.is_users = text == b"user",
            _ if self.is_label || text.is_empty() => {}
            Section::Preamble | Section::Messages => {
                self.sum = Some(self.sum.unwrap_or(0).wrapping_add(hash))
            }
            Section::CacheKey => self.cache_key = Some(hash),
            Section::Other => {}
        }
    }

    fn open(&mut self, _: bool) {
        (self.depth, self.is_role) = (self.depth + 1, false);
    }

    fn close(&mut self) {
        if self.depth == 3 && self.is_users {
            self.section = Section::Other;
        }
        (self.depth, self.is_label, self.is_role) = (self.depth.saturating_sub(1), false, false);
    }
}

//! Where a request names an object at the provider, in OpenAI's and Anthropic's APIs.
//!
//! These APIs keep nesting their content in new ways, and keep the members' names. So a member counts
//! by its name, at any depth, except within those that hold a client's own JSON.

use std::collections::BTreeSet;

use super::unreadable::Unreadable;
use crate::json::Visitor;

pub const MOST_MENTIONS: usize = 8192;
/// No provider's id is this long, so one that is cut here is still unknown.
const LONGEST_ID: usize = 256;

/// What a request does with an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    /// It only labels something that the request holds in full, or a place in a list. Clients make such
    /// ids up, so an unknown one will do.
    Label,
    Read,
    Change,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mention {
    pub id: Box<[u8]>,
    pub usage: Usage,
}

#[derive(Debug, Default, PartialEq)]
pub struct Mentions {
    pub ids: BTreeSet<Mention>,
    /// It asks the provider to keep an answer that it otherwise would not.
    pub asks_to_keep: bool,
}

/// What a member's name says of its value.
#[derive(Clone, Copy, PartialEq)]
enum Member {
    /// An id, a list of ids, or an object with an `id`.
    Ids(Usage),
    /// The same, where it is no client's word for something else.
    Session,
    /// A built-in one has a plain word for its id.
    Skill,
    /// An object with an `id`, or else text.
    Resource,
    /// At the top, items of the Responses API. In a block of content, a tool's arguments.
    Input,
    Id,
    Type,
    Role,
    EncryptedContent,
    /// An id that the client chooses for the answer, as vLLM allows.
    RequestId,
    Keep,
    /// Files that an earlier answer cited, which may be the operator's.
    Citations,
    Content,
    /// Its members' names are the client's own.
    Variables,
    /// Where a batch has a request, or a request a tool.
    Nested,
    /// The client's own JSON.
    Opaque,
    Other,
}

/// As [`fold`] spells them, in order.
const MEMBERS: [(&[u8], Member); 51] = [
    (b"annotations", Member::Citations),
    (b"approvalrequestid", Member::Ids(Usage::Read)),
    (b"arguments", Member::Opaque),
    (b"attributes", Member::Opaque),
    (b"audio", Member::Resource),
    (b"chattemplatekwargs", Member::Opaque),
    (b"citations", Member::Citations),
    (b"comparisonresponseid", Member::Ids(Usage::Read)),
    (b"container", Member::Session),
    (b"containerid", Member::Ids(Usage::Change)),
    (b"content", Member::Content),
    (b"conversation", Member::Session),
    (b"definition", Member::Nested),
    (b"diagnostics", Member::Keep),
    (b"encryptedcontent", Member::EncryptedContent),
    (b"fileid", Member::Ids(Usage::Read)),
    (b"fileids", Member::Ids(Usage::Read)),
    (b"filters", Member::Opaque),
    (b"guidedjson", Member::Opaque),
    (b"headers", Member::Opaque),
    (b"id", Member::Id),
    (b"input", Member::Input),
    (b"inputexamples", Member::Opaque),
    (b"inputfileid", Member::Ids(Usage::Read)),
    (b"inputschema", Member::Opaque),
    (b"items", Member::Input),
    (b"jsonschema", Member::Opaque),
    (b"metadata", Member::Opaque),
    (b"outputschema", Member::Opaque),
    (b"parameters", Member::Opaque),
    (b"params", Member::Nested),
    (b"partids", Member::Ids(Usage::Read)),
    (b"previousmessageid", Member::Ids(Usage::Read)),
    (b"previousrequestid", Member::Ids(Usage::Read)),
    (b"previousresponseid", Member::Ids(Usage::Read)),
    (b"prompt", Member::Resource),
    (b"requestid", Member::RequestId),
    (b"results", Member::Citations),
    (b"role", Member::Role),
    (b"schema", Member::Opaque),
    (b"skillid", Member::Skill),
    (b"store", Member::Keep),
    (b"structuredoutputs", Member::Opaque),
    (b"thread", Member::Keep),
    (b"tools", Member::Nested),
    (b"tunnelid", Member::Ids(Usage::Read)),
    (b"type", Member::Type),
    (b"variables", Member::Variables),
    (b"vectorstoreids", Member::Ids(Usage::Read)),
    (b"videoid", Member::Ids(Usage::Label)),
    (b"voice", Member::Resource),
];

/// Items that carry their whole content. The provider looks any other up by its id.
const WHOLE_ITEMS: [&[u8]; 3] = [b"message", b"function_call", b"custom_tool_call"];

/// The place in [`MEMBERS`]. Servers read names in any case, in camel case, or only up to a NUL.
fn look_up(name: &[u8]) -> Option<(usize, Member)> {
    let mut buffer = [0; 24];
    let folded = fold(name, &mut buffer)?;
    let place = MEMBERS
        .binary_search_by_key(&folded, |(known, _)| known)
        .ok()?;
    Some((place, MEMBERS.get(place)?.1))
}

/// Its letters and digits, in lower case. `None` if they do not fit.
fn fold<'a>(mut name: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut length = 0;
    loop {
        let letter;
        (letter, name) = match name {
            [] | [0, ..] => return buffer.get(..length),
            // A long s, and the sign for kelvin.
            [0xc5, 0xbf, rest @ ..] => (b's', rest),
            [0xe2, 0x84, 0xaa, rest @ ..] => (b'k', rest),
            [byte, rest @ ..] => (byte.to_ascii_lowercase(), rest),
        };
        if letter.is_ascii_alphanumeric() {
            *buffer.get_mut(length)? = letter;
            length += 1;
        }
    }
}

/// An object or an array that is open.
struct Container {
    /// The member whose value it is. The elements of an array share the array's.
    within: Member,
    is_object: bool,
    is_cited: bool,
    /// Bits, by the place in [`MEMBERS`].
    seen: u64,
    item: Item,
}

/// An item's members come in any order, so its id is judged at its end.
#[derive(Default)]
struct Item {
    id: Option<Box<[u8]>>,
    kind: Option<Box<[u8]>>,
    has_role: bool,
    is_encrypted: bool,
}

pub struct MentionReader {
    open: Vec<Container>,
    /// How many containers of the client's own JSON are open.
    opaque: usize,
    /// What the next value is.
    next: Member,
    mentions: Mentions,
    doubt: Option<Unreadable>,
}

impl Default for MentionReader {
    fn default() -> Self {
        Self {
            open: Vec::new(),
            opaque: 0,
            next: Member::Nested,
            mentions: Mentions::default(),
            doubt: None,
        }
    }
}

impl Mentions {
    pub fn are_none(&self) -> bool {
        self.ids.is_empty() && !self.asks_to_keep
    }
}

impl MentionReader {
    pub fn finish(self) -> (Mentions, Option<Unreadable>) {
        (self.mentions, self.doubt)
    }

    /// A parameter of the query or a field of a form, whose name may be like `images[][file_id]`.
    pub fn field(&mut self, name: &[u8], value: &[u8]) {
        let steps = name.split(|byte| b"[].".contains(byte));
        let steps = steps.filter(|step| !step.iter().all(u8::is_ascii_digit));
        let mut fields = Self::default();
        for step in steps.take(crate::json::DEEPEST) {
            fields.open(true);
            fields.member(step);
        }
        fields.text(value);
        (0..fields.open.len() + fields.opaque).for_each(|_| fields.close());
        self.mentions.asks_to_keep |= fields.mentions.asks_to_keep;
        for Mention { id, usage } in fields.mentions.ids {
            self.note(&id, usage);
        }
    }

    fn note(&mut self, id: &[u8], usage: Usage) {
        let id = Box::from(id.get(..LONGEST_ID).unwrap_or(id));
        if self.mentions.ids.len() > MOST_MENTIONS {
            return;
        }
        self.mentions.ids.insert(Mention { id, usage });
        if self.mentions.ids.len() > MOST_MENTIONS {
            self.doubt.get_or_insert(Unreadable::TooManyIds);
        }
    }
}

impl Visitor for MentionReader {
    fn member(&mut self, name: &[u8]) {
        let is_at_top = self.open.len() == 1;
        let Some(object) = self.open.last_mut().filter(|_| self.opaque == 0) else {
            return;
        };
        let (place, member) = look_up(name).unwrap_or((0, Member::Other));
        self.next = match (object.within, member) {
            (Member::Variables, _) => Member::Other,
            (Member::Content, Member::Input) => Member::Opaque,
            (_, Member::Ids(_)) if object.is_cited => Member::Ids(Usage::Label),
            (Member::Nested, Member::Session) => Member::Ids(Usage::Change),
            (Member::Ids(usage), Member::Id) => Member::Ids(usage),
            (Member::Resource, Member::Id) => Member::Ids(Usage::Read),
            (
                Member::Input,
                Member::Id | Member::Type | Member::Role | Member::EncryptedContent,
            ) => member,
            (_, Member::RequestId) if is_at_top => Member::Ids(Usage::Label),
            (_, Member::Keep | Member::Input) if is_at_top => member,
            (
                _,
                Member::Session
                | Member::Id
                | Member::Type
                | Member::Role
                | Member::EncryptedContent
                | Member::RequestId
                | Member::Keep
                | Member::Input,
            ) => Member::Other,
            _ => member,
        };
        if matches!(
            self.next,
            Member::Ids(_) | Member::Skill | Member::Id | Member::Type
        ) {
            if object.seen & 1 << place != 0 {
                let name = String::from_utf8_lossy(name.get(..LONGEST_ID).unwrap_or(name));
                self.doubt.get_or_insert(Unreadable::Repeated(name.into()));
            }
            object.seen |= 1 << place;
        }
        // These three ease the check, so they count only as every server reads them.
        match self.next {
            Member::Type if name != b"type" => {
                (object.item.kind, self.next) = (Some(name.into()), Member::Other)
            }
            Member::Role if name != b"role" => self.next = Member::Other,
            Member::EncryptedContent if name != b"encrypted_content" => self.next = Member::Other,
            _ => {}
        }
    }

    fn wants_text(&self) -> bool {
        use Member::{EncryptedContent, Id, Ids, Keep, Role, Skill, Type};
        self.opaque == 0
            && matches!(
                self.next,
                Ids(_) | Skill | Id | Type | Role | EncryptedContent | Keep
            )
    }

    fn text(&mut self, text: &[u8]) {
        let Some(object) = self
            .open
            .last_mut()
            .filter(|_| self.opaque == 0 && !text.is_empty())
        else {
            return;
        };
        let start = || Some(text.get(..LONGEST_ID).unwrap_or(text).into());
        match self.next {
            Member::Ids(usage) => self.note(text, usage),
            Member::Skill if text.contains(&b'_') => self.note(text, Usage::Read),
            Member::Id if object.is_object => object.item.id = start(),
            Member::Id => self.note(text, Usage::Read),
            Member::Type => object.item.kind = start(),
            Member::Role => object.item.has_role = true,
            Member::EncryptedContent => object.item.is_encrypted = true,
            Member::Keep => self.mentions.asks_to_keep = true,
            _ => {}
        }
    }

    fn word(&mut self, word: &[u8]) {
        if !matches!(word, b"null" | b"false") {
            self.text(word);
        }
    }

    fn open(&mut self, is_object: bool) {
        if self.opaque > 0 || self.next == Member::Opaque {
            self.opaque += 1;
            return;
        }
        self.mentions.asks_to_keep |= self.next == Member::Keep;
        self.open.push(Container {
            within: self.next,
            is_object,
            is_cited: self.next == Member::Citations
                || self.open.last().is_some_and(|outer| outer.is_cited),
            seen: 0,
            item: Item::default(),
        });
    }

    fn close(&mut self) {
        if let Some(fewer) = self.opaque.checked_sub(1) {
            self.opaque = fewer;
            return;
        }
        if let Some(Container { item, .. }) = self.open.pop()
            && let Some(id) = &item.id
        {
            self.note(
                id,
                if item.is_whole() {
                    Usage::Label
                } else {
                    Usage::Read
                },
            );
        }
        self.next = self.open.last().map_or(Member::Other, |outer| outer.within);
    }
}

impl Item {
    fn is_whole(&self) -> bool {
        match self.kind.as_deref() {
            None => self.has_role,
            Some(b"reasoning" | b"compaction") => self.is_encrypted,
            Some(kind) => WHOLE_ITEMS.contains(&kind) || kind.ends_with(b"_output"),
        }
    }
}

/// Beside the members' names, a query has the cursors of lists.
pub fn mentions_in_query(parameters: impl Iterator<Item = [impl AsRef<[u8]>; 2]>) -> Mentions {
    let mut reader = MentionReader::default();
    for [name, value] in parameters {
        match name.as_ref() {
            b"after" | b"before" | b"after_id" | b"before_id" => {
                reader.note(value.as_ref(), Usage::Label)
            }
            name => reader.field(name, value.as_ref()),
        }
    }
    reader.mentions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_member_is_found_by_its_name_and_has_a_bit() {
        for (place, (name, _)) in MEMBERS.iter().enumerate() {
            assert_eq!(look_up(name).map(|(found, _)| found), Some(place));
        }
        assert!(MEMBERS.len() <= u64::BITS as usize);
    }
}

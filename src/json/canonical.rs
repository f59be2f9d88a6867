//! One spelling for all bodies that mean the same.

use super::Seen;
use super::text::plain_run;
use super::tree::Node;

/// A JSON Schema lists its fields under this name, and their order steers generation.
const ORDERED_OBJECT: &str = "properties";

pub enum Edit {
    /// A member is left out. An element leaves a mark, so that the others keep their places.
    Omit,
    Replace(String),
}

/// Appends the node's canonical form: no whitespace, sorted members, and the fewest escapes.
/// Of two edits to one node, the first is made.
pub fn canonical(node: Node<'_>, mut edits: Vec<(Node<'_>, Edit)>, out: &mut Vec<u8>) {
    edits.sort_by_key(|(node, _)| node.index);
    edits.dedup_by_key(|(node, _)| node.index);
    Writer { edits: &edits, out }.value(node, false);
}

struct Writer<'a, 'n> {
    edits: &'a [(Node<'n>, Edit)],
    out: &'a mut Vec<u8>,
}

impl<'a> Writer<'a, '_> {
    fn edit(&self, node: Node<'_>) -> Option<&'a Edit> {
        let place = self.edits.binary_search_by_key(&node.index, |e| e.0.index);
        Some(&self.edits.get(place.ok()?)?.1)
    }

    fn value(&mut self, node: Node<'_>, keep_order: bool) {
        match (self.edit(node), node.seen()) {
            (Some(Edit::Omit), _) => self.out.push(b'_'),
            (Some(Edit::Replace(text)), _) => self.string(text, true),
            (None, Seen::Null) => self.out.extend(b"null"),
            (None, Seen::Bool(true)) => self.out.extend(b"true"),
            (None, Seen::Bool(false)) => self.out.extend(b"false"),
            (None, Seen::Number(spelling)) => self.out.extend(spelling.as_bytes()),
            (None, Seen::Text(text)) => self.string(text, node.had_escapes()),
            (None, Seen::Array) => {
                self.out.push(b'[');
                for element in node.contents() {
                    self.value(element, false);
                    self.out.push(b',');
                }
                self.close(b']');
            }
            (None, Seen::Object) if keep_order => {
                let mut members: Vec<_> = node.members().collect();
                members.sort_unstable_by_key(|(name, _)| name.index);
                self.object(members.into_iter());
            }
            (None, Seen::Object) => self.object(node.members()),
        }
    }

    fn object<'m>(&mut self, members: impl Iterator<Item = (Node<'m>, Node<'m>)>) {
        self.out.push(b'{');
        for (name, value) in members {
            if let (Seen::Text(text), None | Some(Edit::Replace(_))) =
                (name.seen(), self.edit(value))
            {
                self.string(text, name.had_escapes());
                self.out.push(b':');
                self.value(value, text == ORDERED_OBJECT);
                self.out.push(b',');
            }
        }
        self.close(b'}');
    }

    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    fn string(&mut self, text: &str, may_need_escapes: bool) {
        self.out.push(b'"');
        let mut rest = text.as_bytes();
        while may_need_escapes
            && let Some((plain, [special, after @ ..])) = rest.split_at_checked(plain_run(rest))
        {
            self.out.extend(plain);
            match special {
                b'"' | b'\\' => self.out.extend([b'\\', *special]),
                b'\n' => self.out.extend(b"\\n"),
                b'\r' => self.out.extend(b"\\r"),
                b'\t' => self.out.extend(b"\\t"),
                _ => self.out.extend(format!("\\u{special:04x}").as_bytes()),
            }
            rest = after;
        }
        self.out.extend(rest);
        self.out.push(b'"');
    }
}

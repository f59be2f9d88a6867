/// Is shown a document's structure, by the scanner as it passes or by a tree that has been parsed.
pub trait Visitor {
    /// The next value belongs to this member.
    fn member(&mut self, _name: &[u8]) {}

    /// Whether [`Self::text`] should be called if the next value is a string.
    fn wants_text(&self) -> bool {
        false
    }

    /// The next piece of a string that is wanted. All of them come before [`Self::text`].
    fn piece(&mut self, _piece: &[u8]) {}

    /// Of a long string, the scanner shows only the start.
    fn text(&mut self, _text: &[u8]) {}

    /// A number, `true`, `false` or `null`, as it is spelled.
    fn word(&mut self, _word: &[u8]) {}

    fn open(&mut self, _is_object: bool) {}

    fn close(&mut self) {}
}

impl Visitor for () {}

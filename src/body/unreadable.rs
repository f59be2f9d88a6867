use std::rc::Rc;

/// Why the guards cannot read a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unreadable {
    TooLarge,
    Coding,
    Charset,
    Damaged,
    NotJson,
    BadForm,
    /// With the member's name. Backends differ on which of the two counts.
    Repeated(Rc<str>),
    /// The pointer of a source that is neither a short text nor a number.
    OddSource(Rc<str>),
    TooManyIds,
    TooManyModels,
    /// Envoy holds it back.
    Unseen,
}

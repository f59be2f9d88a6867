use std::borrow::Cow;

use percent_encoding::percent_decode;

use crate::headers::split_once;

pub struct Parameter<'a> {
    pub name: Cow<'a, [u8]>,
    /// The name and the value as the client wrote them.
    pub written: &'a [u8],
}

impl<'a> Parameter<'a> {
    pub fn value(&self) -> Cow<'a, [u8]> {
        decoded(split_once(self.written, b'=').1)
    }
}

pub fn parameters(query: &[u8]) -> impl Iterator<Item = Parameter<'_>> {
    let pairs = query
        .split(|&byte| byte == b'&')
        .filter(|pair| !pair.is_empty());
    pairs.map(|written| Parameter {
        name: decoded(split_once(written, b'=').0),
        written,
    })
}

/// To bytes, not to text: lossy decoding would make two different values equal.
fn decoded(written: &[u8]) -> Cow<'_, [u8]> {
    if !written.contains(&b'+') {
        return percent_decode(written).into();
    }
    let spaced: Vec<_> = written
        .iter()
        .map(|&byte| if byte == b'+' { b' ' } else { byte })
        .collect();
    percent_decode(&spaced).collect()
}

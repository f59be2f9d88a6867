//! HTTP headers as Envoy hands them over: names in lower case, values any bytes.

use std::fmt;

pub const OF_COMPRESSED_BYTES: [&str; 4] = [
    "content-encoding",
    "content-length",
    "content-digest",
    "content-md5",
];

/// Kept in one buffer, since a hit builds two of these and little else.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers {
    /// Each name and each value, followed by a zero byte as in the proxy-wasm ABI.
    text: Vec<u8>,
    lengths: Vec<[u32; 2]>,
}

/// The headers that have yet to be looked at.
struct Search<'a> {
    text: &'a [u8],
    lengths: &'a [[u32; 2]],
}

impl<'a> Search<'a> {
    /// A hit looks for some twenty headers, mostly absent ones. So this reads only the lengths until one fits.
    fn next(&mut self, wanted: &[u8]) -> Option<&'a [u8]> {
        let (mut lengths, mut end) = (self.lengths, 0);
        while let [[name, value], later @ ..] = lengths {
            let (start, value_start) = (end, end + *name as usize + 1);
            (lengths, end) = (later, value_start + *value as usize + 1);
            if *name as usize == wanted.len() && self.text.get(start..value_start - 1)? == wanted {
                let value = self.text.get(value_start..end - 1);
                (self.text, self.lengths) = (self.text.get(end..)?, later);
                return value;
            }
        }
        None
    }
}

/// A header's value while it is written.
pub struct ValueWriter<'a>(&'a mut Vec<u8>);

impl ValueWriter<'_> {
    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(text.as_ref());
        self
    }

    pub fn hex(&mut self, bytes: &[u8]) -> &mut Self {
        let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
        let start = self.0.len();
        self.0.resize(start + 2 * bytes.len(), 0);
        let pairs = self.0.get_mut(start..).unwrap_or_default();
        for (pair, byte) in pairs.as_chunks_mut().0.iter_mut().zip(bytes) {
            *pair = [digit(byte >> 4), digit(byte & 15)];
        }
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }
}

impl Headers {
    pub fn with_room() -> Self {
        Self {
            text: Vec::with_capacity(512),
            lengths: Vec::with_capacity(16),
        }
    }

    /// From the proxy-wasm ABI's form: a count, a pair of lengths for each header, and the text.
    pub fn from_pairs(mut pairs: Vec<u8>) -> Option<Self> {
        let (count, rest) = pairs.split_first_chunk()?;
        let table = rest.get(..(u32::from_le_bytes(*count) as usize).checked_mul(8)?)?;
        let lengths = table.as_chunks::<4>().0.as_chunks::<2>().0;
        let lengths = Vec::from_iter(lengths.iter().map(|pair| pair.map(u32::from_le_bytes)));
        pairs.drain(..count.len() + table.len());
        Some(Self {
            text: pairs,
            lengths,
        })
    }

    pub fn to_pairs(&self) -> Vec<u8> {
        let mut pairs = Vec::with_capacity(4 + 8 * self.lengths.len() + self.text.len());
        pairs.extend((self.lengths.len() as u32).to_le_bytes());
        for length in self.lengths.as_flattened() {
            pairs.extend(length.to_le_bytes());
        }
        pairs.extend_from_slice(&self.text);
        pairs
    }

    pub fn push(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.write(name, |writer| _ = writer.text(value));
    }

    pub fn write(&mut self, name: impl AsRef<[u8]>, value: impl FnOnce(&mut ValueWriter<'_>)) {
        let name = name.as_ref();
        self.text.extend_from_slice(name);
        self.text.push(0);
        let start = self.text.len();
        value(&mut ValueWriter(&mut self.text));
        self.lengths
            .push([name.len() as u32, (self.text.len() - start) as u32]);
        self.text.push(0);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.text[..];
        let mut next = move |length: u32| {
            let (field, after) = rest.split_at_checked(length as usize)?;
            rest = after.get(1..)?;
            Some(field)
        };
        (self.lengths.iter()).map_while(move |&[name, value]| Some((next(name)?, next(value)?)))
    }

    /// A response's headers for another that takes its place, without `:status` and those of its connection.
    pub fn passed_on(&self, set: &Self, remove: &[&str]) -> Self {
        const OF_ITS_HOP: [&str; 5] = [
            ":status",
            "connection",
            "content-length",
            "keep-alive",
            "transfer-encoding",
        ];
        let is_kept = |name: &[u8]| {
            let dropped = OF_ITS_HOP.iter().chain(remove).map(|name| name.as_bytes());
            dropped
                .chain(set.iter().map(|(name, _)| name))
                .all(|other| other != name)
        };
        self.iter()
            .filter(|(name, _)| is_kept(name))
            .chain(set.iter())
            .collect()
    }

    pub fn without(&self, name: &str) -> Self {
        self.iter()
            .filter(|(other, _)| *other != name.as_bytes())
            .collect()
    }

    pub fn size(&self) -> usize {
        self.text.len()
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let mut search = Search {
            text: &self.text,
            lengths: &self.lengths,
        };
        std::iter::from_fn(move || search.next(name.as_bytes()))
    }

    pub fn first(&self, name: &str) -> Option<&[u8]> {
        self.all(name).next()
    }

    pub fn has(&self, name: &str) -> bool {
        self.first(name).is_some()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        number(self.first(name)?)
    }

    /// The members of a comma-separated list, over all of the header's lines.
    pub fn list<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let members = self
            .all(name)
            .flat_map(|line| line.split(|&byte| byte == b','));
        members
            .map(<[u8]>::trim_ascii)
            .filter(|member| !member.is_empty())
    }

    /// The argument of a `Cache-Control` directive, empty if it has none.
    pub fn directive(&self, wanted: &str) -> Option<&[u8]> {
        self.list("cache-control").find_map(|directive| {
            let (name, argument) = split_once(directive, b'=');
            let found = name.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes());
            found.then_some(argument.trim_ascii())
        })
    }

    /// `Content-Type` without its parameters, in lower case. Empty if there is none.
    pub fn media_type(&self) -> Vec<u8> {
        // Envoy joins the lines of a server that sends it twice.
        let (kind, _) = split_once(self.list("content-type").next().unwrap_or_default(), b';');
        kind.trim_ascii().to_ascii_lowercase()
    }

    /// Each value that `Content-Type` gives a parameter.
    pub fn parameters_of_type<'a>(&'a self, wanted: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let parameters = self
            .all("content-type")
            .flat_map(|line| line.split(|&byte| byte == b';'));
        parameters.filter_map(move |parameter| {
            let (name, value) = split_once(parameter, b'=');
            name.trim_ascii()
                .eq_ignore_ascii_case(wanted.as_bytes())
                .then(|| unquoted(value))
        })
    }

    /// Whether a server that heeds `Content-Type` could read other names in the body than UTF-8 spells.
    pub fn has_foreign_charset(&self) -> bool {
        const KNOWN: [&[u8]; 4] = [b"utf-8", b"utf8", b"us-ascii", b"iso-8859-1"];
        let is_known = |charset: &[u8]| {
            KNOWN
                .iter()
                .any(|known| charset.eq_ignore_ascii_case(known))
        };
        !self.parameters_of_type("charset").all(is_known)
    }

    /// Whether `Content-Type` names something that is never JSON.
    pub fn is_upload(&self) -> bool {
        const NEVER_JSON: [&[u8]; 5] = [
            b"multipart/",
            b"audio/",
            b"image/",
            b"video/",
            b"application/grpc",
        ];
        let kind = self.first("content-type").unwrap_or_default();
        NEVER_JSON.iter().any(|start| {
            kind.get(..start.len())
                .is_some_and(|kind| kind.eq_ignore_ascii_case(start))
        })
    }

    /// The name and value of each cookie that a request sends.
    pub fn cookies(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let pairs = (self.all("cookie")).flat_map(|line| line.split(|&byte| byte == b';'));
        pairs.map(|pair| {
            let (name, value) = split_once(pair, b'=');
            (name.trim_ascii(), unquoted(value))
        })
    }

    /// The content codings, `identity` aside.
    pub fn codings(&self) -> impl Iterator<Item = &[u8]> {
        (self.list("content-encoding")).filter(|coding| !coding.eq_ignore_ascii_case(b"identity"))
    }

    /// Whether gzip is the one coding.
    pub fn is_gzip(&self) -> bool {
        let is_it = |coding: &[u8]| {
            coding.eq_ignore_ascii_case(b"gzip") || coding.eq_ignore_ascii_case(b"x-gzip")
        };
        self.codings().count() == 1 && self.codings().all(is_it)
    }

    pub fn accepts_gzip(&self) -> bool {
        let accepts = |wanted: &[u8]| {
            let mut offers = self
                .list("accept-encoding")
                .map(|offer| split_once(offer, b';'));
            let (_, weight) =
                offers.find(|(name, _)| name.trim_ascii().eq_ignore_ascii_case(wanted))?;
            Some(weight.is_empty() || weight.iter().any(|digit| (b'1'..=b'9').contains(digit)))
        };
        self.has("accept-encoding") && accepts(b"gzip").or_else(|| accepts(b"*")).unwrap_or(false)
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut headers = Self::with_room();
        pairs
            .into_iter()
            .for_each(|(name, value)| headers.push(name, value));
        headers
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy;
        f.debug_map()
            .entries(self.iter().map(|(name, value)| (text(name), text(value))))
            .finish()
    }
}

/// The second part is empty if there is no `divider`.
pub fn split_once(bytes: &[u8], divider: u8) -> (&[u8], &[u8]) {
    let place = bytes.iter().position(|&byte| byte == divider);
    match place.and_then(|place| bytes.split_at_checked(place)) {
        Some((before, [_, after @ ..])) => (before, after),
        _ => (bytes, &[]),
    }
}

pub fn unquoted(value: &[u8]) -> &[u8] {
    match value.trim_ascii() {
        [b'"', inside @ .., b'"'] => inside,
        bare => bare,
    }
}

pub fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits)
        .ok()?
        .trim()
        .trim_matches('"')
        .parse()
        .ok()
}

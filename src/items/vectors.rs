//! Takes the vectors out of an answer as it passes. What is left is the **envelope**, in which each
//! vector is replaced by its number, from 1. That is small enough to be parsed.

use bytes::Bytes;
use memchr::{memchr2, memchr3};
use serde::Deserialize;

use crate::policy::ItemShape;
use crate::pool::Loan;

const LARGEST_ENVELOPE: usize = 8 << 20;
/// Of the envelope, this much shows whether a vector comes next.
const LOOK_BACK: usize = 64;

pub struct Vectors {
    shape: ItemShape,
    depth: usize,
    within: Within,
    /// The vector that is being read.
    open: Option<Vec<u8>>,
    envelope: Vec<u8>,
    /// `None` once there is no room for them.
    extracted: Option<(Vec<Bytes>, Loan)>,
    count: usize,
    /// The loan may have room for more already.
    received: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Structure,
    Text,
    Escape,
}

impl Vectors {
    pub fn new(shape: ItemShape, loan: Loan) -> Self {
        Self {
            shape,
            depth: 0,
            within: Within::Structure,
            open: None,
            envelope: Vec::new(),
            extracted: Some((Vec::new(), loan)),
            count: 0,
            received: 0,
        }
    }

    /// Returns what this adds to the envelope.
    pub fn feed(&mut self, mut bytes: &[u8]) -> &[u8] {
        let is_too_large = self.envelope.len() > LARGEST_ENVELOPE;
        self.received = self.received.saturating_add(bytes.len());
        self.extracted
            .take_if(|(_, loan)| is_too_large || !loan.grow_to(self.received));
        if self.extracted.is_none() {
            self.envelope
                .drain(..self.envelope.len().saturating_sub(LOOK_BACK));
            self.open.iter_mut().for_each(Vec::clear);
        }
        let start = self.envelope.len();
        loop {
            let next = match self.within {
                Within::Text => memchr2(b'"', b'\\', bytes),
                Within::Structure if self.open.is_some() => memchr3(b'[', b']', b'"', bytes),
                Within::Structure | Within::Escape => Some(0),
            };
            let (run, rest) = next
                .and_then(|next| bytes.split_at_checked(next))
                .unwrap_or((bytes, &[]));
            self.open
                .as_mut()
                .unwrap_or(&mut self.envelope)
                .extend_from_slice(run);
            let Some((&byte, rest)) = rest.split_first() else {
                return self.envelope.get(start..).unwrap_or_default();
            };
            self.take(byte);
            bytes = rest;
        }
    }

    fn take(&mut self, byte: u8) {
        if self.open.is_none() && self.within == Within::Structure && self.opens_vector(byte) {
            self.open = Some(Vec::new());
        }
        self.open.as_mut().unwrap_or(&mut self.envelope).push(byte);
        match (self.within, byte) {
            (Within::Escape, _) | (Within::Structure, b'"') => self.within = Within::Text,
            (Within::Text, b'\\') => self.within = Within::Escape,
            (Within::Text, _) => self.within = Within::Structure,
            (Within::Structure, b'[' | b'{') => self.depth += 1,
            (Within::Structure, b']' | b'}') => self.depth = self.depth.saturating_sub(1),
            (Within::Structure, _) => {}
        }
        let is_over = self.within == Within::Structure && self.depth == self.depth_of_vectors();
        if let Some(vector) = self.open.take_if(|_| is_over) {
            self.count += 1;
            self.envelope
                .extend(itoa::Buffer::new().format(self.count).as_bytes());
            if let Some((extracted, _)) = &mut self.extracted {
                extracted.push(vector.into_boxed_slice().into());
            }
        }
    }

    fn depth_of_vectors(&self) -> usize {
        match self.shape {
            ItemShape::Openai => 3,
            ItemShape::Ollama => 2,
            ItemShape::Tei => 1,
        }
    }

    fn opens_vector(&self, byte: u8) -> bool {
        let name = || {
            self.envelope
                .trim_ascii_end()
                .strip_suffix(b":")
                .map(<[u8]>::trim_ascii_end)
        };
        self.depth == self.depth_of_vectors()
            && match (self.shape, byte) {
                (ItemShape::Openai, b'[' | b'"') => {
                    name().is_some_and(|name| name.ends_with(b"\"embedding\""))
                }
                (_, byte) => byte == b'[',
            }
    }

    pub fn had_room(&self) -> bool {
        self.extracted.is_some()
    }

    /// The whole answer, if there was no vector in it.
    pub fn untouched(&self) -> Option<&[u8]> {
        (self.count == 0 && self.open.is_none() && self.had_room()).then_some(&self.envelope)
    }

    pub(super) fn extracted(&self) -> &[Bytes] {
        self.extracted
            .as_ref()
            .map_or(&[], |(extracted, _)| extracted)
    }

    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }

    /// In the order of the inputs. `None` unless there is exactly one for each of the `asked`.
    pub fn in_order(&self, asked: usize) -> Option<Vec<Bytes>> {
        let ((extracted, _), listed) = (self.extracted.as_ref()?, self.listed()?);
        (listed.len() == asked && extracted.len() == asked).then_some(())?;
        let mut ordered = vec![None; asked];
        for ((number, vector), Listed { index, embedding }) in (1..).zip(extracted).zip(listed) {
            (embedding == number).then_some(())?;
            *ordered.get_mut(index)? = Some(vector.clone());
        }
        ordered.into_iter().collect()
    }

    fn listed(&self) -> Option<Vec<Listed>> {
        #[derive(Deserialize)]
        struct Lists {
            #[serde(default)]
            data: Vec<Listed>,
            #[serde(default)]
            embeddings: Vec<usize>,
        }
        let envelope = str::from_utf8(&self.envelope).ok()?;
        let lists = || serde_json::from_str::<Lists>(envelope).ok();
        let numbers = match self.shape {
            ItemShape::Openai => return Some(lists()?.data),
            ItemShape::Ollama => lists()?.embeddings,
            ItemShape::Tei => serde_json::from_str(envelope).ok()?,
        };
        Some(Vec::from_iter(
            numbers
                .into_iter()
                .enumerate()
                .map(|(index, embedding)| Listed { index, embedding }),
        ))
    }
}

#[derive(Deserialize)]
struct Listed {
    /// Servers that are built on Protocol Buffers leave out a 0.
    #[serde(default)]
    index: usize,
    embedding: usize,
}

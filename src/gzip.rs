//! Inflates a request's body or an answer as it passes.

use std::io::{self, Write};

use flate2::write::MultiGzDecoder;

/// So much is inflated at a time, to at most about a thousand times its size.
pub const PIECE: usize = 1024;

pub struct Inflater(MultiGzDecoder<Bounded>);

struct Bounded {
    bytes: Vec<u8>,
    /// `None` once it has been passed.
    room: Option<usize>,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self.room.and_then(|room| room.checked_sub(bytes.len()));
        self.room.ok_or(io::ErrorKind::FileTooLarge)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Inflater {
    /// A few kilobytes can inflate to gigabytes, so it stops past `most_bytes`.
    pub fn new(most_bytes: usize) -> Self {
        Self(MultiGzDecoder::new(Bounded {
            bytes: Vec::new(),
            room: Some(most_bytes),
        }))
    }

    pub fn is_past_its_bound(&self) -> bool {
        self.0.get_ref().room.is_none()
    }

    /// `None` if it is damaged, ends early or passes the bound.
    pub fn inflate(&mut self, chunk: &[u8], is_last: bool) -> Option<Vec<u8>> {
        self.0.write_all(chunk).ok()?;
        if is_last {
            self.0.try_finish()
        } else {
            self.0.flush()
        }
        .ok()?;
        Some(std::mem::take(&mut self.0.get_mut().bytes))
    }
}

use std::io::{self, Write};

use flate2::write::MultiGzDecoder;

/// A few kilobytes can inflate to gigabytes.
const MOST_INFLATED: usize = 32 << 20;

/// So much is inflated at a time, to at most about a thousand times its size.
pub const PIECE: usize = 1024;

pub struct Inflater(MultiGzDecoder<Bounded>);

struct Bounded {
    bytes: Vec<u8>,
    room: usize,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self
            .room
            .checked_sub(bytes.len())
            .ok_or(io::ErrorKind::FileTooLarge)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Inflater {
    pub fn new() -> Self {
        Self(MultiGzDecoder::new(Bounded {
            bytes: Vec::new(),
            room: MOST_INFLATED,
        }))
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

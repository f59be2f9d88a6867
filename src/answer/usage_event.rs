//! Takes out of a stream the event with its usage, which ragweir asked for and the client did not.

use super::findings::Findings;
use super::framing::Framing;

/// A longer event is not that one, and is passed on as it comes.
const LONGEST_HELD: usize = 64 << 10;

#[derive(Default)]
pub struct UsageEventFilter {
    /// The start of an event.
    held: Vec<u8>,
    /// How many events had ended when that began. `None` if a part of it has been passed on.
    began_after: Option<u64>,
}

impl UsageEventFilter {
    pub fn new() -> Self {
        Self {
            began_after: Some(0),
            ..Self::default()
        }
    }

    /// Shows all the bytes to `framing`, and returns those that the client gets.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        framing: &mut Framing,
        findings: &mut Findings,
    ) -> Vec<u8> {
        let mut kept = Vec::with_capacity(self.held.len() + bytes.len());
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            framing.feed(line, findings);
            self.held.extend_from_slice(line);
            let is_between_events = framing.is_between_events(findings);
            let is_usage = findings.signs.only_usage
                && self.began_after.map(|events| events + 1) == Some(findings.events);
            match (is_between_events, is_usage) {
                // The line feed of a CRLF belongs to the event too.
                (true, true) if !line.ends_with(b"\n") => continue,
                (true, true) => self.held.clear(),
                (false, _) if self.held.len() <= LONGEST_HELD && self.began_after.is_some() => {
                    continue;
                }
                _ => kept.append(&mut self.held),
            }
            self.began_after = is_between_events.then_some(findings.events);
        }
        kept
    }

    /// At the end of the stream.
    pub fn take_rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

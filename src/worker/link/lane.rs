//! How each command travels, so that nothing large or slow stands in front of what is small.

use std::time::Duration;

use ragweir_protocol::{Command, LARGE_ANSWER, LONGEST_HOLD};

/// The bridge gives up on an embedding before this.
const COMPARE_TIMEOUT: Duration = Duration::from_millis(1500);

/// A large answer is given a second more for so many bytes.
const BYTES_A_SECOND: f64 = 2e6;

/// Large answers leave a worker one by one, and those of all workers share one connection to Redis.
/// In each of these places they may wait this much longer than other commands.
pub const LARGE_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    /// In the next batch. These free or renew something, or cost Redis nothing.
    Express,
    /// In a batch, within a window of so many commands.
    Small,
    /// Alone, within a window of so many bytes.
    Large(usize),
    /// Alone, since the bridge waits up to so long for something.
    Held(Duration),
    /// Alone, since the bridge answers it without the purge log.
    Aside,
}

/// Nothing waits for the others, or they can fail by themselves.
pub fn silence_shows_outage(command: &Command) -> bool {
    use Command::{Announce, AwaitGrants, Compare, Follow, OpenStream, Settlement};
    !matches!(
        command,
        Compare(_) | Settlement(_) | Announce(_) | AwaitGrants(_) | OpenStream(_) | Follow(_)
    )
}

impl Lane {
    pub fn of(command: &Command) -> Self {
        let by_size = |bytes| match bytes {
            ..=LARGE_ANSWER => Self::Small,
            _ => Self::Large(bytes),
        };
        match command {
            Command::Lookup(lookup) if lookup.wait => Self::Held(LONGEST_HOLD),
            Command::Lookup(lookup) => by_size(lookup.most_bytes as usize),
            Command::Store(store) => by_size(store.answer.body.len()),
            Command::FetchItems(fetch) => by_size(fetch.most_bytes as usize),
            Command::StoreItems(new) => {
                by_size(new.items.iter().map(|item| item.vector.len()).sum())
            }
            Command::CheckObjects(check) => by_size(check.references.len() + check.labels.len()),
            Command::Compare(_) => Self::Held(COMPARE_TIMEOUT),
            Command::AwaitGrants(_) | Command::Follow(_) => Self::Held(LONGEST_HOLD),
            Command::Take(_)
            | Command::Recall(_)
            | Command::PlaceHold(_)
            | Command::Settlement(_)
            | Command::OpenStream(_) => Self::Small,
            Command::Settings(_)
            | Command::Keys(_)
            | Command::Announce(_)
            | Command::Publish(_) => Self::Aside,
            Command::Sync(())
            | Command::Correct(_)
            | Command::Release(_)
            | Command::Renew(_)
            | Command::Queue(_)
            | Command::BackendNews(_)
            | Command::Report(_) => Self::Express,
        }
    }

    pub fn is_batched(self) -> bool {
        matches!(self, Self::Express | Self::Small)
    }

    pub fn hold(self) -> Duration {
        match self {
            Self::Held(hold) => hold,
            _ => Duration::ZERO,
        }
    }

    pub fn transfer(self) -> Duration {
        match self {
            Self::Large(bytes) => {
                LARGE_PATIENCE + Duration::from_secs((bytes as f64 / BYTES_A_SECOND).ceil() as u64)
            }
            _ => Duration::ZERO,
        }
    }
}

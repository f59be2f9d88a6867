use std::cell::Cell;

use ragweir_protocol::CommandResult;

use crate::time::Time;

/// Names one command, and so its reply.
pub type CommandId = u64;

/// The command that a machine sent last. The reply to any other is not for it.
#[derive(Default)]
pub struct Awaited(Cell<CommandId>);

impl Awaited {
    pub fn set(&self, command: CommandId) {
        self.0.set(command);
    }

    pub fn is(&self, command: CommandId) -> bool {
        self.0.get() == command
    }
}

/// What came of one command to the bridge.
pub struct Response {
    /// `None` if the bridge or Redis is out of reach.
    pub result: Option<CommandResult>,
    pub sent: Time,
}

impl Response {
    pub const NONE: Self = Self {
        result: None,
        sent: Time::LONG_AGO,
    };
}

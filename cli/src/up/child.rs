//! Child processes that do not outlive this one.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

const TIME_TO_SAVE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Children(RefCell<Vec<(String, Child, Ending)>>);

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// It has nothing unsaved.
    Killed,
    /// It is first asked to stop, and given time to write its files.
    Asked,
}

impl Children {
    /// `advice` is shown when the program is not installed.
    pub fn spawn(&self, command: &mut Command, ending: Ending, advice: &str) -> Result<()> {
        let name = command.as_std().get_program().display().to_string();
        // In a group of its own, a child does not see Ctrl-C, so its death is always a fault.
        command
            .stdin(Stdio::null())
            .process_group(0)
            .kill_on_drop(true);
        #[cfg(target_os = "linux")]
        die_with_parent(command);
        let child = match command.spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("{name} is not on PATH: {advice}")
            }
            spawned => spawned.with_context(|| format!("cannot start {name}"))?,
        };
        self.0.borrow_mut().push((name, child, ending));
        Ok(())
    }

    /// Waits until any child, even one spawned later, has exited.
    pub async fn first_death(&self) -> Error {
        let mut exits = match signal(SignalKind::child()) {
            Ok(exits) => exits,
            Err(error) => return error.into(),
        };
        loop {
            for (name, child, _) in self.0.borrow_mut().iter_mut() {
                if let Ok(Some(status)) = child.try_wait() {
                    return anyhow!("{name} stopped ({status})");
                }
            }
            exits.recv().await;
        }
    }

    /// The latest first.
    pub async fn stop(self) {
        for (_, mut child, ending) in self.0.into_inner().into_iter().rev() {
            let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
            if ending == Ending::Asked
                && id.is_some_and(|id| kill_process(id, Signal::TERM).is_ok())
            {
                _ = timeout(TIME_TO_SAVE, child.wait()).await;
            }
            // It fails only for a child that is gone already.
            let _ = child.kill().await;
        }
    }
}

/// Covers SIGKILL, which leaves no chance to clean up. The kernel watches the spawning *thread*.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    use rustix::process::set_parent_process_death_signal;
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

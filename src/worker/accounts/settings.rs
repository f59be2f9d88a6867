//! What a worker knows of the settings that the admin API keeps for tenants.

use std::cell::OnceCell;
use std::time::Duration;

use ragweir_protocol::{CommandResult, SettingsChange, SettingsCursor};

use crate::collections::{Map, Seed};
use crate::policy::{Policy, Settings};
use crate::time::Time;
use crate::worker::effect::RequestId;
use crate::worker::response::Response;

/// A bridge's own copy is up to 250 ms old, and a change must be in force within a second.
const CURRENT_FOR: Duration = Duration::from_millis(600);

pub struct TenantSettings {
    cursor: SettingsCursor,
    /// Each is read when its tenant first asks.
    by_tenant: Map<String, (String, OnceCell<Settings>)>,
    current_until: Time,
    is_asking: bool,
    is_stopping: bool,
    waiting: Vec<RequestId>,
}

impl TenantSettings {
    pub fn new(seed: Seed) -> Self {
        Self {
            is_stopping: false,
            cursor: SettingsCursor::default(),
            by_tenant: seed.map(),
            current_until: Time::LONG_AGO,
            is_asking: false,
            waiting: Vec::new(),
        }
    }

    pub fn of(&self, tenant: &str, policy: &Policy) -> Option<&Settings> {
        let (json, read) = self.by_tenant.get(tenant)?;
        Some(read.get_or_init(|| Settings::read(json, &policy.limits)))
    }

    /// Until then the worker cannot tell who is suspended.
    pub fn were_ever_known(&self) -> bool {
        self.current_until != Time::LONG_AGO
    }

    /// Whether the bridge has said that this gateway is about to be stopped.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub fn are_current(&self, now: Time) -> bool {
        now < self.current_until
    }

    /// The cursor to ask from, if it is time. That is early, so that steady requests never wait.
    pub fn take_due(&mut self, now: Time) -> Option<SettingsCursor> {
        let is_due = !self.is_asking && now + CURRENT_FOR / 2 >= self.current_until;
        self.is_asking |= is_due;
        is_due.then_some(self.cursor)
    }

    pub fn wait(&mut self, request: RequestId) {
        self.waiting.push(request);
    }

    /// Returns the requests that waited. Without news, the settings stay as they were last known.
    pub fn learn(&mut self, response: Response) -> Vec<RequestId> {
        self.is_asking = false;
        if response.result.is_some() {
            self.current_until = response.sent + CURRENT_FOR;
        }
        if let Some(CommandResult::Settings(news)) = response.result {
            (self.cursor, self.is_stopping) = (news.cursor, news.is_stopping);
            if news.is_whole {
                self.by_tenant.clear();
            }
            for SettingsChange { tenant, settings } in news.changes {
                match settings.is_empty() {
                    true => self.by_tenant.remove(&tenant),
                    false => self.by_tenant.insert(tenant, (settings, OnceCell::new())),
                };
            }
        }
        std::mem::take(&mut self.waiting)
    }
}

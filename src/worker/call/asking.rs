//! Asks a chat stream for its usage, unless its backend is known to refuse that.
//!
//! A refusal is a 400 or a 422, as a client's own mistake is. So the client is told to try again, and that
//! same call goes unasked. Only if it then succeeds is asking given up, briefly, for that tenant and model.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::Hasher;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::answer::Watcher;
use crate::forecast::{Forecast, StreamOptions};
use crate::request::Asked;
use crate::time::Time;
use crate::worker::budgets::{BUDGET_SLOTS, GatewayMemory};
use crate::worker::effect::BodyEdit;

/// A client that does not try again by itself gets one error in so long.
const REMEMBERED: Duration = Duration::from_secs(600);
const AWAITS_RETRY: Duration = Duration::from_secs(30);
const SLOTS: u16 = 4096;
const NOTES_IN_A_SLOT: usize = 64;
/// A retry is known by its size, and by so much of each end.
const SAMPLE: usize = 1024;
/// To find a client's own `stream_options` takes a copy of the body.
const LARGEST_SEARCHED: usize = 16 << 20;

/// For a request that has not asked for its usage itself.
pub struct UsageRequest {
    edit: BodyEdit,
    /// Name its tenant, route and model, and the same with its body. A note under either lets a call try
    /// unasked, and one under `!of_model` says that such a call has succeeded.
    of_model: u64,
    of_call: u64,
    /// An error that names `stream_options` may then be about the client's own.
    has_own_options: bool,
    course: Cell<Course>,
}

#[derive(Clone, Copy, PartialEq)]
enum Course {
    Asked,
    /// It goes unasked, to see whether the backend takes it then.
    OnTrial,
    Unasked,
}

impl UsageRequest {
    pub fn of(
        asked: &Asked<'_>,
        forecast: Forecast,
        tenant: &str,
        model: &str,
    ) -> Option<Box<Self>> {
        let is_due = forecast.wants_stream == Some(true)
            && forecast.stream_options != StreamOptions::WithUsage
            && asked.route.calls.hides_usage(asked.method(), asked.path())
            && asked.headers.codings().next().is_none();
        let size = asked.body_size().filter(|_| is_due)?;
        let start = asked.body_part(0..size.min(SAMPLE))?;
        let edit = match forecast.stream_options {
            StreamOptions::Absent => add_options(&start, size)?,
            _ if size <= LARGEST_SEARCHED => change_options(&asked.body_part(0..size)?)?,
            _ => return None,
        };
        let of_model = Hasher::new("asking")
            .field(tenant)
            .field(&*asked.route.name)
            .field(model);
        let of_call = of_model
            .clone()
            .field(size.to_le_bytes())
            .field(start)
            .field(asked.body_part(size.saturating_sub(SAMPLE)..size)?);
        let [of_model, of_call] =
            [of_model, of_call].map(|name| u128::from_le_bytes(name.finish_short()) as u64);
        Some(Box::new(Self {
            edit,
            of_model,
            of_call,
            has_own_options: forecast.stream_options != StreamOptions::Absent,
            course: Cell::new(Course::Unasked),
        }))
    }

    /// As the call is about to be sent.
    pub fn decide(&self, memory: &dyn GatewayMemory, now: Time) {
        self.change_notes(memory, now, |notes| {
            let has = |wanted| notes.iter().any(|(name, _)| *name == wanted);
            self.course
                .set(match has(self.of_model) || has(self.of_call) {
                    _ if has(!self.of_model) => Course::Unasked,
                    true => Course::OnTrial,
                    false => Course::Asked,
                });
        });
    }

    /// `None` if the call goes as the client wrote it.
    pub fn edit(&self) -> Option<&BodyEdit> {
        (self.course.get() == Course::Asked).then_some(&self.edit)
    }

    /// Whether the client should try again, since the backend may have refused only what ragweir added.
    pub fn may_be_refused(&self, watcher: &Watcher) -> bool {
        self.edit().is_some() && watcher.is_bad_request()
    }

    /// Call it as the response begins, since a retry may not wait for its end, and again at that end.
    pub fn learn(&self, watcher: &Watcher, memory: &dyn GatewayMemory, now: Time) {
        let is_taken = watcher.status() == 200 && !watcher.is_silence();
        let is_blamed = watcher.blames_asking() && !self.has_own_options;
        let (name, lasts) = match (self.course.get(), watcher.is_bad_request()) {
            (Course::Asked, true) if is_blamed => (self.of_model, AWAITS_RETRY),
            (Course::Asked, true) => (self.of_call, AWAITS_RETRY),
            (Course::OnTrial, true) => (self.of_model, Duration::ZERO),
            (Course::OnTrial, false) if is_taken => (!self.of_model, REMEMBERED),
            // A backend that gives its usage unasked need never be asked again.
            (Course::Unasked, false) if is_taken && watcher.is_over() && !watcher.lacks_usage() => {
                (!self.of_model, REMEMBERED)
            }
            _ => return,
        };
        self.change_notes(memory, now, |notes| {
            notes.retain(|(other, _)| *other != name);
            notes.push((name, now + lasts));
        });
    }

    /// Notes say until when a name is not asked. They lie in memory that all workers share, since a retry
    /// may reach another.
    fn change_notes(
        &self,
        memory: &dyn GatewayMemory,
        now: Time,
        mut change: impl FnMut(&mut Vec<(u64, Time)>),
    ) {
        let slot = BUDGET_SLOTS + self.of_model as u16 % SLOTS;
        memory.update(slot, &mut |bytes| {
            let note = |bytes: &[u8; 16]| {
                let packed = u128::from_le_bytes(*bytes);
                ((packed >> 64) as u64, Time::from_micros(packed as i64))
            };
            let notes = bytes.as_chunks().0.iter().map(note);
            let mut notes = Vec::from_iter(notes.filter(|(_, until)| now < *until));
            change(&mut notes);
            let packed = |(name, until): &(u64, Time)| {
                (u128::from(*name) << 64 | u128::from(until.micros())).to_le_bytes()
            };
            let newest = notes
                .iter()
                .skip(notes.len().saturating_sub(NOTES_IN_A_SLOT));
            newest.flat_map(packed).collect()
        });
    }
}

fn add_options(start: &[u8], size: usize) -> Option<BodyEdit> {
    let replaced = start.iter().position(|&byte| byte == b'{')? + 1;
    let start = Bytes::from_static(br#"{"stream_options":{"include_usage":true},"#);
    Some(BodyEdit {
        size,
        replaced,
        start,
    })
}

/// Leaves every other byte as it is. `None` if the backend will refuse those options anyway.
fn change_options(body: &[u8]) -> Option<BodyEdit> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
    let old = members.get("stream_options")?.get();
    let options: Option<Map<String, Value>> = serde_json::from_str(old).ok()?;
    let mut options = options.unwrap_or_default();
    options.insert("include_usage".to_owned(), true.into());
    let offset = old.as_ptr().addr().checked_sub(body.as_ptr().addr())?;
    let start = [body.get(..offset)?, &serde_json::to_vec(&options).ok()?].concat();
    Some(BodyEdit {
        size: body.len(),
        replaced: offset + old.len(),
        start: start.into(),
    })
}

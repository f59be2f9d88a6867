//! What a request is expected to cost, before the backend has said.

use std::rc::Rc;

use crate::policy::Route;

/// In LLM tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    /// With what the backend adds to it.
    pub prompt: u64,
    /// The most output that the request allows, or else `usual_output`.
    pub output: u64,
    pub usual_output: u64,
    pub names_maximum: bool,
    /// How many answers `output` is for.
    pub choices: u32,
    /// The most that files, pictures, tools and earlier turns can add to the prompt.
    pub unseen: u32,
    pub stream_options: StreamOptions,
    /// What the body says, if anything.
    pub wants_stream: Option<bool>,
    /// The body meets one of the route's `prepares_unless`.
    pub skips_preparing: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StreamOptions {
    #[default]
    Absent,
    WithoutUsage,
    WithUsage,
}

impl Forecast {
    /// For a request that names no maximum.
    pub fn of_prompt(tokens: u64, route: &Route) -> Self {
        Self {
            prompt: tokens.saturating_add(route.context_tokens),
            output: route.reserve_tokens,
            usual_output: route.reserve_tokens,
            names_maximum: false,
            choices: 1,
            unseen: 0,
            stream_options: StreamOptions::Absent,
            wants_stream: None,
            skips_preparing: false,
        }
    }

    /// What a bucket of this size gives up. Clients name a model's whole window by habit, so a maximum
    /// that can never fit counts as none. A full bucket always admits one call.
    pub fn reservation(self, burst: u64) -> u64 {
        let with = |output: u64| self.prompt.saturating_add(output);
        let fitting = Some(with(self.output)).filter(|&tokens| tokens <= burst);
        let tokens = fitting.unwrap_or(with(self.output.min(self.usual_output)));
        tokens.clamp(1, burst.max(1))
    }
}

/// A model's name as usage records it. Clients choose it, so it is bounded.
pub fn model_name(written: &str) -> Rc<str> {
    const LONGEST: usize = 128;
    let start = written.get(..written.floor_char_boundary(LONGEST));
    start
        .unwrap_or_default()
        .replace(char::is_control, "?")
        .into()
}

/// A `service_tier` or a `speed` as prices name it. `None` if it leaves the choice to the provider.
pub fn tier_name(written: &str) -> Option<Rc<str>> {
    let name = written.to_ascii_lowercase();
    let name = name.strip_prefix("service_tier_").unwrap_or(&name);
    (!["", "auto"].contains(&name)).then(|| model_name(name))
}

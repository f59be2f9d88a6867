//! The tools that a provider runs itself and may charge for, and how an answer shows their use.

use serde::Deserialize;

use super::condition::Condition;
use super::values::from_word;
use crate::json::Pointer;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::EnumString,
    strum::VariantNames,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum Tool {
    WebSearch,
    WebFetch,
    /// Some of Gemini's models charge once for an answer, however often it has searched.
    GroundedPrompt,
    GoogleMaps,
    FileSearch,
    CodeInterpreter,
    CodeExecution,
    ImageGeneration,
}

from_word!(Tool);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolSigns<Places = Vec<Pointer>, Checks = Vec<Condition>> {
    /// Running totals of its uses.
    pub counts: Places,
    /// In an event that lists all of an answer, each value that meets one of these is a use.
    pub items: Checks,
    /// Those of the items that cost nothing.
    pub free_items: Checks,
    /// Until such a list has come, each event that meets one of these is a use.
    pub events: Checks,
    /// The answer shows nothing, and each call that asks for the tool, or for a model that searches, is one use.
    pub once_if_asked: bool,
}

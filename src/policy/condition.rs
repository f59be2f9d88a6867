use std::fmt;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::error::{Wrong, wrong};
use super::values::{Text, from_word};
use crate::json::{Pointer, Seen};

const LONGEST_OPERAND: usize = 256;

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "Written")
)]
#[serde(try_from = "Written")]
pub enum Condition {
    At(Pointer, Test),
    Event(String),
    Data(String),
    End(End),
}

#[derive(Clone, Debug)]
pub enum Test {
    Present,
    Equals(Value),
    NotEquals(Value),
    StartsWith(String),
}

/// Ends of a stream that no single event shows.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames, strum::Display,
)]
#[strum(serialize_all = "snake_case")]
pub enum End {
    /// The body ended cleanly, after a whole event or line.
    Body,
    /// Every choice got a `finish_reason`, and then came `[DONE]`.
    Choices,
}

from_word!(End);

/// A test of a JSON value or, in a stream, of an event.
#[derive(Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "ConditionFields")
)]
#[serde(deny_unknown_fields)]
struct Written {
    /// Holds if this is present and not null, and passes the test beside it, if any.
    at: Option<Pointer>,
    #[serde(default, deserialize_with = "even_null")]
    equals: Option<Value>,
    #[serde(default, deserialize_with = "even_null")]
    not_equals: Option<Value>,
    starts_with: Option<Text>,
    /// An SSE event with this name.
    event: Option<Text>,
    /// An SSE event or NDJSON line that is exactly this text.
    data: Option<Text>,
    /// For `done_when`: an end that no single event shows.
    end: Option<End>,
}

fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(from).map(Some)
}

impl TryFrom<Written> for Condition {
    type Error = Wrong;

    fn try_from(written: Written) -> Result<Self, Wrong> {
        let test = match (written.equals, written.not_equals, written.starts_with) {
            (None, None, None) => None,
            (Some(value), None, None) => Some(Test::Equals(scalar(value)?)),
            (None, Some(value), None) => Some(Test::NotEquals(scalar(value)?)),
            (None, None, Some(prefix)) => Some(Test::StartsWith(short(prefix.0)?)),
            _ => {
                return Err(wrong(
                    "more than one test",
                    "keep one of equals, not_equals and starts_with",
                ));
            }
        };
        match (written.at, test, written.event, written.data, written.end) {
            (Some(at), test, None, None, None) => Ok(Self::At(at, test.unwrap_or(Test::Present))),
            (None, None, Some(name), None, None) => short(name.0).map(Self::Event),
            (None, None, None, Some(text), None) => short(text.0).map(Self::Data),
            (None, None, None, None, Some(end)) => Ok(Self::End(end)),
            _ => Err(wrong(
                "not one condition",
                "write { at: POINTER }, with at most one test, or { event: NAME } or { data: TEXT }",
            )),
        }
    }
}

fn scalar(value: Value) -> Result<Value, Wrong> {
    match value {
        Value::String(text) => short(text).map(Value::String),
        Value::Bool(_) | Value::Number(_) => Ok(value),
        _ => Err(wrong(
            "only text, numbers, true and false compare",
            "point `at` at one of those",
        )),
    }
}

fn short(text: String) -> Result<String, Wrong> {
    let fix = format!("compare at most {LONGEST_OPERAND} bytes");
    (text.len() <= LONGEST_OPERAND)
        .then_some(text)
        .ok_or(wrong("too long", fix))
}

impl Test {
    pub fn passes(&self, seen: Seen<'_>) -> bool {
        let equals = |value: &Value| match (value, seen) {
            (Value::String(a), Seen::Text(b)) => a == b,
            (Value::Bool(a), Seen::Bool(b)) => *a == b,
            (Value::Number(a), Seen::Number(b)) => a.as_f64() == b.parse().ok(),
            _ => false,
        };
        match self {
            _ if seen == Seen::Null => false,
            Self::Present => true,
            Self::Equals(value) => equals(value),
            Self::NotEquals(value) => !equals(value),
            Self::StartsWith(prefix) => {
                matches!(seen, Seen::Text(text) if text.starts_with(prefix))
            }
        }
    }
}

/// This spelling joins the key, so it must not change.
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(at, Test::Present) => write!(f, "at {at}"),
            Self::At(at, Test::Equals(value)) => write!(f, "at {at} equals {value}"),
            Self::At(at, Test::NotEquals(value)) => write!(f, "at {at} not_equals {value}"),
            Self::At(at, Test::StartsWith(prefix)) => write!(f, "at {at} starts_with {prefix}"),
            Self::Event(name) => write!(f, "event {name}"),
            Self::Data(text) => write!(f, "data {text}"),
            Self::End(end) => write!(f, "end {end}"),
        }
    }
}

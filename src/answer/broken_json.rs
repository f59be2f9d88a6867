//! Finds JSON that the model has left broken within a well-formed answer: a tool's arguments, or a text that
//! begins as an object and stops short. The client fails on it and asks again, and must then get another.

use std::collections::BTreeMap;

use memchr::memmem;
use serde::de::IgnoredAny;
use serde_json::Value;

/// An answer with none of these is spared the parsing.
const SIGNS: [&[u8]; 3] = [b"\"arguments\"", b"\"partial_json\"", b"\"{"];

/// What a stream has given so far, by the index of its choice or block.
#[derive(Default)]
struct Assembled {
    texts: BTreeMap<u64, String>,
    /// And by the call's.
    arguments: BTreeMap<(u64, u64), String>,
    has_broken_call: bool,
}

/// `body` is a whole answer or stream of OpenAI's, Anthropic's or Ollama's API.
pub fn is_in(body: &[u8]) -> bool {
    if SIGNS.iter().all(|sign| memmem::find(body, sign).is_none()) {
        return false;
    }
    let mut assembled = Assembled::default();
    match serde_json::from_slice(body) {
        Ok(answer) => assembled.read(&answer),
        Err(_) => {
            let lines = body.split(|byte| matches!(byte, b'\n' | b'\r'));
            let events = lines.filter_map(|line| {
                serde_json::from_slice(line.strip_prefix(b"data:").unwrap_or(line)).ok()
            });
            events.for_each(|event| assembled.read(&event));
        }
    }
    assembled.has_broken_call
        || assembled
            .arguments
            .values()
            .any(|arguments| is_broken(arguments))
        || assembled.texts.values().any(|text| stops_short(text))
}

impl Assembled {
    fn read(&mut self, event: &Value) {
        for (index, choice) in listed(event.get("choices")) {
            for said in [choice.get("message"), choice.get("delta")]
                .into_iter()
                .flatten()
            {
                self.add_text(index, said.get("content"));
                self.add_call((index, 0), said.get("function_call"));
                for (place, call) in listed(said.get("tool_calls")) {
                    self.add_call((index, place), call.get("function"));
                }
            }
        }
        // The Responses API repeats each item whole at the end.
        let items = listed(event.get("output").or(event.pointer("/response/output")));
        for (_, item) in items.filter(|(_, item)| text_at(item, "/type") == "function_call") {
            self.has_broken_call |= is_broken(text_at(item, "/arguments"));
        }
        // Anthropic's.
        let block = event.get("index").and_then(Value::as_u64).unwrap_or(0);
        self.add_text(block, event.pointer("/delta/text"));
        (self.arguments.entry((block, 0)).or_default())
            .push_str(text_at(event, "/delta/partial_json"));
        for (place, block) in listed(event.get("content")) {
            self.add_text(place, block.get("text"));
        }
        // Ollama's.
        self.add_text(
            0,
            event.pointer("/message/content").or(event.get("response")),
        );
    }

    fn add_text(&mut self, index: u64, piece: Option<&Value>) {
        if let Some(Value::String(piece)) = piece {
            self.texts.entry(index).or_default().push_str(piece);
        }
    }

    fn add_call(&mut self, place: (u64, u64), function: Option<&Value>) {
        let Some(function) = function else {
            return;
        };
        let arguments = self.arguments.entry(place).or_default();
        // Some servers give every call of a stream the same index.
        if !text_at(function, "/name").is_empty() && !is_broken(arguments) {
            arguments.clear();
        }
        arguments.push_str(text_at(function, "/arguments"));
    }
}

/// Each element with the `index` that it states, or else its place.
fn listed(list: Option<&Value>) -> impl Iterator<Item = (u64, &Value)> {
    let elements = (0..).zip(list.and_then(Value::as_array).into_iter().flatten());
    elements.map(|(place, element)| {
        (
            element
                .get("index")
                .and_then(Value::as_u64)
                .unwrap_or(place),
            element,
        )
    })
}

fn text_at<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// A tool without parameters may get none at all.
fn is_broken(arguments: &str) -> bool {
    !arguments.trim().is_empty() && serde_json::from_str::<IgnoredAny>(arguments).is_err()
}

fn stops_short(text: &str) -> bool {
    text.trim_start().starts_with('{')
        && serde_json::from_str::<IgnoredAny>(text).is_err_and(|why| why.is_eof())
}

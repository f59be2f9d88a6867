//! Seeded properties of keys, and the parsers' oracles on mutated input.

use fastrand::Rng;
use ragweir::internal::{Finish, explain};
use ragweir::policy::Policy;
use serde_json::{Value, json};

use crate::oracles::{self, sample};

const CHARACTERS: [char; 14] = [
    'a', 'b', 'A', '0', ' ', '"', '\\', '/', '\n', '\u{1}', 'é', '中', '😀', ',',
];

fn text(random: &mut Rng) -> String {
    (0..random.usize(..12))
        .map(|_| CHARACTERS[random.usize(..CHARACTERS.len())])
        .collect()
}

fn value(random: &mut Rng, depth: u32) -> Value {
    match random.u8(..if depth == 0 { 5 } else { 9 }) {
        0 => [Value::Null, true.into(), false.into()][random.usize(..3)].clone(),
        1 => (random.u64(..) >> random.u32(..64)).into(),
        2 => (f64::from(random.i16(..)) / 8.0).into(),
        3 | 4 => text(random).into(),
        5 | 6 => (0..random.usize(..4))
            .map(|_| value(random, depth - 1))
            .collect(),
        _ => (0..random.usize(..5))
            .map(|_| (text(random), value(random, depth - 1)))
            .collect(),
    }
}

/// Any of the spellings that mean `value`.
pub fn spell(value: &Value, random: &mut Rng) -> String {
    let spelled = match value {
        Value::String(text) => {
            let character = |character: char| match random.u8(..4) {
                0 => character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}"))
                    .collect(),
                1 => character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04X}"))
                    .collect(),
                2 if character == '/' => "\\/".to_owned(),
                _ => json!([character])
                    .to_string()
                    .replacen("[\"", "", 1)
                    .replace("\"]", ""),
            };
            format!("\"{}\"", text.chars().map(character).collect::<String>())
        }
        Value::Array(items) => format!(
            "[{}]",
            Vec::from_iter(items.iter().map(|item| spell(item, random))).join(",")
        ),
        Value::Object(members) => {
            let member = |(name, value): (&String, _)| {
                format!("{}:{}", spell(&json!(name), random), spell(value, random))
            };
            let mut members = Vec::from_iter(members.iter().map(member));
            random.shuffle(&mut members);
            format!("{{{}}}", members.join(","))
        }
        scalar => scalar.to_string(),
    };
    let mut space = || ["", "", " ", "\r\n\t"][random.usize(..4)];
    format!("{}{spelled}{}", space(), space())
}

fn change(within: &mut Value, random: &mut Rng) {
    let child = match within {
        Value::Array(items) => random.choice(items.iter_mut()),
        Value::Object(members) => random.choice(members.values_mut()),
        _ => None,
    };
    match child.filter(|_| random.u8(..5) > 0) {
        Some(child) => change(child, random),
        None => match (random.bool(), within) {
            (true, Value::String(text)) => text.push(CHARACTERS[random.usize(..CHARACTERS.len())]),
            (true, Value::Array(items)) => items.reverse(),
            (true, Value::Object(members)) => _ = members.insert(text(random), Value::Null),
            (_, within) => *within = value(random, 1),
        },
    }
}

#[test]
fn respelling_a_body_never_changes_its_key_and_changing_any_value_always_does() {
    let policy = "{ tenant: { value: t }, routes: [{ name: r, match: { prefix: / }, cache: { ttl: 1m, share: tenant } }] }";
    let policy = Policy::parse(policy).unwrap();
    for seed in 0..1500 {
        let random = &mut Rng::with_seed(seed);
        let original = value(random, 4);
        let mut changed = original.clone();
        change(&mut changed, random);
        let mut key = |body| {
            explain(&policy, &sample("/", spell(body, random).as_bytes()))
                .key
                .unwrap()
        };
        assert_eq!(key(&original), key(&original), "seed {seed}");
        assert_eq!(
            key(&original) == key(&changed),
            original == changed,
            "seed {seed}"
        );
    }
}

pub fn mutated(original: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(..4) {
        let (place, byte) = (
            random.usize(..=bytes.len()),
            *random.choice(b"\"\\{}[]:,\r\n0-.eu% \xff").unwrap(),
        );
        bytes.splice(
            place..(place + random.usize(..2)).min(bytes.len()),
            random.bool().then_some(byte),
        );
    }
    bytes
}

#[test]
fn the_parsers_hold_on_mutated_input() {
    let request = b"/kb/a/../b/ask?q=Now+%E4%BB%8A&g=1\nt=acme\nBearer x\nmax-age=1\napplication/json\ngzip;q=0\n{\"s\":[1]}";
    for seed in 0..1000 {
        let random = &mut Rng::with_seed(seed);
        let body = spell(
            &json!({"a": value(random, 3), "b": value(random, 2)}),
            random,
        );
        oracles::json(&mutated(body.as_bytes(), random));
        oracles::request(&mutated(request, random));
        let stream = random.choice(crate::answers::WHOLE).unwrap().body;
        let choices = [random.u8(..), random.u8(..), random.u8(..)];
        oracles::answer(&[&choices[..], &mutated(stream.as_bytes(), random)].concat());
    }
    for seed in 0..100 {
        let text = mutated(
            crate::policy::EVERY_OPTION.as_bytes(),
            &mut Rng::with_seed(seed),
        );
        oracles::request(&[b"#", &text[..]].concat());
    }
}

/// Whole events may be matched against the one before. Events that come byte by byte are always scanned.
#[test]
fn an_event_like_the_one_before_counts_as_if_it_had_been_scanned() {
    const SHAPES: [(&str, &str); 5] = [
        (
            "openai-chat",
            r#"data: {"id":"c","created":#,"model":"m","choices":[{"index":0,"delta":{"content":"$"},"finish_reason":null}],"pad":"$"}"#,
        ),
        (
            "openai-chat",
            r#"data: {"choices":[{"index":#,"delta":{"tool_calls":[{"function":{"arguments":"$"}}]}}],"error":"$","usage":{"total_tokens":#}}"#,
        ),
        (
            "openai-responses",
            "event: response.output_text.delta\ndata: {\"type\":\"response.output_text.delta\",\"sequence_number\":#,\"delta\":\"$\"}",
        ),
        (
            "anthropic-messages",
            "event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"index\":#,\"delta\":{\"type\":\"text_delta\",\"text\":\"$\"}}",
        ),
        (
            "ragflow",
            r#"data: {"code":0,"data":{"answer":"$","final":false}}"#,
        ),
    ];
    const TEXTS: [&str; 12] = [
        "",
        "",
        " weir",
        "Dam",
        " ",
        "\\n",
        "a\\\"b",
        "é中",
        "\\u00e9",
        "**ERROR**",
        "\",\"error\":\"x",
        "\\q",
    ];
    const NUMBERS: [&str; 6] = ["0", "0", "7", "12", "1.5", "01"];
    for seed in 0..400 {
        let mut random = Rng::with_seed(seed);
        let (api, shape) = SHAPES[random.usize(..SHAPES.len())];
        let oddness = random.usize(3..=TEXTS.len());
        let mut event = || {
            let spelled = String::from_iter(shape.chars().map(|character| match character {
                '$' => TEXTS[random.usize(..oddness)].to_owned(),
                '#' => NUMBERS[random.usize(..oddness.min(NUMBERS.len()))].to_owned(),
                other => other.to_string(),
            }));
            let odd_end = ["\ndata: x", "\nevent: error", "\ndata:"].get(random.usize(..60));
            format!("{spelled}{}\n\n", odd_end.unwrap_or(&""))
        };
        let stream = String::from_iter((0..12).map(|_| event()));
        let [whole, by_byte] = [usize::MAX, 1].map(|size| {
            let seen = oracles::watch(
                api,
                &[("content-type", oracles::SSE)],
                stream.as_bytes().chunks(size),
                Finish::ClientLeft,
            );
            (seen.cost, seen.failure, seen.consumption, seen.stored)
        });
        assert_eq!(whole, by_byte, "{stream}");
    }
}

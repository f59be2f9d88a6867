//! The whole rule, from vectors to hits, on topics that are made up.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const DIMENSIONS: usize = 16;

/// Each question is the axis that it lies near, and its document. Returns the place of each one's source.
fn replay(name: &str, questions: &[(usize, String)]) -> Vec<Option<usize>> {
    let (mut random, mut rows) = (fastrand::Rng::with_seed(1), Vec::new());
    for (axis, _) in questions {
        let value = |dimension| i8::from(dimension == *axis) * 100 + random.i8(-8..=8);
        rows.extend((0..DIMENSIONS).map(value).map(i8::cast_unsigned));
    }
    let vectors = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&vectors, rows).unwrap();
    let questions = Vec::from_iter(questions.iter().map(|(_, cited)| ("why", [cited])));
    let trial = json!({
        "questions": questions, "vectors": vectors, "max_mismatch": 0.05, "seed": 1
    });

    let mut program = Command::new(env!("CARGO_BIN_EXE_similar-replay"));
    let piped = program.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut running = piped.spawn().unwrap();
    writeln!(running.stdin.take().unwrap(), "{trial}").unwrap();
    let output = running.wait_with_output().unwrap();
    let mut report: Value = serde_json::from_slice(&output.stdout).unwrap();
    serde_json::from_value(report["sources"].take()).unwrap()
}

#[test]
fn clear_topics_are_served_their_own_answers_once_proven() {
    let questions = Vec::from_iter((0..200).map(|place| (place % 4, (place % 4).to_string())));
    let sources = replay("clear", &questions);
    // Three witnesses for each topic, and 32 right predictions.
    assert!(sources[..44].iter().all(Option::is_none));
    assert!(sources.iter().flatten().count() > 100);
    for (place, source) in sources.iter().enumerate() {
        assert!(source.is_none_or(|source| source < place && source % 4 == place % 4));
    }
}

#[test]
fn nothing_is_served_where_vectors_do_not_tell_documents() {
    let mut random = fastrand::Rng::with_seed(2);
    let questions = Vec::from_iter((0..200).map(|place| (place % 4, random.bool().to_string())));
    assert_eq!(replay("unclear", &questions), [None; 200]);
}

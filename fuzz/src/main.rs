//! `FUZZ_TARGET` picks the parser. `make fuzz` runs each in turn.

#![no_main]

#[path = "../../tests/portable/oracles.rs"]
mod oracles;

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
        Ok("json") => oracles::json,
        Ok("answer") => oracles::answer,
        Ok("request") => oracles::request,
        Ok("facts") => oracles::facts,
        _ => panic!("set FUZZ_TARGET to json, answer, request or facts"),
    });

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

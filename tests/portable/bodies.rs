//! What the guards read from a request's body.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use ragweir::internal::Usage::{self, Change, Label, Read};
use ragweir::internal::{Facts, Unreadable};
use serde_json::{Value, json};

use crate::oracles::{self, scanned};

const GZIP: [(&str, &str); 1] = [("content-encoding", "gzip")];
const FORM: [(&str, &str); 1] = [("content-type", "multipart/form-data; boundary=\"b\"")];

fn gzipped(body: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(body).unwrap();
    packer.finish().unwrap()
}

fn ids(facts: &Facts) -> Vec<(&str, Usage)> {
    assert_eq!(facts.doubt, None);
    let ids = facts.mentions.iter().flat_map(|mentions| &mentions.ids);
    ids.map(|mention| (str::from_utf8(&mention.id).unwrap(), mention.usage))
        .collect()
}

/// How the body uses the id `X`, if it names that and no other.
fn usage_in(body: &str) -> Option<Usage> {
    oracles::facts(body.as_bytes());
    match ids(&scanned(&[], body.as_bytes(), 3))[..] {
        [] => None,
        [("X", usage)] => Some(usage),
        ref others => panic!("{body} names {others:?}"),
    }
}

fn doubt(headers: &[(&str, &str)], body: &[u8]) -> Option<Unreadable> {
    scanned(headers, body, 1 << 16).doubt
}

#[test]
fn each_place_of_the_two_references_names_an_object() {
    let part = |part: Value| json!({"input": [{"role": "user", "content": [part]}]});
    let tool = |tool: Value| json!({"tools": [tool]});
    let block = |block: Value| json!({"messages": [{"role": "user", "content": [block]}]});
    let source = json!({"type": "document", "source": {"type": "file", "file_id": "X"}});
    for (body, usage) in [
        (json!({"previous_response_id": "X"}), Read),
        (json!({"conversation": "X"}), Change),
        (json!({"conversation": {"id": "X"}}), Change),
        (json!({"prompt": {"id": "X"}}), Read),
        (
            json!({"prompt": {"variables": {"metadata": {"type": "input_file", "file_id": "X"}}}}),
            Read,
        ),
        (
            json!({"prompt_cache_options": {"comparison_response_id": "X"}}),
            Read,
        ),
        (part(json!({"type": "input_file", "file_id": "X"})), Read),
        (
            part(json!({"type": "input_video_reference", "video_id": "X"})),
            Label,
        ),
        (
            json!({"input": [{"type": "computer_call_output", "output": {"file_id": "X"}}]}),
            Read,
        ),
        (
            json!({"input": [{"type": "mcp_approval_response", "approval_request_id": "X"}]}),
            Read,
        ),
        (
            json!({"input": [{"tools": {"add": [{"definition": {"container": "X"}}]}}]}),
            Change,
        ),
        (
            json!({"items": [{"type": "item_reference", "id": "X"}]}),
            Read,
        ),
        (
            tool(json!({"type": "file_search", "vector_store_ids": ["X"]})),
            Read,
        ),
        (
            tool(json!({"type": "code_interpreter", "container": "X"})),
            Change,
        ),
        (
            tool(json!({"container": {"type": "auto", "file_ids": ["X"]}})),
            Read,
        ),
        (tool(json!({"environment": {"container_id": "X"}})), Change),
        (tool(json!({"input_image_mask": {"file_id": "X"}})), Read),
        (tool(json!({"type": "mcp", "tunnel_id": "X"})), Read),
        (
            block(json!({"type": "file", "file": {"file_id": "X"}})),
            Read,
        ),
        (
            json!({"messages": [{"role": "assistant", "audio": {"id": "X"}}]}),
            Read,
        ),
        (json!({"audio": {"voice": {"id": "X"}}}), Read),
        (
            json!({"files": [{"file_id": "X", "attributes": {"file_id": "text"}}]}),
            Read,
        ),
        (json!({"part_ids": ["X"]}), Read),
        (json!({"input_file_id": "X"}), Read),
        (block(source.clone()), Read),
        (
            block(json!({"type": "tool_result", "content": [source]})),
            Read,
        ),
        (
            block(json!({"type": "container_upload", "file_id": "X"})),
            Read,
        ),
        (
            json!({"container": {"id": "X", "skills": [{"type": "anthropic", "skill_id": "pptx"}]}}),
            Change,
        ),
        (
            json!({"thread": {"type": "continue", "previous_message_id": "X"}}),
            Read,
        ),
        (
            json!({"requests": [{"custom_id": "a", "params": {"container": "X"}}]}),
            Change,
        ),
        (json!({"request_id": "X"}), Label),
    ] {
        assert_eq!(usage_in(&body.to_string()), Some(usage), "{body}");
    }
    let custom = br#"{"container": {"skills": [{"type": "custom", "skill_id": "skill_1"}]}}"#;
    assert_eq!(ids(&scanned(&[], custom, 9)), [("skill_1", Read)]);
}

#[test]
fn an_item_that_is_given_in_full_is_only_labelled_by_its_id() {
    for (item, usage) in [
        (r#"{"id": "X"}"#, Read),
        (
            r#"{"id": "X", "type": "item_reference", "role": "user", "content": "a"}"#,
            Read,
        ),
        (
            r#"{"id": "X", "type": "reasoning", "summary": [], "encrypted_content": null}"#,
            Read,
        ),
        (r#"{"id": "X", "type": "image_generation_call"}"#, Read),
        (r#"{"id": "X", "Type": "message"}"#, Read),
        (
            r#"{"id": "X", "TYPE": "item_reference", "role": "user"}"#,
            Read,
        ),
        (r#"{"id": "X", "ro_le": "user"}"#, Read),
        (r#"{"id": "X", "type": ["message"]}"#, Read),
        (
            r#"{"id": "X", "type": "reasoning", "encrypted_content": "gAAA"}"#,
            Label,
        ),
        (r#"{"role": "assistant", "content": "a", "id": "X"}"#, Label),
        (
            r#"{"id": "X", "type": "function_call", "arguments": "{}"}"#,
            Label,
        ),
        (
            r#"{"id": "X", "type": "function_call_output", "output": "a"}"#,
            Label,
        ),
        (
            r#"{"content": [{"annotations": [{"type": "file_citation", "file_id": "X"}]}]}"#,
            Label,
        ),
    ] {
        assert_eq!(
            usage_in(&format!(r#"{{"input": [{item}]}}"#)),
            Some(usage),
            "{item}"
        );
    }
}

#[test]
fn text_that_looks_like_an_id_is_text() {
    let named = json!({"file_id": "X", "conversation": "X", "id": "X"});
    for body in [
        json!({"input": named.to_string(), "previous_response_id": null, "conversation": ""}),
        json!({"metadata": named}),
        json!({"tools": [{"type": "function", "parameters": {"properties": named}}]}),
        json!({"tools": [{"input_schema": named, "input_examples": [named]}]}),
        json!({"text": {"format": {"schema": named}}}),
        json!({"messages": [{"content": [{"type": "tool_use", "id": "X", "input": named}]}]}),
        json!({"messages": [{"tool_calls": [{"id": "X"}], "conversation": "X"}], "prompt": "X"}),
        json!({"prompt": {"variables": {"file_id": "X"}}, "audio": {"voice": "X"}}),
    ] {
        assert_eq!(usage_in(&body.to_string()), None, "{body}");
    }
}

#[test]
fn no_spelling_of_a_name_or_an_id_hides_it() {
    for body in [
        r#"{"previous_response_id": "\u0058"}"#,
        r#"{"\u0070revious_response_id": "X"}"#,
        r#"{"Previous_Response_ID": "X"}"#,
        r#"{"previousResponseId": "X"}"#,
        r#"{"previouſ_reſponſe_id": "X"}"#,
        r#"{"previous_response_id\u0000x": "X"}"#,
        r#"{"previous_response_id": [["X"]]}"#,
        r#"{"previous_response_id": {"id": "X"}}"#,
        r#"{"input": "a", "input": {"id": "X"}}"#,
        r#"{"metadata": {"a": [{}]}, "previous_response_id": "X"}"#,
        "\u{feff} {\"previous_response_id\"\r\n:\t\"X\"} ",
    ] {
        assert_eq!(usage_in(body), Some(Read), "{body}");
    }
}

#[test]
fn a_large_or_compressed_body_gives_the_facts_of_a_small_one() {
    let picture = "/9j/4AAQSkZJRg+B".repeat(50_000);
    let body = json!({"a": picture, "model": "m", "n": 2, "options": {"num_predict": 70}, "z": {"file_id": "X"}});
    let body = body.to_string();
    let (front, back) = body.as_bytes().split_at(1000);
    for facts in [
        scanned(&[], body.as_bytes(), 4096),
        scanned(&GZIP, &gzipped(body.as_bytes()), 100),
        scanned(&GZIP, &[gzipped(front), gzipped(back)].concat(), 100),
    ] {
        assert_eq!(ids(&facts), [("X", Read)]);
        assert_eq!(
            (facts.model.as_deref(), facts.forecast.output),
            (Some("m"), 140)
        );
        assert!((1000..1100).contains(&facts.forecast.prompt));
    }
}

#[test]
fn a_body_that_servers_could_read_otherwise_is_doubted_with_its_cause() {
    let repeated = |name: &str| Some(Unreadable::Repeated(name.into()));
    for (body, why) in [
        (r#"{"model": "cheap", "model": "dear"}"#, repeated("model")),
        (r#"{"model": "cheap", "MODEL": "dear"}"#, repeated("model")),
        (
            r#"{"max_tokens": 1, "max_toKens": 9}"#,
            repeated("max_tokens"),
        ),
        (
            r#"{"options": {"num_predict": 1, "num_predict": 9}}"#,
            repeated("num_predict"),
        ),
        (
            r#"{"a": [{"file_id": "mine", "file_id": "theirs"}]}"#,
            repeated("file_id"),
        ),
        (
            r#"{"input": [{"id": "X", "type": "message", "type": "item_reference"}]}"#,
            repeated("type"),
        ),
        (
            r#"{"max_tokens": 1, "maxTokens": 9, "a": 1, "a": {"model": 1, "model": 2}}"#,
            None,
        ),
        (r#"{"a": 1} {"file_id": "X"}"#, Some(Unreadable::NotJson)),
        (r#"{"a": NaN, "file_id": "X"}"#, Some(Unreadable::NotJson)),
        ("previous_response_id=X", Some(Unreadable::NotJson)),
        ("{\0}\0", Some(Unreadable::NotJson)),
    ] {
        assert_eq!(doubt(&[], body.as_bytes()), why, "{body}");
    }
    let packed = gzipped(b"{}");
    assert_eq!(
        doubt(&GZIP, &packed[..packed.len() - 1]),
        Some(Unreadable::Damaged)
    );
    assert_eq!(doubt(&GZIP, b"{}"), Some(Unreadable::Damaged));
    assert_eq!(
        doubt(&[("content-encoding", "gzip, gzip")], &gzipped(&packed)),
        Some(Unreadable::Coding)
    );
    assert_eq!(
        doubt(
            &[("content-type", "application/json; Charset=\"UTF-7\"")],
            b"{}"
        ),
        Some(Unreadable::Charset)
    );
    let many = json!({"file_ids": Vec::from_iter(0..8193)}).to_string();
    assert_eq!(doubt(&[], many.as_bytes()), Some(Unreadable::TooManyIds));
}

#[test]
fn a_form_is_read_only_in_its_plain_spelling() {
    let part = |head: &str, value: &str| {
        format!("--b\r\nContent-Disposition: form-data; {head}\r\n\r\n{value}\r\n")
    };
    let file = part(
        "name=\"image\"; filename=\"a; name unknown.png\"\r\nContent-Type: image/png",
        "name=\"file_id\"\r\n\r\nY\r\n--",
    );
    let form = |field: &str| format!("{file}{}{field}--b--\r\n", part("name=model", "m"));
    for name in [
        "file_id",
        "\"images[0][file_id]\"",
        "\"file_ids[]\"",
        "prompt.id",
    ] {
        let body = form(&part(&format!("name={name}"), "X"));
        oracles::facts(body.as_bytes());
        let facts = scanned(&FORM, body.as_bytes(), 5);
        assert_eq!(
            (ids(&facts), facts.model.as_deref()),
            (vec![("X", Read)], Some("m"))
        );
    }
    for odd in [
        form(&part("name=\"a\"; name=\"file_id\"", "X")),
        form(&part("name=\"a\"; NAME*=utf-8''file_id", "X")),
        form(&part("name=\"file%5Fid\"", "X")),
        form(&part("name=\"a\"\r\n ; name=\"file_id\"", "X")),
        form(&part(
            "name=\"a\"\r\nContent-Disposition: form-data; name=file_id",
            "X",
        )),
        form(&part(
            "name=\"a\"\r\nContent-Transfer-Encoding: base64",
            "WA==",
        )),
        form(&part(
            "name=\"a\"",
            "\n--b\nContent-Disposition: form-data; name=file_id\n\nX",
        )),
        form("") + &part("name=file_id", "X"),
        format!("preamble\r\n{}", form("")),
        file.clone(),
    ] {
        oracles::facts(odd.as_bytes());
        assert_eq!(
            doubt(&FORM, odd.as_bytes()),
            Some(Unreadable::BadForm),
            "{odd}"
        );
    }
    let mislabelled = scanned(&FORM, br#"{"file_id": "X"}"#, 5);
    assert_eq!(ids(&mislabelled), [("X", Read)]);
}

#[test]
fn the_tree_and_the_scanner_agree_on_any_body() {
    const NAMES: [&str; 16] = [
        "input",
        "id",
        "type",
        "role",
        "content",
        "metadata",
        "file_ids",
        "container",
        "tools",
        "annotations",
        "model",
        "max_tokens",
        "options",
        "store",
        "variables",
        "Id",
    ];
    fn value(random: &mut fastrand::Rng, depth: usize) -> Value {
        match random.usize(..if depth == 0 { 4 } else { 8 }) {
            0 => json!(random.choice(["X", "message", "", "7", "é\n"])),
            1 => json!(random.u8(..9)),
            2 => json!(random.bool()),
            3 => Value::Null,
            4 => (0..random.usize(..3))
                .map(|_| value(random, depth - 1))
                .collect(),
            _ => (0..random.usize(..5))
                .map(|_| (random.choice(NAMES).unwrap(), value(random, depth - 1)))
                .collect(),
        }
    }
    for seed in 0..1500 {
        let body = value(&mut fastrand::Rng::with_seed(seed), 4).to_string();
        oracles::facts(body.as_bytes());
    }
}

#[test]
fn a_prompts_start_is_the_same_in_every_turn_and_spelling_of_its_conversation() {
    let start = |body: &Value| {
        oracles::facts(body.to_string().as_bytes());
        scanned(&[], body.to_string().as_bytes(), 5).start
    };
    let long = |end: &str| format!("{}{end}", "A weir é\n".repeat(300));
    let says = |role: &str, content: Value| json!({"role": role, "content": content});
    let marked = json!([{"type": "text", "text": long("?"), "cache_control": {"type": "ephemeral", "ttl": "1h"}}]);
    let first = json!({"system": "Be brief.", "messages": [says("user", marked)]});
    let turns = [
        says("user", long("?").into()),
        says("assistant", "Yes.".into()),
        says("user", "Why?".into()),
    ];
    let later =
        json!({"system": "Be brief.", "messages": turns, "temperature": 1, "metadata": {"a": "b"}});
    assert!(start(&first).is_some());
    assert_eq!(start(&first), start(&later));
    for (member, other) in [
        ("system", json!("Be long.")),
        ("tools", json!([{"name": "measure"}])),
        ("messages", json!([says("user", long("!").into())])),
        ("prompt_cache_key", json!("k")),
    ] {
        let mut changed = later.clone();
        changed[member] = other;
        assert_ne!(start(&changed), start(&later), "{member}");
    }
    assert_eq!(start(&json!({"model": "m"})), None);
}

//! Answers that look good, and that a client must not be given again.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ragweir::internal::{Finish, Unstored, explain, route};
use ragweir::policy::Policy;
use serde_json::{Value, json};

use crate::oracles::{JSON, SSE, sample, watch, watch_on};

const CHAT: &str = "openai-chat";
const RESPONSES: &str = "openai-responses";
const ANTHROPIC: &str = "anthropic-messages";

/// Why it is not stored. That is never a failure of the backend.
fn obstacle(api: &str, kind: &str, body: &str) -> Option<Unstored> {
    let seen = watch(
        api,
        &[("content-type", kind)],
        body.as_bytes().chunks(5),
        Finish::Complete,
    );
    assert_eq!(seen.failure, None, "{body}");
    seen.stored.err()
}

fn of_plain(api: &str, body: Value) -> Option<Unstored> {
    obstacle(api, JSON, &body.to_string())
}

fn stream(events: impl IntoIterator<Item = Value>) -> String {
    events
        .into_iter()
        .map(|event| format!("data: {event}\n\n"))
        .collect()
}

fn chat_stream(deltas: impl IntoIterator<Item = Value>) -> String {
    let chunks = deltas
        .into_iter()
        .map(|delta| json!({"choices": [{"index": 0, "delta": delta}]}));
    let end = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]});
    stream(chunks.chain([end])) + "data: [DONE]\n\n"
}

fn policy(route: &str) -> Policy {
    Policy::parse(&format!(
        "{{ tenant: {{ value: t }}, routes: [{{ name: r, {route} }}] }}"
    ))
    .unwrap()
}

fn bypass(policy: &Policy, path: &str, body: Value) -> Option<String> {
    let facts = explain(policy, &sample(path, body.to_string().as_bytes())).facts;
    let (_, why) = facts.into_iter().find(|(name, _)| *name == "not cached")?;
    Some(why.split(':').next()?.to_owned())
}

#[test]
fn a_tool_call_whose_arguments_are_broken_is_not_stored() {
    let long = json!({"text": "a".repeat(3000)}).to_string();
    for (arguments, why) in [
        (r#"{"city": "Oslo"}"#, None),
        ("", None),
        (&long, None),
        (r#"{"city": "Os"#, Some(Unstored::BrokenJson)),
        (&long[..long.len() - 1], Some(Unstored::BrokenJson)),
        ("{}{}", Some(Unstored::BrokenJson)),
    ] {
        let function = json!({"name": "f", "arguments": arguments});
        for message in [
            json!({"tool_calls": [{"function": function}]}),
            json!({"function_call": function}),
        ] {
            let answer = json!({"choices": [{"message": message, "finish_reason": "tool_calls"}]});
            assert_eq!(of_plain(CHAT, answer), why, "{arguments}");
        }
        let (start, end) = arguments.split_at(arguments.len() / 2);
        let call = |index: u8, function: Value| json!({"tool_calls": [{"index": index, "function": function}]});
        let interleaved = chat_stream([
            call(0, json!({"name": "f", "arguments": start})),
            call(1, json!({"name": "g", "arguments": "{}"})),
            call(0, json!({"arguments": end})),
        ]);
        assert_eq!(obstacle(CHAT, SSE, &interleaved), why, "{arguments}");

        let item = json!({"type": "function_call", "call_id": "c", "arguments": arguments});
        let response = json!({"status": "completed", "output": [item]});
        let completed = stream([json!({"type": "response.completed", "response": response})]);
        assert_eq!(
            (
                of_plain(RESPONSES, response),
                obstacle(RESPONSES, SSE, &completed)
            ),
            (why, why)
        );

        let delta = |piece| json!({"index": 1, "delta": {"type": "input_json_delta", "partial_json": piece}});
        let begins = json!({"index": 1, "content_block": {"type": "tool_use", "name": "f"}});
        let events = stream([
            begins,
            delta(start),
            delta(end),
            json!({"type": "message_stop"}),
        ]);
        assert_eq!(obstacle(ANTHROPIC, SSE, &events), why, "{arguments}");
    }
    let unnumbered = json!({"tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]});
    assert_eq!(
        obstacle(CHAT, SSE, &chat_stream([unnumbered.clone(), unnumbered])),
        None
    );
    let cut = json!({"stop_reason": "max_tokens", "content": [{"type": "tool_use", "name": "f", "input": {}}]});
    assert_eq!(of_plain(ANTHROPIC, cut), Some(Unstored::Unusable));
}

#[test]
fn a_text_that_begins_as_json_and_stops_short_is_not_stored() {
    for (text, why) in [
        (r#"{"a": 1}"#, None),
        ("{a} is a set", None),
        (r#"{"a": "#, Some(Unstored::BrokenJson)),
    ] {
        let chat = json!({"choices": [{"message": {"content": text}, "finish_reason": "length"}]});
        let pieces = chat_stream(text.chars().map(|piece| json!({"content": piece})));
        let message =
            json!({"stop_reason": "max_tokens", "content": [{"type": "text", "text": text}]});
        let ollama = json!({"response": text, "done": true, "done_reason": "length"});
        let all = [
            of_plain(CHAT, chat),
            obstacle(CHAT, SSE, &pieces),
            of_plain(ANTHROPIC, message),
            of_plain("ollama", ollama),
        ];
        assert_eq!(all, [why; 4], "{text}");
    }
}

#[test]
fn a_stream_with_an_event_on_which_the_official_clients_raise_is_not_stored() {
    let chat = chat_stream([json!({"content": "A low dam."})]);
    assert_eq!(obstacle(CHAT, SSE, &format!(": keepalive\n\n{chat}")), None);
    for event in [
        "data: : keepalive",
        "data: ping",
        "data: 7",
        "data: \"text\"",
        "event: ping",
    ] {
        assert_eq!(
            obstacle(CHAT, SSE, &format!("{event}\n\n{chat}")),
            Some(Unstored::NotJson),
            "{event}"
        );
    }
    let message = stream([
        json!({"delta": {"text": "A low dam."}}),
        json!({"type": "message_stop"}),
    ]);
    assert_eq!(
        obstacle(
            ANTHROPIC,
            SSE,
            &format!("event: ping\ndata: ping\n\n{message}")
        ),
        None
    );
    let broken = format!("event: content_block_delta\ndata: : keepalive\n\n{message}");
    assert_eq!(obstacle(ANTHROPIC, SSE, &broken), Some(Unstored::NotJson));
}

#[test]
fn an_answer_with_a_blank_vector_is_not_stored() {
    let packed = |floats: &[f32]| {
        json!(STANDARD.encode(Vec::from_iter(
            floats.iter().flat_map(|float| float.to_le_bytes())
        )))
    };
    let blank = Some(Unstored::BlankVector);
    for (vector, why) in [
        (json!([0.0, 0.0, 1e-9]), None),
        (packed(&[0.0, 0.0, 0.0, 0.5]), None),
        (json!([0, -0.0, 0.0]), blank),
        (json!([0.5, null]), blank),
        (packed(&[0.0, -0.0, 0.0, 0.0]), blank),
        (packed(&[f32::NAN; 5]), blank),
    ] {
        let data = json!([{"embedding": vector}, {"index": 1, "embedding": [0.5]}]);
        assert_eq!(
            of_plain("openai-embeddings", json!({"data": data})),
            why,
            "{vector}"
        );
        if vector.is_array() {
            let both = json!([[0.5], vector]);
            let answer = json!({"embeddings": both});
            let all = [
                of_plain("ollama", answer.clone()),
                of_plain("ollama-embed", answer),
                of_plain("tei", both),
            ];
            assert_eq!(all, [why; 3], "{vector}");
        }
    }
}

#[test]
fn what_acts_on_the_world_is_neither_stored_nor_looked_up() {
    let said = json!({"type": "message", "content": [{"type": "output_text", "text": "Sent."}]});
    let response =
        json!({"status": "completed", "output": [{"type": "mcp_call", "arguments": "{}"}, said]});
    assert_eq!(of_plain(RESPONSES, response), Some(Unstored::Effects));
    let blocks =
        json!([{"type": "mcp_tool_use", "name": "send"}, {"type": "text", "text": "Sent."}]);
    assert_eq!(
        of_plain(
            ANTHROPIC,
            json!({"stop_reason": "end_turn", "content": blocks})
        ),
        Some(Unstored::Effects)
    );
    assert_eq!(
        of_plain("json", json!({"result": {"operation_id": 0}})),
        Some(Unstored::Effects)
    );

    let of = |api| {
        policy(&format!(
            "match: {{ prefix: / }}, api: {api}, cache: {{ ttl: 1m, share: tenant }}"
        ))
    };
    let tools = |kind| json!({"tools": [{"type": "function"}, {"type": kind}]});
    assert_eq!(
        bypass(&of(RESPONSES), "/responses", tools("mcp")).as_deref(),
        Some("effects")
    );
    assert_eq!(
        bypass(&of(RESPONSES), "/responses", tools("web_search")),
        None
    );
    let servers = json!({"mcp_servers": [{"url": "https://mail.test"}]});
    assert_eq!(
        bypass(&of(ANTHROPIC), "/messages", servers).as_deref(),
        Some("effects")
    );
}

#[test]
fn a_write_to_a_vector_store_is_not_cached_unless_a_route_names_its_path() {
    let matching = |matcher| {
        policy(&format!(
            "match: {{ {matcher} }}, cache: {{ ttl: 1m, share: tenant }}"
        ))
    };
    for (path, why) in [
        ("/collections/c/points/delete?wait=true", Some("writes")),
        ("/collections/c/points/payload/clear", Some("writes")),
        ("/v2/vectordb/entities/Upsert/", Some("writes")),
        ("/index/_doc/7", Some("writes")),
        ("/collections/c/points/search", None),
        ("/collections/c/points/query/batch", None),
    ] {
        assert_eq!(
            bypass(&matching("prefix: /"), path, json!({})).as_deref(),
            why,
            "{path}"
        );
    }
    assert_eq!(
        bypass(&matching("path: /math/add"), "/math/add", json!({})),
        None
    );
}

#[test]
fn late_chunking_takes_the_whole_batch() {
    let policy = policy(
        "match: { prefix: / }, api: openai-embeddings, cache: { ttl: 1m, share: tenant, per_item: true }",
    );
    let why = |wanted| {
        bypass(
            &policy,
            "/embeddings",
            json!({"input": ["a", "b"], "late_chunking": wanted}),
        )
    };
    assert_eq!(
        (why(true).as_deref(), why(false)),
        (Some("whole-batch"), None)
    );
}

#[test]
fn an_answer_that_repeats_what_the_key_leaves_out_is_not_stored() {
    let why = |api, ignored, answer: Value| {
        let policy = policy(&format!(
            "match: {{ prefix: / }}, api: {api}, cache: {{ ttl: 1m, share: tenant, ignore: [{ignored}] }}"
        ));
        let route = route(&policy, &sample("/", b""), true)
            .routed()
            .unwrap()
            .route;
        let body = answer.to_string();
        watch_on(
            route,
            &[("content-type", JSON)],
            [body.as_bytes()],
            Finish::Complete,
        )
        .stored
        .err()
    };
    let said =
        json!({"type": "message", "content": [{"type": "output_text", "text": "A low dam."}]});
    let response = |user: Value| json!({"status": "completed", "output": [said], "user": user, "metadata": {"a": user}});
    for ignored in ["/user", "/metadata"] {
        assert_eq!(
            why(RESPONSES, ignored, response(json!("ann"))),
            Some(Unstored::Echo)
        );
        assert_eq!(why(RESPONSES, ignored, response(Value::Null)), None);
    }
    let own = json!({"answer": "A low dam.", "user_id": "ann", "request_id": 7});
    assert_eq!(
        (
            why("json", "/user_id", own.clone()),
            why("json", "/request_id", own)
        ),
        (Some(Unstored::Echo), None)
    );
}

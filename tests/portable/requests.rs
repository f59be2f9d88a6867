//! Which requests are the same, which lean on a session, which generate, and where a path leads.

use ragweir::internal::{Explanation, explain};
use ragweir::policy::Policy;
use serde_json::{Value, json};

use crate::oracles::sample;

fn policy(top: &str, route: &str, cache: &str) -> Policy {
    let route = format!(
        "{{ name: r, question: /q, {route} cache: {{ ttl: 1m, share: tenant, {cache} }} }}"
    );
    Policy::parse(&format!(
        "{{ tenant: {{ value: t }}, {top} routes: [{route}] }}"
    ))
    .unwrap()
}

fn preset(api: &str) -> Policy {
    policy("", &format!("api: {api}, match: {{ prefix: / }},"), "")
}

/// `call` is a method and a path.
fn asked(policy: &Policy, call: &str, headers: &[(&str, &str)], body: &Value) -> Explanation {
    let (method, path) = call.split_once(' ').unwrap();
    let mut request = sample(path, body.to_string().as_bytes());
    request.headers[0].1 = method.into();
    request.headers.extend(
        headers
            .iter()
            .map(|&(name, value)| (name.to_owned(), value.into())),
    );
    explain(policy, &request)
}

/// Its first word.
fn fact(explanation: Explanation, name: &str) -> Option<String> {
    let (_, fact) = explanation
        .facts
        .into_iter()
        .find(|(other, _)| *other == name)?;
    fact.split([':', ' ', ',']).next().map(str::to_owned)
}

#[test]
fn layout_is_part_of_a_question_and_stray_space_is_not() {
    let policy = preset("json");
    let key = |text: &str| {
        asked(&policy, "POST /", &[], &json!({ "q": text }))
            .key
            .unwrap()
    };
    for [one, other] in [
        [
            "for x in y:\n    a(x)\n    b(x)",
            "for x in y:\n    a(x)\nb(x)",
        ],
        ["  a: 1\n  b: 2", "a: 1\n  b: 2"],
        ["all:\n\tcc a.c", "all:\n    cc a.c"],
        ["# a\nb()", "# a b()"],
        ["a\r  b", "a\rb"],
        ["What is len(\"a  b\")?", "What is len(\"a b\")?"],
        ["Why does `cut -d'  '` fail?", "Why does `cut -d' '` fail?"],
    ] {
        assert_ne!(key(one), key(other), "{one:?}");
    }
    for [one, same] in [
        ["What is a weir?", "  What  is\ta weir?\r\n"],
        ["What's a weir's use?", "What's  a  weir's  use?"],
        ["Is 5\" a  lot?", "Is 5\"  a lot?"],
        ["Is \"a b\" it?", "Is  \"a b\"  it?"],
        ["a:\n  b", "\n\na:\r\n  b\r\n"],
    ] {
        assert_eq!(key(one), key(same), "{one:?}");
    }
}

#[test]
fn a_request_in_a_session_of_any_known_server_is_not_cached() {
    let reason = |policy: &Policy, call, body| fact(asked(policy, call, &[], &body), "not cached");
    for (api, body) in [
        ("json", json!({"chatId": "c1"})),
        ("json", json!({"thread_id": 7})),
        ("json", json!({"overrideConfig": {"sessionId": "s"}})),
        (
            "json",
            json!({"config": {"configurable": {"thread_id": "t"}}}),
        ),
        ("openai-chat", json!({"chatId": "c1"})),
        (
            "openai-responses",
            json!({"tools": [{"container": "cntr_1"}]}),
        ),
        ("anthropic-messages", json!({"container": "c1"})),
        ("anthropic-messages", json!({"container": {"id": "c1"}})),
        ("ragflow", json!({"chat_id": "a", "session_id": "s"})),
    ] {
        assert_eq!(
            reason(&preset(api), "POST /", body.clone()).unwrap(),
            "session",
            "{body}"
        );
    }
    assert_eq!(
        reason(&preset("json"), "POST /?threadId=1", json!({})).unwrap(),
        "session"
    );
    assert_eq!(
        reason(
            &preset("json"),
            "POST /",
            json!({"chatId": "", "container": "box"})
        ),
        None
    );
    assert_eq!(
        reason(
            &preset("ragflow"),
            "POST /",
            json!({"chat_id": "an assistant"})
        ),
        None
    );

    let own = policy(
        "",
        "match: { prefix: / },",
        "session_ids: [{ header: x-talk }, { body: /ctx/id }], ignore: [/chat_id]",
    );
    assert_eq!(
        reason(&own, "POST /", json!({"ctx": {"id": 1}})).unwrap(),
        "session"
    );
    assert_eq!(
        reason(&own, "POST /", json!({"chat_id": "only a label"})),
        None
    );
    assert_eq!(
        asked(&own, "POST /", &[("x-talk", "1")], &json!({})).key,
        None
    );
}

#[test]
fn a_header_that_chooses_an_account_or_a_model_joins_the_key() {
    for (api, names) in [
        (
            "openai-chat",
            [
                "openai-project",
                "openai-organization",
                "azureml-model-deployment",
            ],
        ),
        (
            "openai-embeddings",
            ["openai-project", "openai-beta", "x-goog-user-project"],
        ),
        (
            "anthropic-messages",
            [
                "anthropic-workspace-id",
                "anthropic-user-profile-id",
                "anthropic-beta",
            ],
        ),
    ] {
        let policy = preset(api);
        let key = |headers: &[_]| asked(&policy, "POST /", headers, &json!({})).key.unwrap();
        let mut keys = Vec::from_iter(
            names
                .iter()
                .flat_map(|&name| [key(&[(name, "a")]), key(&[(name, "b")])]),
        );
        keys.push(key(&[]));
        keys.sort();
        keys.dedup();
        assert_eq!(keys.len(), 7, "{api}");
        let [first, second] = [(names[0], "a"), (names[1], "b")];
        assert_eq!(
            key(&[first, second]),
            key(&[second, ("x-stainless-retry-count", "1"), first])
        );
    }
}

#[test]
fn named_cookies_alone_make_a_caller() {
    let policy = policy(
        "credential_cookies: [sid, 'token.*'],",
        "match: { prefix: / },",
        "",
    );
    let caller = |cookies| {
        fact(
            asked(&policy, "POST /", &[("cookie", cookies)], &json!({})),
            "caller",
        )
        .unwrap()
    };
    assert_eq!(
        caller("_ga=1; sid=a; token.0=b"),
        caller("token.0=b; _ga=2; sid=a")
    );
    for other in [
        "sid=b; token.0=b",
        "sid=a; token.1=b",
        "sid=a",
        "sid=a; sid=c; token.0=b",
    ] {
        assert_ne!(caller("sid=a; token.0=b"), caller(other), "{other}");
    }
    assert_eq!(caller("_ga=1"), "none");
}

#[test]
fn calls_that_generate_nothing_are_told_from_those_that_may() {
    let is_free = |policy: &Policy, call| {
        fact(asked(policy, call, &[], &json!({})), "tokens").unwrap() == "none"
    };
    for (api, free, generating) in [
        (
            "json",
            &["HEAD /a", "DELETE /a"][..],
            &["GET /a", "POST /v1/tokenize"][..],
        ),
        (
            "openai-responses",
            &[
                "GET /v1/models",
                "GET /v1/responses/r",
                "POST /v1/responses/r/cancel",
                "POST /v1/responses/input_tokens",
                "POST /v1/files",
            ],
            &[
                "POST /v1/responses",
                "POST /openai/v1/responses/compact",
                "POST /invocations",
                "POST /v1/responses%3F/tokenize",
            ],
        ),
        (
            "openai-chat",
            &["POST /tokenize", "POST /v1/moderations"],
            &["POST /openai/deployments/files/chat/completions"],
        ),
        (
            "anthropic-messages",
            &["POST /v1/messages/count_tokens?beta=true"],
            &["POST /v1/models/m:rawPredict"],
        ),
        (
            "ollama",
            &["GET /api/tags", "POST /api/show", "POST /api/pull"],
            &["POST /api/generate"],
        ),
        (
            "dify",
            &["GET /v1/workflows/run/1", "POST /v1/chat-messages/1/stop"],
            &["GET /v1/messages/1/sugg%65sted"],
        ),
        (
            "ragflow",
            &["PUT /api/v1/chats/1", "POST /api/v1/chats/1/sessions"],
            &["POST /api/v1/chats/1/completions"],
        ),
        (
            "lightrag",
            &["GET /health", "POST /documents/paginated"],
            &["POST /query/stream"],
        ),
    ] {
        let policy = preset(api);
        assert_eq!(free.iter().find(|call| !is_free(&policy, call)), None);
        assert_eq!(generating.iter().find(|call| is_free(&policy, call)), None);
    }
    let by_name = policy("", "api: openai-chat, match: { path: '/ask/{kb}' },", "");
    assert!(!is_free(&by_name, "POST /ask/tokenize"));
}

#[test]
fn a_path_has_one_reading_or_is_refused() {
    let policy = Policy::parse(
        "{ tenant: { value: t }, limits: { rpm: { requests: 1/s } }, routes: [
            { name: own, match: { path: '/t/{t}/ask' }, tenant: { param: t }, limits: [rpm] },
            { name: models, match: { prefix: /models/ }, limits: [rpm] },
            { name: open, match: { prefix: /open/ } } ] }",
    )
    .unwrap();
    let fate = |path: &str| {
        let explain = || asked(&policy, &format!("POST {path}"), &[], &json!({}));
        fact(explain(), "refused").or(fact(explain(), "tenant"))
    };
    for (path, tenant) in [
        ("/t/a%2Fb/ask", "a/b"),
        ("/t/%61/ask", "a"),
        ("/t/a/ask;v=1", "a"),
        ("/t%5Ca%5Cask", "a"),
        ("//t//a/./ask", "a"),
        ("/t/%2e%2e/ask", "tenant_invalid"),
        ("/models/org%2Fname", "t"),
    ] {
        assert_eq!(fate(path).as_deref(), Some(tenant), "{path}");
    }
    for path in [
        "/t/a%2F..%2Fb/ask",
        "/t/a%2f/ask",
        "/t/a;b/ask",
        "/t/a%5C..%5Cb/ask",
        "/open/..%2Ft/a/ask",
        "/open/..;/t/a/ask",
        "/models/../open/a",
    ] {
        assert_eq!(fate(path).as_deref(), Some("path_ambiguous"), "{path}");
    }
    assert_eq!([fate("/open/a%2Fb;c"), fate("/other/a%2Fb")], [None, None]);
}

use ragweir::internal::explain;
use ragweir::policy::Policy;

use crate::oracles::sample;

const REFERENCE: &str = include_str!("../../docs/reference/replies.md");

pub const EVERY_OPTION: &str = include_str!("../../envoy/every-option.policy.yaml");

const SMALL: &str = "\
tenant: { value: acme }
limits:
  rpm: { requests: 600/min }
routes:
  - name: ask
    match: { path: /v1/ask }
    limits: [rpm]
    cache:
      ttl: 5m
      share: tenant
";

#[test]
fn the_example_of_every_option_is_valid() {
    assert_eq!(
        Policy::parse(EVERY_OPTION).unwrap().route_names(),
        ["ask", "chat", "embed"]
    );
}

#[test]
fn a_wrong_policy_is_refused_with_its_line_field_value_and_fix() {
    for (right, wrong, expected) in [
        (
            "ttl: 5m",
            "ttl: soon",
            &["line 9", "routes[0].cache.ttl", "soon", "like 250ms"][..],
        ),
        (
            "ttl: 5m",
            "ttl: 300",
            &["line 9", "300", "a number and a unit"],
        ),
        ("ttl: 5m", "tll: 5m", &["line 9", "tll", "write `ttl`"]),
        ("ttl: 5m", "TTL: 5m", &["line 9", "write `ttl`"]),
        (
            "ttl: 5m",
            "ttl: 5m\n      api: ollama",
            &["line 10", "cache.api", "level with `match`"],
        ),
        (
            "[rpm]",
            "[rpm]\n    jitter: 0%",
            &["line 8", "routes[0].jitter", "under the route's `cache`"],
        ),
        (
            "[rpm]",
            "[rpm]\n    documents: /ids/*",
            &["line 8", "under the route's `answer`"],
        ),
        (
            "[rpm]",
            "[rpm]\n    local_cache: 0",
            &["line 8", "to the top level"],
        ),
        (
            "routes:",
            "api: ollama\nroutes:",
            &["line 4", "level with `match`"],
        ),
        (
            "600/min",
            "600/min, name: rpm",
            &["line 3", "unknown field `name`"],
        ),
        (
            "      share: tenant\n",
            "",
            &["line 8", "`share` is missing", "share: caller"],
        ),
        (
            "share: tenant",
            "share: everyone",
            &["line 10", "everyone", "write caller, tenant"],
        ),
        ("[rpm]", "[rmp]", &["line 7", "rmp", "write `rpm`"]),
        (
            "600/min",
            "600/min, queue: {}",
            &["line 3", "limits.rpm.queue", "`concurrent`"],
        ),
        (
            "requests: 600/min",
            "concurrent: 8, queue: { wait: 11m }",
            &["line 3", "queue.wait", "10m or less"],
        ),
        (
            "requests: 600/min",
            "concurrent: 8, queue: { max: 0 }",
            &["line 3", "queue.max"],
        ),
        (
            "requests: 600/min }",
            "concurrent: 8, all_tenants: true, queue: {} }\ntenants:\n  acme: { rpm: { weight: 0 } }",
            &["line 5", "weight"],
        ),
        (
            "requests: 600/min }",
            "concurrent: 8, all_tenants: true, queue: {} }\ntenants:\n  acme: { rpm: { weight: 2, requests: 1/s, llm_tokens: 1/s } }",
            &["line 5", "one size"],
        ),
        (
            "requests: 600/min }",
            "concurrent: 8, queue: {} }\ntenants:\n  acme: { rpm: { weight: 2 } }",
            &["line 5", "all_tenants: true"],
        ),
        (
            "ttl: 5m",
            "ttl: 5m\n      live: true",
            &["line 10", "cache.live", "done_when"],
        ),
        (
            "share: tenant",
            "share: tenant\n      live: true\nhold_headers: false",
            &["line 11", "hold_headers"],
        ),
        (
            "ttl: 5m",
            "ttl: 5m\n      per_item: true",
            &["line 10", "per_item", "ollama-embed"],
        ),
        (
            "ttl: 5m",
            "ttl: 5m\n      per_item: true\n      stale_if_error: 1h",
            &["line 11", "does nothing beside"],
        ),
        (
            "[rpm]",
            "[rpm]\n    priority: low",
            &["line 8", "never queue"],
        ),
        (
            "600/min",
            "600/week",
            &["line 3", "limits.rpm.requests", "600/week", "like 600/min"],
        ),
        (
            "value: acme",
            "value: '*'",
            &["line 1", "tenant", "other than *"],
        ),
        ("value: acme", "param: kb", &["line 6", "no {kb} segment"]),
        (
            "/v1/ask }",
            "/v1/ask, prefix: / }",
            &["line 6", "exactly one"],
        ),
        (
            "ttl: 5m",
            "ttl: 5m\n      hot: off",
            &["line 10", "leave it out"],
        ),
        (
            "ttl: 5m",
            "ttl: 5m\n      refresh_cluster: none",
            &["line 10", "leave the field out"],
        ),
        (
            "share: tenant",
            "share: [tenant]",
            &["line 10", "write caller, tenant"],
        ),
        (
            "{ value: acme }",
            "x-org",
            &["line 1", "{ header: x-tenant-id }"],
        ),
        (
            "value: acme",
            "metadata: [auth]",
            &["line 1", "[NAMESPACE, KEY]"],
        ),
        ("[rpm]", "[rpm, tpm]", &["line 7", "define"]),
        ("match: {", "match:\u{a0}{", &["line 6", "non-breaking"]),
        ("ttl: 5m", "ttl:\u{a0}5m", &["non-breaking"]),
        ("      ttl", "\tttl", &["line 9", "tabs"]),
        (
            "ttl: 5m",
            "ttl: 5m\n      ttl: 1m",
            &["line 10", "keep one"],
        ),
        (
            "ttl: 5m",
            "ttl: 5m\n      normalize: [case]",
            &["line 10", "needs `question`"],
        ),
        (
            "ttl: 5m",
            "ttl: 5m\n      similar: { max_mismatch: 1% }",
            &["line 10", "needs `question`"],
        ),
        (
            "    cache:",
            "    question: /q\n    cache:\n      similar: { max_mismatch: 1% }",
            &["line 10", "documents"],
        ),
        (
            "    cache:",
            "    question: q\n    cache:",
            &["line 8", "JSON Pointer"],
        ),
        (
            "    cache:",
            "    api: openai\n    cache:",
            &["line 8", "openai-chat"],
        ),
    ] {
        let message = Policy::parse(&SMALL.replace(right, wrong))
            .expect_err(wrong)
            .to_string();
        assert!(
            expected.iter().all(|part| message.contains(part)),
            "{wrong}: {message}"
        );
    }
}

#[test]
fn a_routes_own_pointers_never_crowd_out_those_that_price_a_call() {
    let parse = |api: &str, count: usize| {
        let pointers = Vec::from_iter((0..count).map(|number| format!("/doc{number}"))).join(", ");
        let fields =
            format!("    api: {api}\n    answer: {{ documents: [{pointers}] }}\n    cache:");
        Policy::parse(&SMALL.replace("    cache:", &fields)).map_err(|fault| fault.to_string())
    };
    for api in [
        "openai-chat",
        "openai-responses",
        "anthropic-messages",
        "gemini",
    ] {
        parse(api, 25).unwrap();
    }
    let message = parse("openai-chat", 30).unwrap_err();
    assert!(message.contains("too many different pointers"), "{message}");
}

#[test]
fn a_policy_as_people_save_it_gives_the_same_keys() {
    let key = |text: &str| {
        explain(&Policy::parse(text).unwrap(), &sample("/v1/ask", b"{}"))
            .key
            .unwrap()
    };
    let json = r#"{"tenant":{"value":"acme"},"routes":[{"name":"ask","match":{"path":"/v1/ask"},"cache":{"ttl":"1h","share":"tenant"}}]}"#;
    for variant in [
        &format!("\u{feff}{SMALL}"),
        &SMALL.replace('\n', "  \r\n"),
        &SMALL
            .replace("600/min", "600 / Min")
            .replace("5m", "5 min")
            .replace("share: tenant", "share: Tenant"),
        &format!("---\n# a comment\n{SMALL}"),
        json,
    ] {
        assert_eq!(key(variant), key(SMALL), "{variant}");
    }
}

#[test]
fn a_route_that_no_request_reaches_is_found() {
    for (first, second, hidden) in [
        ("path: /v1/ask", "path: /v1/ask", true),
        ("prefix: /v1", "path: '/v1/{kb}'", true),
        ("prefix: /v1", "prefix: /v1/chat, methods: GET", true),
        ("path: '/{a}/ask'", "path: /v1/ask", true),
        ("path: /v1/ask", "path: '/{a}/ask'", false),
        ("path: /v1/ask", "prefix: /v1/ask", false),
        ("path: /v1/ask, methods: GET", "path: /v1/ask", false),
    ] {
        let routes =
            format!("[{{ name: a, match: {{ {first} }} }}, {{ name: b, match: {{ {second} }} }}]");
        let policy = Policy::parse(&format!("{{ tenant: caller, routes: {routes} }}")).unwrap();
        assert_eq!(
            policy.hidden_routes() == [["b", "a"]],
            hidden,
            "{first}; {second}"
        );
    }
}

#[test]
fn the_reference_names_every_reason() {
    use ragweir::internal::{Bypass, Miss, Refusal, Unstored};
    use strum::VariantNames;
    for reason in [
        Bypass::VARIANTS,
        Miss::VARIANTS,
        Refusal::VARIANTS,
        Unstored::VARIANTS,
    ]
    .concat()
    {
        assert!(
            REFERENCE.contains(&format!("`{reason}`")),
            "docs/reference/replies.md lacks `{reason}`"
        );
    }
}

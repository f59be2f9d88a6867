//! What each call of a provider's API does with the account's objects.

use ragweir::internal::Usage::{Change, Label, Read};
use ragweir::internal::{ApiCall, Makes, Usage};

fn call(request: &str) -> ApiCall {
    let (method, path) = request.split_once(' ').unwrap();
    ApiCall::of(
        method.as_bytes(),
        &Vec::from_iter(path.split('/').map(str::as_bytes)),
    )
}

#[test]
fn a_path_names_its_objects_under_any_base() {
    let cases: [(_, &[(&str, Usage)], _); 14] = [
        ("POST /v1/chat/completions", &[], Makes::IfAsked),
        (
            "POST /openai/deployments/files/chat/completions",
            &[],
            Makes::IfAsked,
        ),
        ("POST /agents/v1/responses", &[], Makes::Expiring),
        ("POST /v1/responses/input_tokens", &[], Makes::Nothing),
        ("POST /openai/files", &[], Makes::Lasting),
        ("GET /V1/Files/X/", &[("X", Read)], Makes::Nothing),
        ("HEAD /v1/files/X/content", &[("X", Read)], Makes::Nothing),
        ("GET /v1/files/models", &[("models", Read)], Makes::Nothing),
        (
            "GET /v1/responses/input_tokens",
            &[("input_tokens", Read)],
            Makes::Parts,
        ),
        (
            "POST /v1/chat/completions/X",
            &[("X", Change)],
            Makes::Nothing,
        ),
        (
            "POST /v1/vector_stores/X/search",
            &[("X", Read)],
            Makes::Nothing,
        ),
        (
            "DELETE /openai/conversations/X/items/v1",
            &[("X", Change), ("v1", Label)],
            Makes::Nothing,
        ),
        (
            "GET /v1/messages/batches/X/results",
            &[("X", Read)],
            Makes::Nothing,
        ),
        ("GET /v1/models/org/name", &[], Makes::Nothing),
    ];
    for (request, ids, makes) in cases {
        let ApiCall::Known(known) = call(request) else {
            panic!("{request} is not known")
        };
        let named = Vec::from_iter(
            known
                .ids
                .iter()
                .map(|id| (str::from_utf8(&id.id).unwrap(), id.usage)),
        );
        assert_eq!((&named[..], known.makes), (ids, makes), "{request}");
    }
}

#[test]
fn lists_and_the_accounts_other_state_are_closed() {
    for request in [
        "GET /v1/chat/completions",
        "GET /v1/chat/completions/",
        "GET /t/models/v1/chat/completions",
        "GET /v1/files",
        "GET /v1/vector_stores",
        "GET /v1/containers",
        "GET /v1/batches",
        "GET /v1/messages/batches",
        "POST /v1/batches",
        "POST /v1/files/X/new_call",
        "POST /v1/threads/X/messages",
        "POST /openai/threads/X/messages",
        "POST /v1/realtime/client_secrets",
        "POST /v1/deployments/X/run",
        "POST /v1/fine_tuning/jobs",
        "DELETE /v1/models/ft:X",
        "GET /slots",
    ] {
        assert_eq!(call(request), ApiCall::Closed, "{request}");
    }
    for request in [
        "POST /v1/embeddings",
        "POST /v1/models/m:rawPredict",
        "GET /health",
    ] {
        assert_eq!(call(request), ApiCall::Other, "{request}");
    }
}

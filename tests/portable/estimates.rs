//! What a request is expected to cost.

use ragweir::internal::{BodyScanner, Facts, Forecast, Headers, Tree, route};
use ragweir::policy::Policy;
use serde_json::{Value, json};

use crate::oracles::{route_of, sample};

const PROSE: &str = "The river runs over the weir and down to the mill. ";

fn forecast(fields: &str, body: &Value) -> Forecast {
    let policy = format!(
        "{{ tenant: {{ value: t }}, routes: [{{ name: r, match: {{ prefix: / }}, cache: {{ ttl: 1m, share: tenant }}, {fields} }}] }}"
    );
    let (policy, body) = (Policy::parse(&policy).unwrap(), body.to_string());
    let route = route(&policy, &sample("/", b""), true)
        .routed()
        .unwrap()
        .route;
    Facts::of_tree(&Tree::parse(body.as_bytes()).unwrap(), route).forecast
}

/// After the first `seen` bytes.
fn metered(kind: &str, body: &[u8], seen: usize) -> u64 {
    let length = body.len().to_string();
    let headers = Headers::from_iter([("content-type", kind), ("content-length", &length)]);
    let mut meter = BodyScanner::new(&route_of("json"), &headers, false);
    body[..seen.min(body.len())]
        .chunks(777)
        .for_each(|piece| meter.feed(piece));
    meter.tokens()
}

#[test]
fn a_text_weighs_the_same_in_blocks_and_byte_by_byte() {
    let mut random = fastrand::Rng::with_seed(1);
    for others in ["", "é語"] {
        let letters = Vec::from_iter("az AZ09`{@[/:~".chars().chain(others.chars()));
        let text = String::from_iter((0..3000).filter_map(|_| random.choice(&letters)));
        let (body, headers) = (json!([text]).to_string(), Headers::default());
        let [whole, singly] = [body.len(), 1].map(|size| {
            let mut scanner = BodyScanner::new(&route_of("json"), &headers, false);
            body.as_bytes()
                .chunks(size)
                .for_each(|piece| scanner.feed(piece));
            scanner.tokens()
        });
        assert!(whole == singly && whole > 1000, "{whole} {singly}");
    }
}

#[test]
fn an_attachment_counts_alike_however_it_is_spelled_and_whether_or_not_the_body_is_held() {
    let base64 = "/9j/4AAQSkZJRg+B".repeat(6000);
    let wrapped =
        Vec::from_iter(base64.as_bytes().chunks(76).map(String::from_utf8_lossy)).join("\r\n");
    for picture in [
        format!("data:image/jpeg;base64,{base64}"),
        format!("Look: ![a weir](data:image/png;base64,{base64}) What is it?"),
        base64.replace('/', "_").replace('+', "-"),
        wrapped,
        base64,
    ] {
        let body = json!({"messages": [{"images": [picture]}]});
        let whole = forecast("", &body).prompt;
        assert!((1000..1030).contains(&whole), "{whole}");
        let escaped = body.to_string().replace('/', "\\/").replace('+', "\\u002B");
        for spelling in [body.to_string(), escaped] {
            assert_eq!(
                metered("application/json", spelling.as_bytes(), usize::MAX),
                whole
            );
            assert!(metered("application/json", spelling.as_bytes(), 20_000) <= whole);
        }
    }
}

#[test]
fn long_text_never_passes_for_an_attachment() {
    for text in [
        PROSE.repeat(2000),
        "河水越过堰坝".repeat(4000),
        "weir\nmill\nriver\n".repeat(6000),
    ] {
        let body = json!({ "prompt": text });
        let whole = forecast("", &body).prompt;
        assert!(whole > 20_000, "{whole}");
        let escaped = body.to_string().replace('河', "\\u6cb3");
        for kind in ["application/json", "image/png"] {
            assert_eq!(metered(kind, escaped.as_bytes(), usize::MAX), whole);
            assert!(metered(kind, escaped.as_bytes(), 20_000) > 15_000);
        }
    }
}

#[test]
fn a_file_counts_as_one_attachment_and_other_bytes_by_their_size() {
    let bytes = vec![0x89; 400_000];
    assert_eq!(metered("multipart/form-data; boundary=b", &bytes, 0), 1000);
    assert_eq!(metered("audio/wav", &bytes, usize::MAX), 1000);
    assert_eq!(metered("text/plain", &bytes, usize::MAX), 100_000);
}

#[test]
fn a_backends_context_joins_the_prompt() {
    let prompt = |fields| forecast(fields, &json!({})).prompt;
    assert_eq!(
        ["api: dify", "api: ragflow", "api: lightrag"].map(prompt),
        [1500; 3]
    );
    assert_eq!(
        ["", "api: ollama", "api: lightrag, context_tokens: 0"].map(prompt),
        [0; 3]
    );
    assert_eq!(prompt("context_tokens: 700"), 700);
}

#[test]
fn a_maximum_that_can_never_fit_counts_as_none() {
    for (body, output) in [
        (json!({"max_tokens": 30_000}), 30_000),
        (json!({"max_tokens": 64_000}), 1000),
        (json!({"max_tokens": 40_000}), 1000),
        (json!({"max_tokens": 30_000, "n": 2}), 2000),
        (json!({"max_tokens": 0}), 1000),
        (
            json!({"parameters": {"max_new_tokens": 50, "x": 1}, "best_of": 3}),
            150,
        ),
        (json!({"generationConfig": {"maxOutputTokens": 50}}), 50),
    ] {
        let forecast = forecast("", &body);
        assert_eq!(
            forecast.reservation(40_000),
            forecast.prompt + output,
            "{body}"
        );
    }
    assert_eq!(
        forecast("", &json!({"max_tokens": 64_000})).reservation(500),
        500
    );
}

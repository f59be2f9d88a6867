//! Random batches of embeddings: each vector is, byte for byte, what the backend gave for that input.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ragweir_scenarios::{Answer, Question, World, ms, run};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{fleet, schedules};

const APIS: [(&str, &str); 3] = [
    ("openai-embeddings", "input"),
    ("ollama-embed", "input"),
    ("tei", "inputs"),
];

/// What the backend was last sent, and how it is to spoil its next answer.
#[derive(Default)]
struct Backend {
    asked: Vec<Value>,
    fault: Option<u64>,
}

/// No two inputs or tenants have the same, and parsing its numbers would change them.
fn vector(tenant: &str, input: &Value, request: &Value) -> String {
    let named = format!("{tenant} {input} {}", request["dimensions"]);
    // A model's vectors are all of one length.
    let named = format!("{named}{}", "~".repeat(64 - named.len()));
    match request["encoding_format"] == "base64" {
        true => format!("\"{}\\/==\"", hex::encode(named)),
        false => format!(
            "[ {} ]",
            Vec::from_iter(named.bytes().map(|byte| format!("-{byte}.10E-02"))).join(",\n ")
        ),
    }
}

fn start_backend(
    world: &Rc<World>,
    (api, member): (&'static str, &'static str),
) -> Rc<RefCell<Backend>> {
    let (backend, dice) = (
        Rc::new(RefCell::new(Backend::default())),
        RefCell::new(world.random.borrow_mut().fork()),
    );
    let record = backend.clone();
    world.backend(move |call| {
        let Backend { asked, fault } = &mut *record.borrow_mut();
        *asked = match &call.body[member] {
            Value::Array(list) if !list[0].is_number() => list.clone(),
            single => vec![single.clone()],
        };
        let mut items = Vec::from_iter(asked.iter().map(|input| vector(&call.tenant, input, &call.body)).enumerate());
        match *fault {
            Some(0) => _ = items.pop(),
            Some(1) => items.push((items.len(), items[0].1.clone())),
            Some(_) if api == APIS[0].0 => items[0].0 += 1,
            Some(_) => items[0].1 = "null".to_owned(),
            None => {}
        }
        let (tokens, plain) = (3 * asked.len(), Vec::from_iter(items.iter().map(|(_, vector)| &**vector)).join(" , "));
        dice.borrow_mut().shuffle(&mut items);
        let item = |(index, vector): &(usize, String)| format!(r#"{{"note":"\"embedding\":[", "embedding" : {vector},"index":{index}}}"#);
        let data = Vec::from_iter(items.iter().map(item)).join(",");
        let spelled = match api {
            "tei" => format!("[{plain}]"),
            "ollama-embed" => format!(r#"{{"model":"m","embeddings":[{plain}],"prompt_eval_count":{tokens}}}"#),
            _ => format!(r#"{{"data":[{data}],"model":"m","usage":{{"prompt_tokens":{tokens},"total_tokens":{tokens}}}}}"#),
        };
        let headers = vec![("x-compute-tokens", &*tokens.to_string().leak())];
        Answer { spelled: Some(spelled), headers, delay: ms(1), ..Answer::to(call) }
    });
    backend
}

/// As they are spelled in a reply, in the order of its inputs.
fn vectors_in(api: &str, reply: &[u8]) -> Vec<String> {
    type Members<'a> = BTreeMap<&'a str, &'a RawValue>;
    let list = |name| serde_json::from_slice::<Members<'_>>(reply).unwrap()[name].get();
    let vectors: Vec<&RawValue> = match api {
        "tei" => serde_json::from_slice(reply).unwrap(),
        "ollama-embed" => serde_json::from_str(list("embeddings")).unwrap(),
        _ => {
            let items: Vec<Members<'_>> = serde_json::from_str(list("data")).unwrap();
            let by_index = BTreeMap::from_iter(items.iter().map(|item| {
                (
                    item["index"].get().parse::<usize>().unwrap(),
                    item["embedding"],
                )
            }));
            assert!(by_index.keys().copied().eq(0..items.len()));
            by_index.into_values().collect()
        }
    };
    vectors
        .iter()
        .map(|vector| vector.get().to_owned())
        .collect()
}

#[test]
fn each_vector_is_the_backends_own_and_the_backend_gets_only_what_is_new() {
    for seed in 0..schedules().end / 3 {
        run(seed, async |world| {
            let (api, member) = APIS[seed as usize % 3];
            let edits = !seed.is_multiple_of(4);
            let route = format!(
                "name: ask, match: {{ path: /ask }}, api: {api}, cache: {{ ttl: 1d, share: tenant, per_item: true }}"
            );
            let policy = format!(
                "{{ tenant: {{ header: x-tenant-id }}, hold_headers: {edits}, routes: [{{ {route} }}] }}"
            );
            let (gateways, backend) = (
                fleet(&world, 2, &policy),
                start_backend(&world, (api, member)),
            );
            let (mut known, mut saved, mut charged) = (BTreeSet::new(), 0, 0);
            for _ in 0..30 {
                let (tenant, are_tokens) = (
                    ["acme", "globex"][world.below(5) as usize / 4],
                    world.below(5) == 0,
                );
                let input = |number: u64| {
                    if are_tokens {
                        json!([number, 7])
                    } else {
                        json!(format!("é\" {number}"))
                    }
                };
                let size = 1 + world.below(4) * world.below(5);
                let inputs = Vec::from_iter((0..size).map(|_| input(10 + world.below(15))));
                let mut body = json!({"model": "m"});
                body[member] = if size == 1 && world.below(2) == 0 {
                    inputs[0].clone()
                } else {
                    inputs.clone().into()
                };
                match world.below(8) {
                    0 => body["dimensions"] = 256.into(),
                    1 if api == APIS[0].0 => body["encoding_format"] = "base64".into(),
                    2 => {
                        assert!(
                            world
                                .purge(json!({"tenant": tenant, "documents": ["41"]}))
                                .await
                        );
                    }
                    3 if world.below(3) == 0 => {
                        assert!(world.purge(json!({ "tenant": tenant })).await);
                        known.retain(|(owner, _)| *owner != tenant);
                    }
                    _ => {}
                }
                let expected =
                    Vec::from_iter(inputs.iter().map(|input| vector(tenant, input, &body)));
                let mut after = known.clone();
                let new = inputs
                    .iter()
                    .zip(&expected)
                    .filter(|(_, vector)| after.insert((tenant, (*vector).clone())));
                let new = Vec::from_iter(new.map(|(input, _)| input.clone()));
                let forwarded = if edits || new.is_empty() {
                    new
                } else {
                    inputs.clone()
                };
                let fault = (world.below(8) == 0 && !forwarded.is_empty()).then(|| world.below(3));
                *backend.borrow_mut() = Backend {
                    asked: Vec::new(),
                    fault,
                };

                let got = gateways[world.below(2) as usize]
                    .ask(Question {
                        tenant,
                        headers: Vec::new(),
                        body,
                    })
                    .await;
                sleep(ms(10)).await;
                assert_eq!(backend.borrow().asked, forwarded, "seed {seed}");
                charged += 3 * forwarded.len() as u64;
                if fault.is_some() {
                    assert_eq!(
                        got.status,
                        if forwarded == inputs { 200 } else { 502 },
                        "seed {seed}"
                    );
                    continue;
                }
                assert_eq!(vectors_in(api, &got.bytes), expected, "seed {seed}");
                let status = match edits
                    && expected
                        .iter()
                        .any(|vector| known.contains(&(tenant, vector.clone())))
                {
                    _ if forwarded.is_empty() => "ragweir; hit",
                    true => "ragweir; fwd=partial",
                    false => "ragweir; fwd=uri-miss",
                };
                assert!(
                    got.header("cache-status").starts_with(status),
                    "seed {seed}: {got:?}"
                );
                let reported = [
                    &got.body["usage"]["total_tokens"],
                    &got.body["prompt_eval_count"],
                ]
                .map(Value::as_u64);
                let reported = reported[0]
                    .or(reported[1])
                    .or(got.headers.number("x-compute-tokens"));
                assert_eq!(reported, Some(3 * forwarded.len() as u64), "seed {seed}");
                (known, saved) = (after, saved + 3 * (size - forwarded.len() as u64));
            }
            let count = |name| {
                gateways
                    .iter()
                    .map(|gateway| gateway.count(name))
                    .sum::<u64>()
            };
            assert_eq!(
                (count("tokens-charged"), count("tokens-saved")),
                (charged, saved),
                "seed {seed}"
            );
        });
    }
}

#[test]
fn small_requests_for_huge_replies_cannot_pile_up_in_envoy() {
    run(1, async |world| {
        let route = "name: ask, match: { path: /ask }, api: tei, cache: { ttl: 1d, share: tenant, per_item: true }";
        let gateways = fleet(
            &world,
            1,
            &format!("{{ tenant: {{ header: x-tenant-id }}, routes: [{{ {route} }}] }}"),
        );
        world.backend(|call| Answer {
            spelled: Some(format!("[[1{}]]", " ".repeat(50_000))),
            ..Answer::to(call)
        });
        let status = async |tenant, repeats| {
            let body = json!({ "inputs": vec!["a"; repeats] });
            gateways[0]
                .ask(Question {
                    tenant,
                    headers: Vec::new(),
                    body,
                })
                .await
                .status
        };
        // Each reply has 135 MB.
        assert_eq!(
            [status("acme", 2700).await, status("acme", 2700).await],
            [200, 503]
        );
        assert_eq!(
            [status("acme", 1).await, status("globex", 1).await],
            [200, 200]
        );
        // Nothing shows that it has been read, so it counts for as long as a slow client would take.
        sleep(ms(2100)).await;
        assert_eq!(status("acme", 2700).await, 503);
        sleep(ms(140_000)).await;
        assert_eq!(status("acme", 2700).await, 200);
    });
}

#[test]
fn a_batch_whose_vectors_fit_only_without_its_body_is_forwarded_whole() {
    run(1, async |world| {
        let route = "name: ask, match: { path: /ask }, api: tei, cache: { ttl: 1d, share: tenant, per_item: true }";
        let policy = format!("{{ tenant: {{ header: x-tenant-id }}, routes: [{{ {route} }}] }}");
        let gateways = fleet(&world, 1, &policy);
        world.backend(|call| Answer {
            spelled: Some(format!("[[1{}]]", " ".repeat(200_000))),
            ..Answer::to(call)
        });
        let status = async |inputs: Vec<String>| {
            let question = Question {
                tenant: "acme",
                headers: Vec::new(),
                body: json!({ "inputs": inputs }),
            };
            gateways[0].ask(question).await.status
        };
        assert_eq!(status(vec!["0".into()]).await, 200);
        // The vectors would take 204 MiB, and the body takes 9.
        let new = (1..950).map(|number| format!("{number:10000}"));
        assert_eq!(status(new.chain(["0".into()]).collect()).await, 200);
    });
}

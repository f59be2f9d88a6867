//! What must hold for any input to each parser. The fuzz targets and the property tests share these.

use std::rc::Rc;

use ragweir::internal::{
    self, BackendFlag, BodyScanner, Bypass, Cost, EstimateOf, Expected, Facts, Failure, Finish,
    Forecast, Gateway, Headers, Makes, Paths, Pointer, Pool, Purpose, Room, Route, Sample, Scanner,
    Testable, Tree, Unstored, Watcher, canonical, explain, route,
};
use ragweir::policy::Policy;
use serde_json::Value;

const APIS: &[&str] = <ragweir::internal::Api as strum::VariantNames>::VARIANTS;
pub const SSE: &str = "text/event-stream";
pub const NDJSON: &str = "application/x-ndjson";
pub const JSON: &str = "application/json";

thread_local! {
    /// A route on /API for each preset, one that uses every source, and one that guards objects and tokens.
    static POLICY: Policy = {
        let route = |api| format!("{{ name: {api}, match: {{ path: /{api} }}, api: {api}, cache: {{ ttl: 1m, share: tenant }} }},");
        let sources = "{ name: sources, match: { path: '/kb/{kb}/ask' }, question: { query: q }, namespace: { param: kb }, \
            tenant: { cookie: t }, cache: { ttl: 1m, share: [caller, { query: g }], normalize: [case, width, whitespace], \
            time_sensitive: { phrases: [now, 今天], ttl: 1s }, conversation: { id: { body: /s/-1 } } } }";
        let guarded = "{ name: guarded, match: { path: /guarded }, api: openai-responses, tenant: client_ip, limits: [tpm] }";
        let keyed = BackendFlag { key: Some("KEY".into()), names: vec!["a".into(), "b".into()], ..BackendFlag::default() };
        let gateway = Gateway { backends: [("guarded".into(), keyed)].into(), ..Gateway::default() };
        let routes = format!("{} {sources}, {guarded}", APIS.iter().map(route).collect::<String>());
        let policy = format!("{{ tenant: {{ value: acme }}, limits: {{ tpm: {{ llm_tokens: 9/min }} }}, routes: [{routes}] }}");
        Policy::parse_for(&policy, &gateway).unwrap()
    };
}

pub fn sample(path: &str, body: &[u8]) -> Sample {
    let headers = [
        (":method", "POST"),
        (":path", path),
        (":authority", "localhost"),
    ];
    Sample {
        headers: headers
            .map(|(name, value)| (name.to_owned(), value.into()))
            .to_vec(),
        body: body.to_vec(),
        ..Sample::default()
    }
}

#[derive(Debug, PartialEq)]
pub struct Seen {
    pub failure: Option<Failure>,
    pub cost: Cost,
    pub consumption: ragweir_protocol::Consumption,
    pub stored: Result<Vec<u8>, Unstored>,
    pub documents: Vec<String>,
    pub found_nothing: bool,
}

/// The answer to a prompt of 100 tokens that asked for a stream.
pub fn watch<'a>(
    api: &str,
    headers: &[(&str, &str)],
    chunks: impl IntoIterator<Item = &'a [u8]>,
    finish: Finish,
) -> Seen {
    watch_on(&route_of(api), headers, chunks, finish)
}

pub fn route_of(name: &str) -> Rc<Route> {
    POLICY.with(|policy| {
        route(policy, &sample(&format!("/{name}"), b""), true)
            .routed()
            .unwrap()
            .route
            .clone()
    })
}

pub fn watch_on<'a>(
    route: &Rc<Route>,
    headers: &[(&str, &str)],
    chunks: impl IntoIterator<Item = &'a [u8]>,
    finish: Finish,
) -> Seen {
    let room = Room {
        max_answer: 16_384,
        loan: Pool::new(1 << 20).open(&"acme".into()),
    };
    let headers = Headers::from_iter(headers.iter().copied().chain([(":status", "200")]));
    let expected = Expected {
        purpose: Purpose::Generates,
        stream: true,
        prepares: false,
        makes: Makes::Nothing,
    };
    let mut watcher = Watcher::new(route, expected, &headers, Some(room));
    chunks
        .into_iter()
        .for_each(|chunk| _ = watcher.feed(chunk, false));
    match finish {
        Finish::Complete => _ = watcher.feed(b"", true),
        _ => watcher.end(finish),
    }
    let forecast = Forecast {
        prompt: 100,
        output: 1000,
        ..Forecast::default()
    };
    let cost = watcher.cost(forecast);
    let total = cost.tokens().unwrap_or(1100);
    let consumption = watcher.consumption(total, forecast, "asked", &Default::default());
    assert_eq!(
        consumption.tokens.all_input() + consumption.tokens.all_output(),
        total
    );
    let whole = watcher.take_whole(&[]);
    Seen {
        failure: watcher.failure(),
        cost,
        consumption,
        found_nothing: whole.as_ref().is_ok_and(|whole| whole.found_nothing),
        documents: whole
            .iter()
            .flat_map(|whole| &whole.documents)
            .map(|used| used.id.clone())
            .collect(),
        stored: whole
            .map(|whole| whole.body)
            .map_err(|obstacle| obstacle.why),
    }
}

/// Where an answer is cut into chunks changes nothing, and what is stored is what came.
pub fn answer(input: &[u8]) {
    let [api, kind, size, body @ ..] = input else {
        return;
    };
    let api = APIS[usize::from(*api) % APIS.len()];
    let mut headers = vec![(
        "content-type",
        [SSE, NDJSON, JSON][usize::from(kind & 15) % 3],
    )];
    let is_gzip = kind & 0x80 != 0;
    headers.extend(is_gzip.then_some(("content-encoding", "gzip")));
    let whole = watch(api, &headers, [body], Finish::Complete);
    let cut = watch(
        api,
        &headers,
        body.chunks(usize::from(*size) % 16 + 1),
        Finish::Complete,
    );
    assert_eq!(
        (whole.stored.as_ref().ok(), &whole.documents),
        (cut.stored.as_ref().ok(), &cut.documents)
    );
    // A damaged gzip is charged by how far it could be read.
    if !is_gzip {
        assert_eq!((whole.cost, whole.failure), (cut.cost, cut.failure));
        assert!(whole.stored.iter().all(|stored| stored == body));
    }
}

fn tested(value: &impl Testable) -> (internal::Seen<'_>, bool, bool) {
    (value.seen(), value.is_filled(), value.contains("a "))
}

/// Both JSON readers agree with serde_json, and the canonical form means the same and is final.
pub fn json(input: &[u8]) {
    let reference = serde_json::from_slice::<Value>(input);
    let beyond_reference = reference.as_ref().is_err_and(|error| {
        ["out of range", "recursion"]
            .iter()
            .any(|cause| error.to_string().contains(cause))
            || input.starts_with(b"\xef")
    });
    let pointers =
        ["/a", "/*/a", "/a/-1", "/0/*/*", "/-1/-1"].map(|text| Pointer::parse(text).unwrap());
    // The list of `/*/a` is the whole document.
    let pointers = [&pointers[..], &[pointers[1].list()]].concat();
    let mut scanner = Scanner::new(
        Rc::new(Paths::new(&pointers)),
        Rc::from(["a ".into()]),
        EstimateOf::Output,
    );
    input.chunks(3).for_each(|chunk| scanner.feed(chunk));
    let scanned = scanner.finish();
    assert!(scanned.is_some() || reference.is_err());

    let parsed = Tree::parse(input);
    let (tree, reference) = match (&parsed, reference) {
        (Ok(tree), Ok(reference)) => (tree, reference),
        (Err(Bypass::NotJson), Ok(_)) => panic!("valid JSON is refused"),
        (Ok(_), Err(error)) => return assert!(beyond_reference, "{error}"),
        (Err(_), _) => return,
    };
    let spell = |tree: &Tree<'_>| {
        let mut text = Vec::new();
        canonical(tree.root(), Vec::new(), &mut text);
        text
    };
    let text = spell(tree);
    assert_eq!(serde_json::from_slice::<Value>(&text).unwrap(), reference);
    assert_eq!(spell(&Tree::parse(&text).unwrap()), text);
    for (pointer, captured) in pointers.iter().zip(scanned.unwrap()) {
        if !captured.overflowed && captured.values.iter().all(|value| !value.cut) {
            let (mut selected, found) = (tree.select(pointer), &captured.values);
            assert_eq!(selected.len(), found.len(), "{pointer}");
            selected.retain(|node| found.iter().all(|value| tested(value) != tested(node)));
            assert!(selected.is_empty(), "{pointer}");
        }
    }
}

/// No path, query, header or policy panics, and a header outside the key leaves the key alone.
pub fn request(input: &[u8]) {
    if let Some(text) = input
        .strip_prefix(b"#")
        .and_then(|text| str::from_utf8(text).ok())
    {
        let refusal = Policy::parse(text).err().map(|error| error.to_string());
        return assert!(
            refusal.is_none_or(|message| message.starts_with("line ") && message.contains("Fix: "))
        );
    }
    let names = [
        ":path",
        "cookie",
        "authorization",
        "cache-control",
        "content-type",
        "accept-encoding",
    ];
    let mut fields = input.split(|&byte| byte == b'\n');
    let mut request = Sample::default();
    request.headers.extend(
        names
            .map(str::to_owned)
            .into_iter()
            .zip(fields.by_ref().map(<[u8]>::to_vec)),
    );
    request
        .headers
        .push((":method".to_owned(), b"POST".to_vec()));
    request.body = fields.collect::<Vec<_>>().concat();
    POLICY.with(|policy| {
        let key = explain(policy, &request).key;
        request
            .headers
            .push(("x-unkeyed".to_owned(), input.to_vec()));
        assert_eq!(explain(policy, &request).key, key);
    });
}

/// What the guards make of a body that comes in pieces of this size.
pub fn scanned(headers: &[(&str, &str)], body: &[u8], piece: usize) -> Facts {
    let mut scanner = BodyScanner::new(
        &route_of("guarded"),
        &Headers::from_iter(headers.iter().copied()),
        true,
    );
    body.chunks(piece).for_each(|piece| scanner.feed(piece));
    scanner.finish().facts
}

/// The guards learn the same from a body however it is cut up, and whether or not the cache has parsed it.
pub fn facts(body: &[u8]) {
    // Of two doubts either may come first, and the scanner keeps only the start of a long name or number.
    let comparable = |facts: Facts| {
        facts
            .doubt
            .is_none()
            .then_some((facts.forecast, facts.model, facts.mentions, facts.start))
    };
    let shown = body.escape_ascii();
    for headers in [
        &[][..],
        &[("content-type", "multipart/form-data; boundary=b")],
    ] {
        assert_eq!(
            comparable(scanned(headers, body, 1)),
            comparable(scanned(headers, body, usize::MAX)),
            "{shown}"
        );
    }
    if let (Ok(tree), ..=1024) = (Tree::parse(body), body.len()) {
        assert_eq!(
            comparable(Facts::of_tree(&tree, &route_of("guarded"))),
            comparable(scanned(&[], body, 7)),
            "{shown}"
        );
    }
}

//! `ragweir explain`.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use ragweir::internal::{Authentication, Explanation, Gateway, Sample, explain};
use serde_json::{Map, Value, json};

use crate::policy_file::PolicyFile;

/// How much is shown on each side of the place where two requests differ.
const CONTEXT: usize = 40;

#[derive(clap::Args)]
#[command(
    after_help = "To see why two requests differ, put the second one's changes after --versus:\n  \
    ragweir explain --policy policy.yaml --path /v1/ask -H 'x-tenant-id: acme' -d @a.json --versus -d @b.json"
)]
pub struct ExplainArgs {
    /// The policy, as YAML or JSON
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// The gateway runs with --api-keys or --jwks, so a request's credentials stay out of a shared key
    #[arg(long)]
    authenticated: bool,
    #[command(flatten)]
    request: RequestArgs,
    /// A second request: the same flags again, for whatever differs from the first
    #[arg(long, value_name = "FLAGS", num_args = 1.., allow_hyphen_values = true)]
    versus: Vec<String>,
}

#[derive(Clone, Parser)]
#[command(no_binary_name = true)]
struct RequestArgs {
    /// The path, with any query
    #[arg(long)]
    path: Option<String>,
    /// The request's method [default: POST with a body, else GET]
    #[arg(long, short = 'X')]
    method: Option<String>,
    /// Repeatable. Host is localhost and a body's Content-Type is application/json, unless given
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// The body itself, or @FILE, or @- for standard input
    #[arg(long, short = 'd', visible_alias = "data")]
    body: Option<String>,
    /// The claims that Envoy has verified, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = object)]
    claims: Option<Map<String, Value>>,
    /// Dynamic metadata, as a JSON object of namespaces
    #[arg(long, value_name = "JSON", value_parser = object)]
    metadata: Option<Map<String, Value>>,
    /// The client's address, for the source `client_ip`
    #[arg(long, value_name = "IP")]
    client_ip: Option<IpAddr>,
    /// The name of the route that Envoy chose
    #[arg(long, value_name = "NAME")]
    envoy_route: Option<String>,
}

fn object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}

impl RequestArgs {
    /// Headers that `changes` names replace those of the same name.
    fn changed(&self, changes: Self) -> Self {
        let name = |line: &String| {
            line.split(':')
                .next()
                .unwrap_or_default()
                .trim()
                .to_lowercase()
        };
        let same = self.clone();
        let kept = same
            .headers
            .into_iter()
            .filter(|line| changes.headers.iter().all(|new| name(new) != name(line)));
        Self {
            headers: kept.chain(changes.headers.clone()).collect(),
            path: changes.path.or(same.path),
            method: changes.method.or(same.method),
            body: changes.body.or(same.body),
            claims: changes.claims.or(same.claims),
            metadata: changes.metadata.or(same.metadata),
            client_ip: changes.client_ip.or(same.client_ip),
            envoy_route: changes.envoy_route.or(same.envoy_route),
        }
    }

    fn sample(self) -> Result<Sample> {
        let path = self.path.context("say which request: --path /v1/ask")?;
        ensure!(
            path.starts_with('/'),
            "--path must start with /, and the host goes in -H 'Host: NAME'"
        );
        let usual_method = if self.body.is_some() { "POST" } else { "GET" };
        let method = self
            .method
            .as_deref()
            .unwrap_or(usual_method)
            .to_uppercase();
        let mut headers = vec![
            (":method".to_owned(), method.into_bytes()),
            (":path".to_owned(), path.into_bytes()),
        ];
        for line in &self.headers {
            let (name, value) = line
                .split_once(':')
                .ok_or_else(|| anyhow!("write the header {line:?} as NAME: VALUE"))?;
            let name = name.trim().to_lowercase();
            headers.push((
                if name == "host" {
                    ":authority".to_owned()
                } else {
                    name
                },
                value.trim().into(),
            ));
        }
        let content_type = self
            .body
            .is_some()
            .then_some(("content-type", "application/json"));
        for (name, value) in content_type
            .into_iter()
            .chain([(":authority", "localhost")])
        {
            if headers.iter().all(|(given, _)| given != name) {
                headers.push((name.to_owned(), value.into()));
            }
        }
        let mut metadata = self.metadata.unwrap_or_default();
        if let Some(claims) = self.claims {
            metadata.insert(
                "envoy.filters.http.jwt_authn".to_owned(),
                json!({ "jwt_payload": claims }),
            );
        }
        Ok(Sample {
            headers,
            body: read_body(&self.body.unwrap_or_default())?,
            metadata,
            client: self.client_ip.map(|ip| SocketAddr::new(ip, 0).to_string()),
            envoy_route: self.envoy_route,
        })
    }
}

fn read_body(given: &str) -> Result<Vec<u8>> {
    match given.strip_prefix('@') {
        None => Ok(given.into()),
        Some("-") => {
            let mut body = Vec::new();
            std::io::stdin().read_to_end(&mut body)?;
            Ok(body)
        }
        Some(file) => std::fs::read(file).with_context(|| format!("cannot read {file}")),
    }
}

pub fn run(args: ExplainArgs) -> Result<()> {
    let gateway = Gateway {
        authentication: args.authenticated.then_some(Authentication::Any),
        ..Gateway::default()
    };
    let policy = PolicyFile::read_for(&args.policy, &gateway)?.policy;
    let out = &mut std::io::stdout().lock();
    let first = explain(&policy, &args.request.clone().sample()?);
    if args.versus.is_empty() {
        return print(out, &first);
    }
    let changes = RequestArgs::parse_from(&args.versus);
    let second = explain(&policy, &args.request.changed(changes).sample()?);
    for (title, explanation) in [("first", &first), ("second", &second)] {
        writeln!(out, "The {title} request")?;
        print(out, explanation)?;
        writeln!(out)?;
    }
    match (&first.key, &second.key) {
        (Some(one), Some(other)) if one == other && first.parts == second.parts => {
            writeln!(out, "They share an answer.")?
        }
        (Some(_), Some(_)) => print_differences(out, &first, &second)?,
        _ => writeln!(
            out,
            "They share no answer, since at least one is not cached."
        )?,
    }
    Ok(())
}

fn print(out: &mut impl Write, explanation: &Explanation) -> Result<()> {
    for (name, fact) in &explanation.facts {
        writeln!(out, "{:<11} {fact}", format!("{name}:"))?;
    }
    Ok(())
}

fn print_differences(
    out: &mut impl Write,
    first: &Explanation,
    second: &Explanation,
) -> Result<()> {
    for ((name, one), (_, other)) in first
        .parts
        .iter()
        .zip(&second.parts)
        .filter(|(a, b)| a != b)
    {
        if *name == "policy" {
            writeln!(out, "They differ in: route")?;
            continue;
        }
        writeln!(out, "They differ in: {name}")?;
        let [one, other] =
            [one, other].map(|bytes| Vec::from_iter(String::from_utf8_lossy(bytes).chars()));
        let start = one
            .iter()
            .zip(&other)
            .take_while(|(a, b)| a == b)
            .count()
            .saturating_sub(CONTEXT);
        for (title, text) in [("first: ", one), ("second:", other)] {
            let shown: String = text.iter().skip(start).take(2 * CONTEXT).collect();
            let cut = |is_cut| if is_cut { "…" } else { "" };
            writeln!(
                out,
                "  {title} {}{shown}{}",
                cut(start > 0),
                cut(text.len() > start + 2 * CONTEXT)
            )?;
        }
    }
    Ok(())
}

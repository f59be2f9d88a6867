//! What the filter makes of a request, in words. This is `ragweir explain`.

use std::ops::Range;

use prost::Message;
use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::Value as Json;

use crate::advice::meaning;
use crate::denial::Denial;
use crate::forecast::Forecast;
use crate::headers::Headers;
use crate::items::Inputs;
use crate::key;
use crate::outcome::{Bypass, Refusal};
use crate::policy::{OtherRequests, Policy, Purpose};
use crate::request::{self, Asked, Body, Incoming, Metadata, Routed, Routing};

/// A request as Envoy would show it to the filter.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// With `:method`, `:path` and `:authority`. Names are in lower case.
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
    /// Dynamic metadata, as an object of namespaces.
    pub metadata: serde_json::Map<String, Json>,
    /// As `IP:PORT`.
    pub client: Option<String>,
    pub envoy_route: Option<String>,
}

/// Named facts, in the order that the filter finds them.
pub type Facts = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
pub struct Explanation {
    pub facts: Facts,
    pub key: Option<String>,
    /// What the key is the digest of.
    pub parts: Vec<(&'static str, Vec<u8>)>,
}

impl Incoming for Sample {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        self.headers().first(name).map(<[u8]>::to_vec)
    }

    fn headers(&self) -> Headers {
        self.headers
            .iter()
            .map(|(name, value)| (name, value))
            .collect()
    }

    fn property(&self, path: &[&str]) -> Option<Vec<u8>> {
        match path {
            ["metadata"] => {
                let namespace = |(name, fields): (&String, &Json)| {
                    Some((name.clone(), to_struct(fields.as_object()?)))
                };
                let filters = self.metadata.iter().filter_map(namespace).collect();
                Some(Metadata { filters }.encode_to_vec())
            }
            ["source", "address"] => self.client.clone().map(String::into_bytes),
            ["xds", "route_name"] => self.envoy_route.clone().map(String::into_bytes),
            _ => None,
        }
    }

    fn body(&self, part: Range<usize>) -> Option<Vec<u8>> {
        self.body.get(part).map(<[u8]>::to_vec)
    }
}

fn to_struct(object: &serde_json::Map<String, Json>) -> Struct {
    let fields = object
        .iter()
        .map(|(name, value)| (name.clone(), to_value(value)));
    Struct {
        fields: fields.collect(),
    }
}

fn to_value(json: &Json) -> prost_types::Value {
    let kind = match json {
        Json::Null => Kind::NullValue(0),
        Json::Bool(truth) => Kind::BoolValue(*truth),
        Json::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Json::String(text) => Kind::StringValue(text.clone()),
        Json::Array(items) => Kind::ListValue(ListValue {
            values: items.iter().map(to_value).collect(),
        }),
        Json::Object(object) => Kind::StructValue(to_struct(object)),
    };
    prost_types::Value { kind: Some(kind) }
}

pub fn explain(policy: &Policy, sample: &Sample) -> Explanation {
    let mut explanation = Explanation::default();
    let facts = &mut explanation.facts;
    let Routed {
        route,
        headers,
        is_ambiguous,
    } = match request::route(policy, sample, true) {
        Routing::Routed(routed) if !routed.route.is_exempt() => routed,
        Routing::Unrouted if policy.other_requests == OtherRequests::Refuse => {
            facts.push(("route", "none: the request gets a 404".to_owned()));
            return explanation;
        }
        _ => {
            facts.push((
                "route",
                "none that caches or limits: the request passes untouched".to_owned(),
            ));
            return explanation;
        }
    };
    facts.push(("route", route.name.to_string()));
    if is_ambiguous {
        let code = <&str>::from(Refusal::PathAmbiguous);
        facts.push((
            "refused",
            format!("{code} (backends read this path in different ways)"),
        ));
        return explanation;
    }
    let too_large = (sample.body.len() > route.max_body).then_some(Bypass::TooLarge);
    let unread = request::unreadable_body(&headers, route.max_body).or(too_large);
    let body = unread
        .filter(|_| !sample.body.is_empty())
        .map_or(Body::Whole(&sample.body), |why| {
            Body::Held(sample.body.len(), why)
        });
    let asked = Asked::new(route, &headers, body, sample);
    if let Some(why) = asked.facts().refusal(|| asked.need()) {
        let denial = Denial::Unreadable(why.clone());
        facts.push((
            "refused",
            format!("{} ({})", <&str>::from(denial.kind().1), denial.message()),
        ));
        return explanation;
    }
    let tenant = match asked.tenant() {
        Ok(tenant) => tenant,
        Err(refusal) => {
            facts.push((
                "refused",
                format!(
                    "{} (the tenant comes from: {})",
                    <&str>::from(refusal),
                    route.tenant
                ),
            ));
            return explanation;
        }
    };
    facts.push(("tenant", tenant.to_string()));
    facts.push(("caller", asked.caller().unwrap_or("none").to_owned()));
    if !route.limits.is_empty() {
        facts.push((
            "limits",
            Vec::from_iter(route.limits.iter().map(|limit| &*limit.name)).join(", "),
        ));
    }
    if asked.purpose() == Purpose::Free {
        facts.push((
            "tokens",
            "none, since this call generates nothing".to_owned(),
        ));
    } else if !sample.body.is_empty() {
        let Forecast { prompt, output, .. } = asked.facts().forecast;
        facts.push((
            "tokens",
            format!("{prompt} estimated for the prompt, {output} reserved for output"),
        ));
    }
    let Some(cache) = &route.cache else {
        facts.push(("not cached", "the route has no `cache`".to_owned()));
        return explanation;
    };
    let keyed =
        key::head(&asked, cache, &tenant).and_then(|head| key::complete(head, &asked, cache));
    let mut inputs = None;
    let keyed = keyed.and_then(|(mut keyed, material)| {
        if let Some(shape) = route.items {
            let Inputs {
                distinct,
                distinct_index,
                ..
            } = Inputs::split(&asked, shape, &keyed.key)?;
            facts.push((
                "inputs",
                format!(
                    "{} with {} different keys, of which the first is below",
                    distinct_index.len(),
                    distinct.len()
                ),
            ));
            keyed.key = distinct.first().map_or(keyed.key, |input| input.key);
            let keys = distinct_index
                .iter()
                .filter_map(|&index| Some(hex::encode(distinct.get(index)?.key)));
            inputs = Some(("inputs", Vec::from_iter(keys).join(" ").into_bytes()));
        }
        Ok((keyed, material))
    });
    match keyed {
        Err(why) => facts.push((
            "not cached",
            format!("{}: {}", <&str>::from(why), meaning(why)),
        )),
        Ok((keyed, material)) => {
            explanation.parts = material
                .parts()
                .map(|(name, bytes)| (name, bytes.to_vec()))
                .collect();
            explanation.parts.extend(inputs);
            let canonical = material
                .parts()
                .last()
                .map(|(_, body)| String::from_utf8_lossy(body));
            facts.extend(
                canonical
                    .filter(|body| !body.is_empty())
                    .map(|body| ("canonical", body.into_owned())),
            );
            facts.push(("key", hex::encode(keyed.key)));
            explanation.key = Some(hex::encode(keyed.key));
            if key::turn(&asked, cache, &tenant).is_some() {
                facts.push((
                    "note",
                    "the conversation's earlier questions will join this key, so purge the one in Ragweir-Key".to_owned(),
                ));
            }
            if keyed.time_sensitive {
                facts.push((
                    "note",
                    "the question is time-sensitive, and gets that ttl".to_owned(),
                ));
            }
        }
    }
    explanation
}

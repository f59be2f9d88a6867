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
use crate::policy::{Cache, OtherRequests, Policy, Purpose, Source};
use crate::pool::Pool;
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
    match request::route(policy, sample, true) {
        Routing::Routed(routed) if !routed.route.is_exempt => {
            explanation.add("route", &routed.route.name);
            if let Err(why) = explanation.add_request(routed, sample) {
                explanation.add("refused", why);
            }
        }
        Routing::Unclear => explanation.add("refused", "servers read this path in different ways"),
        Routing::Unrouted if policy.other_requests == OtherRequests::Refuse => {
            explanation.add("route", "none: the request gets a 404");
        }
        _ => explanation.add(
            "route",
            "none that caches or limits: the request passes untouched",
        ),
    }
    explanation
}

impl Explanation {
    fn add(&mut self, name: &'static str, fact: impl ToString) {
        self.facts.push((name, fact.to_string()));
    }

    /// Adds who is asking, and what it costs. The error says why the filter refuses the request.
    fn add_request(&mut self, routed: Routed<'_>, sample: &Sample) -> Result<(), String> {
        let (route, headers) = (routed.route, routed.headers);
        let refused = |refusal: Refusal, why: &str| format!("{} ({why})", <&str>::from(refusal));
        if routed.is_ambiguous {
            let why = "backends read this path in different ways";
            return Err(refused(Refusal::PathAmbiguous, why));
        }
        let too_large = (sample.body.len() > route.max_body).then_some(Bypass::TooLarge);
        let body = match request::unreadable_body(&headers, route.max_body).or(too_large) {
            Some(why) if !sample.body.is_empty() => Body::Held(sample.body.len(), why),
            _ => Body::Whole(&sample.body),
        };
        let asked = Asked::new(route, &headers, body, sample);
        if let Some(why) = asked.facts().refusal(|| asked.need()) {
            let denial = Denial::Unreadable(why.clone());
            return Err(refused(denial.kind().1, &denial.message()));
        }
        let source = match route.tenant {
            Source::ApiKey => {
                "no key is looked up here, so name its tenant in x-tenant-id".to_owned()
            }
            ref source => format!("the tenant comes from: {source}"),
        };
        let tenant = asked.tenant().map_err(|why| refused(why, &source))?;
        self.add("tenant", &*tenant);
        self.add("caller", asked.caller().unwrap_or("none"));
        if !route.limits.is_empty() {
            let names = Vec::from_iter(route.limits.iter().map(|limit| &*limit.name));
            self.add("limits", names.join(", "));
        }
        if asked.purpose() == Purpose::Free {
            self.add("tokens", "none, since this call generates nothing");
        } else if !sample.body.is_empty() {
            let Forecast { prompt, output, .. } = asked.facts().forecast;
            let fact = format!("{prompt} estimated for the prompt, {output} reserved for output");
            self.add("tokens", fact);
        }
        let Some(cache) = &route.cache else {
            self.add("not cached", "the route has no `cache`");
            return Ok(());
        };
        if let Err(why) = self.add_key(&asked, cache, &tenant) {
            let code = <&str>::from(why);
            self.add("not cached", format!("{code}: {}", meaning(why)));
        }
        Ok(())
    }

    /// Adds the key and what it is made of. The error says why the request skips the cache.
    fn add_key(&mut self, asked: &Asked<'_>, cache: &Cache, tenant: &str) -> Result<(), Bypass> {
        let (keyed, material) = key::complete(key::head(asked, cache, tenant)?, asked, cache)?;
        let split = |shape| {
            Inputs::split(
                asked,
                shape,
                &keyed.key,
                Pool::new(0).open(&Default::default()),
            )
        };
        let inputs = asked.route.items.map(split).transpose()?;
        let parts = material.parts().map(|(name, bytes)| (name, bytes.to_vec()));
        self.parts = parts.collect();
        let mut key = keyed.key;
        if let Some(inputs) = inputs {
            let (distinct_index, distinct) = (&inputs.distinct_index, &inputs.distinct);
            let (all, different) = (distinct_index.len(), distinct.len());
            let fact =
                format!("{all} with {different} different keys, of which the first is below");
            self.add("inputs", fact);
            key = distinct.first().map_or(key, |input| input.key);
            let key_at = |&index: &usize| Some(distinct.get(index)?.key);
            let keys = Vec::from_iter(distinct_index.iter().filter_map(key_at).map(hex::encode));
            self.parts.push(("inputs", keys.join(" ").into_bytes()));
        }
        if let Some((_, body)) = material.parts().last().filter(|(_, body)| !body.is_empty()) {
            self.add("canonical", String::from_utf8_lossy(body));
        }
        self.add("key", hex::encode(key));
        self.key = Some(hex::encode(key));
        if key::turn(asked, cache, tenant).is_some() {
            let note = "the conversation's earlier questions will join this key, so purge the one in Ragweir-Key";
            self.add("note", note);
        }
        if keyed.time_sensitive {
            self.add("note", "the question is time-sensitive, and gets that ttl");
        }
        Ok(())
    }
}

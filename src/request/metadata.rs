//! Envoy's metadata, where jwt_authn leaves the claims that it has verified. It is read whole, as
//! protobuf, because a single property comes without its type.

use std::collections::BTreeMap;

use prost_types::Struct;
use prost_types::value::Kind;
use serde_json::Value as Json;

use super::Value;

const JWT_FILTER: &str = "envoy.filters.http.jwt_authn";

/// The first is ours, the second Istio's. Others name theirs after the provider.
const PAYLOAD_KEYS: [&str; 2] = ["jwt_payload", "payload"];

/// Envoy keeps numbers as doubles, so from here up two different ids can read the same.
const INEXACT: f64 = (1_u64 << 53) as f64;

#[derive(prost::Message)]
pub struct Metadata {
    #[prost(btree_map = "string, message", tag = "1")]
    pub filters: BTreeMap<String, Struct>,
}

impl Metadata {
    /// `path` begins with a namespace.
    pub fn get<'p>(&self, mut path: impl Iterator<Item = &'p str>) -> Option<Value<'static>> {
        at(self.filters.get(path.next()?)?, path)
    }

    /// The claims of each verified token.
    pub fn payloads(&self) -> impl Iterator<Item = &Struct> {
        let entries = self
            .filters
            .get(JWT_FILTER)
            .into_iter()
            .flat_map(|jwt| &jwt.fields);
        entries.filter_map(|(key, entry)| {
            let claims = as_struct(entry)?;
            // The filter can also leave a token's header, or why it failed.
            let names_someone = ["iss", "sub"]
                .iter()
                .any(|claim| claims.fields.contains_key(*claim));
            (PAYLOAD_KEYS.contains(&&**key) || names_someone).then_some(claims)
        })
    }

    pub fn claim(&self, name: &str) -> Value<'static> {
        Value::of_each(
            self.payloads()
                .filter_map(|claims| match name.strip_prefix('/') {
                    Some(path) => at(claims, path.split('/')),
                    None => at(claims, [name].into_iter()),
                }),
        )
    }
}

fn as_struct(value: &prost_types::Value) -> Option<&Struct> {
    match &value.kind {
        Some(Kind::StructValue(fields)) => Some(fields),
        _ => None,
    }
}

fn at<'p>(within: &Struct, mut path: impl Iterator<Item = &'p str>) -> Option<Value<'static>> {
    let first = within.fields.get(path.next()?)?;
    let found = path.try_fold(first, |outer, step| as_struct(outer)?.fields.get(step))?;
    Some(to_value(to_json(found)?))
}

fn to_value(json: Json) -> Value<'static> {
    match json {
        Json::Null => Value::Missing,
        Json::String(text) => Value::of_text(text.into_bytes()),
        Json::Array(items) => Value::Set(items.into_iter().map(to_value).collect()),
        Json::Object(_) => Value::Object(json.to_string().into_bytes()),
        Json::Bool(_) | Json::Number(_) => Value::of_text(json.to_string().into_bytes()),
    }
}

/// `None` if it holds a number that may have been rounded.
pub fn to_json(value: &prost_types::Value) -> Option<Json> {
    Some(match &value.kind {
        None | Some(Kind::NullValue(_)) => Json::Null,
        Some(Kind::BoolValue(truth)) => (*truth).into(),
        Some(Kind::StringValue(text)) => text.as_str().into(),
        Some(Kind::NumberValue(number)) if number.abs() >= INEXACT => return None,
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 => (*number as i64).into(),
        Some(Kind::NumberValue(number)) => (*number).into(),
        Some(Kind::ListValue(list)) => list.values.iter().map(to_json).collect::<Option<_>>()?,
        Some(Kind::StructValue(object)) => {
            let member = |(name, value): (&String, _)| Some((name.clone(), to_json(value)?));
            object.fields.iter().map(member).collect::<Option<_>>()?
        }
    })
}

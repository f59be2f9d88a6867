//! The policy's YAML, with the line of everything in it.

use std::fmt;

use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::{MessageFormatter, Spanned, UserMessageFormatter};

use super::error::{Fault, Location, PolicyError, Segment, Wrong, is_unknown_field, wrong};
use super::sections::Section;

const LONGEST_VALUE_SHOWN: usize = 80;

pub struct Document(Spanned<Node>);

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Fields(Vec<(Spanned<String>, Spanned<Node>)>),
}

impl Document {
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        // Pasted from a web page, it looks like a space and is part of a name.
        let glued = |line: &str| {
            line.contains(":\u{a0}") || line.trim_start_matches([' ', '-']).starts_with('\u{a0}')
        };
        if let Some(index) = text
            .lines()
            .position(|line| glued(line.split('#').next().unwrap_or(line)))
        {
            return Err(PolicyError {
                line: index as u64 + 1,
                field: String::new(),
                value: None,
                wrong: wrong(
                    "there is a non-breaking space",
                    "replace it with a plain one, or write \\_ in double quotes",
                ),
            });
        }
        let mut options = serde_saphyr::Options::default();
        // `no` and `007` are names that a tenant or a version may well have.
        options.strict_booleans = true;
        options.leading_zero_numbers_as_strings = true;
        options.with_snippet = false;
        serde_saphyr::from_str_with_options(text, options)
            .map(Self)
            .map_err(|error| syntax_error(text, &error))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        Self::read_value(match self.0.value.to_value() {
            Value::Null => Value::Object(serde_json::Map::new()),
            value => value,
        })
    }

    pub fn read_value<T: DeserializeOwned>(value: Value) -> Result<T, Fault> {
        use serde_path_to_error::Segment as Step;
        serde_path_to_error::deserialize(value).map_err(|error| {
            let segments = error.path().iter().filter_map(|step| match step {
                Step::Seq { index } => Some(Segment::Item(*index)),
                Step::Map { key: name } | Step::Enum { variant: name } => {
                    Some(Segment::Field(name.clone()))
                }
                Step::Unknown => None,
            });
            let (message, place) = (error.inner().to_string(), Location(segments.collect()));
            let knows_every_field = |policy: Value| {
                !serde_path_to_error::deserialize::<_, T>(policy)
                    .is_err_and(|error| is_unknown_field(&error.inner().to_string()))
            };
            let home = is_unknown_field(&message)
                .then(|| Section::home_of(&place.0, knows_every_field))
                .flatten();
            match home {
                Some(section) => wrong(
                    "this field does not belong here",
                    format!("move it {}", section.direction()),
                ),
                None => Wrong::from_serde(&message),
            }
            .at(place)
        })
    }

    /// A place that is not in the file gets the line of the nearest one that is.
    pub fn locate(&self, fault: Fault) -> PolicyError {
        let mut line = self.0.referenced.line();
        let node = fault
            .place
            .0
            .iter()
            .try_fold(&self.0.value, |node, segment| {
                let (start, child) = match (node, segment) {
                    (Node::List(items), Segment::Item(index)) => {
                        items.get(*index).map(|item| (item.referenced, item))?
                    }
                    (Node::Fields(fields), Segment::Field(wanted)) => {
                        let (name, value) =
                            fields.iter().find(|(name, _)| name.value == *wanted)?;
                        (name.referenced, value)
                    }
                    _ => return None,
                };
                line = start.line();
                Some(&child.value)
            });
        // A key may have been pasted into a backend's URL, or in the place of its variable.
        let is_secret =
            matches!(fault.place.0.first(), Some(Segment::Field(name)) if name == "backends");
        let value = node
            .filter(|_| !is_secret)
            .map(|node| node.to_value().to_string());
        PolicyError {
            line: line.max(1),
            field: fault.place.to_string(),
            value: value.filter(|v| v.len() <= LONGEST_VALUE_SHOWN && !fault.place.0.is_empty()),
            wrong: fault.wrong,
        }
    }
}

fn syntax_error(text: &str, error: &serde_saphyr::Error) -> PolicyError {
    let line = error.location().map_or(1, |place| place.line()).max(1);
    let written = text.lines().nth(line as usize - 1).unwrap_or_default();
    // Rendering it whole would link a library for drawing snippets into the module.
    let message = UserMessageFormatter.format_message(error);
    let problem = message.replace(char::is_control, " ");
    let fix = if written.contains('\t') {
        "indent with spaces, not tabs"
    } else if problem.contains("duplicate") {
        "keep one of the two"
    } else {
        "check the indentation and the brackets, and put quotes around text that holds { } [ ] , : * or #"
    };
    let shown: String = written.trim().chars().take(LONGEST_VALUE_SHOWN).collect();
    PolicyError {
        line,
        field: format!("`{}`", shown.escape_debug()),
        value: None,
        wrong: wrong(format!("not valid YAML ({})", problem.trim()), fix),
    }
}

impl Node {
    fn to_value(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(items) => items.iter().map(|item| item.value.to_value()).collect(),
            Self::Fields(fields) => {
                let field = |(name, value): &(Spanned<String>, Spanned<Self>)| {
                    (name.value.clone(), value.value.to_value())
                };
                fields.iter().map(field).collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(AnyNode)
    }
}

struct AnyNode;

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyNode {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a mapping")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        let fields = std::iter::from_fn(|| fields.next_entry().transpose());
        fields.collect::<Result<_, _>>().map(Node::Fields)
    }
}

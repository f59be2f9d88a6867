use std::fmt;

/// Why a policy is refused, where, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyError {
    pub(super) line: u64,
    pub(super) field: String,
    pub(super) value: Option<String>,
    pub(super) wrong: Wrong,
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}", self.line)?;
        if !self.field.is_empty() {
            write!(f, ", {}", self.field)?;
        }
        if let Some(value) = &self.value {
            write!(f, " = {value}")?;
        }
        write!(f, ": {}. Fix: {}.", self.wrong.problem, self.wrong.fix)
    }
}

impl std::error::Error for PolicyError {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wrong {
    problem: String,
    fix: String,
}

/// Divides the problem from the fix on their way through serde, which carries only text.
const DIVIDER: char = '\u{1f}';

pub fn wrong(problem: impl Into<String>, fix: impl Into<String>) -> Wrong {
    Wrong {
        problem: problem.into(),
        fix: fix.into(),
    }
}

impl fmt::Display for Wrong {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{DIVIDER}{}", self.problem, self.fix)
    }
}

impl Wrong {
    pub fn at(self, place: Location) -> Fault {
        Fault { place, wrong: self }
    }

    /// Turns one of serde's messages into a problem and a fix.
    pub fn from_serde(message: &str) -> Self {
        if let Some((problem, fix)) = message.rsplit_once(DIVIDER) {
            return wrong(problem, fix);
        }
        let mut quoted = message.split('`').skip(1).step_by(2);
        let name = quoted.next().unwrap_or_default();
        if message.starts_with("missing field") {
            return wrong(format!("`{name}` is missing"), how_to_add(name));
        }
        if is_unknown_field(message) {
            return wrong(format!("unknown field `{name}`"), choose(name, quoted));
        }
        if message.starts_with("unknown variant") {
            let shape = if message.contains("`client_ip`") {
                ", in a source such as { header: x-tenant-id }"
            } else {
                ""
            };
            return wrong(
                format!("`{name}` is not known here"),
                choose(name, quoted) + shape,
            );
        }
        let expected = message
            .rsplit_once("expected ")
            .map_or("", |(_, what)| what);
        let expected = match expected {
            "a sequence" => "a list, like [a, b]",
            "a boolean" => "true or false",
            "u32" | "u64" | "usize" => "a whole number, 0 or more",
            "a nonzero u32" | "a nonzero u64" => "a whole number, 1 or more",
            "u16" => "an HTTP status",
            "a string" => "text, in quotes",
            "map with a single key" | "string or map" => "one choice, like { header: NAME }",
            "unit" => "the word alone",
            "newtype variant" => "it with a value, like { header: NAME }",
            _ => "a mapping of fields, like { name: value }, or leave it out",
        };
        wrong("wrong kind of value", format!("write {expected}"))
    }
}

pub fn is_unknown_field(serde_message: &str) -> bool {
    serde_message.starts_with("unknown field")
}

/// Suggests the nearest of `choices`, or lists them.
pub fn choose<'a>(given: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let choices: Vec<_> = choices.into_iter().collect();
    let given = given.to_lowercase();
    let distance = |choice: &str| strsim::osa_distance(&given, &choice.to_lowercase());
    match choices.iter().min_by_key(|choice| distance(choice)) {
        Some(nearest) if distance(nearest) <= (nearest.len() / 3).clamp(1, 2) => {
            format!("write `{nearest}`")
        }
        Some(_) => format!("use one of {}", choices.join(", ")),
        None => "remove it".to_owned(),
    }
}

fn how_to_add(field: &str) -> String {
    let example = match field {
        "share" => {
            return "say who may see whose answers: add `share: caller` (only the same \
                    credential), `share: tenant` (anyone in the tenant), or sources such as \
                    `share: [{ claim: groups }]`"
                .to_owned();
        }
        "ttl" => "5m",
        "match" => "{ path: /v1/ask }",
        "name" => "ask",
        "url" => "https://api.openai.com",
        "routes" => "[{ name: ask, match: { path: /v1/ask }, limits: [rpm] }]",
        "max_mismatch" => "1%",
        "hits" => "10",
        "model" => "\"gpt-4o*\"",
        "input" => "2.50",
        "within" => "1m",
        "id" => "{ header: x-session-id }",
        "phrases" => "[today]",
        _ => return format!("add `{field}`"),
    };
    format!("add it, like `{field}: {example}`")
}

/// A place in the policy file.
#[derive(Clone, Debug, Default)]
pub struct Location(pub Vec<Segment>);

#[derive(Clone, Debug)]
pub enum Segment {
    Field(String),
    Item(usize),
}

impl Location {
    pub fn field(&self, name: &str) -> Self {
        Self([&self.0[..], &[Segment::Field(name.to_owned())]].concat())
    }

    pub fn item(&self, index: usize) -> Self {
        Self([&self.0[..], &[Segment::Item(index)]].concat())
    }

    /// Fails, here, unless `holds`.
    pub fn require(&self, holds: bool, problem: &str, fix: &str) -> Result<(), Fault> {
        if holds {
            Ok(())
        } else {
            Err(wrong(problem, fix).at(self.clone()))
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Field(name) if index == 0 => write!(f, "{}", name.escape_debug())?,
                Segment::Field(name) => write!(f, ".{}", name.escape_debug())?,
                Segment::Item(item) => write!(f, "[{item}]")?,
            }
        }
        Ok(())
    }
}

/// An error that has not yet been given its line.
#[derive(Debug)]
pub struct Fault {
    pub place: Location,
    pub wrong: Wrong,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {}. Fix: {}.",
            self.place, self.wrong.problem, self.wrong.fix
        )
    }
}

use std::fmt;

/// A JSON Pointer, with `*` for every element and `-1` for the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    text: String,
    steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Every,
    /// A member's name. In an array it is an index, if it reads as one.
    Name(String, Option<Index>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Index {
    At(usize),
    Last,
}

impl Pointer {
    pub fn parse(text: &str) -> Option<Self> {
        let steps = text.strip_prefix('/')?.split('/').map(Step::parse);
        Some(Self {
            text: text.to_owned(),
            steps: steps.collect::<Option<_>>()?,
        })
    }

    /// The elements of whatever this points at.
    pub fn elements(&self) -> Self {
        Self {
            text: format!("{self}/*"),
            steps: [&self.steps[..], &[Step::Every]].concat(),
        }
    }

    /// What its last `*` ranges over, or else what it points at itself.
    pub fn list(&self) -> Self {
        let last = self.steps.iter().rposition(|step| *step == Step::Every);
        let depth = last.unwrap_or(self.steps.len());
        Self {
            text: Vec::from_iter(self.text.split('/').take(depth + 1)).join("/"),
            steps: self.steps.iter().take(depth).cloned().collect(),
        }
    }

    /// The member's name, if it points at one at the top.
    pub fn top_member(&self) -> Option<&str> {
        match &self.steps[..] {
            [Step::Name(name, _)] => Some(name),
            _ => None,
        }
    }

    /// Whether it may point at several values.
    pub fn has_wildcard(&self) -> bool {
        self.steps.contains(&Step::Every)
    }

    /// Whether everything that `inner` points at lies within what this does.
    pub fn contains(&self, inner: &Self) -> bool {
        let covers = |(outer, inner): (&Step, &Step)| *outer == Step::Every || outer == inner;
        self.steps.len() <= inner.steps.len() && self.steps.iter().zip(&inner.steps).all(covers)
    }

    pub(super) fn steps(&self) -> &[Step] {
        &self.steps
    }
}

impl Step {
    fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::Every);
        }
        if !text
            .split('~')
            .skip(1)
            .all(|rest| rest.starts_with(['0', '1']))
        {
            return None;
        }
        let index = match text.parse::<usize>() {
            Ok(index) if index.to_string() == text => Some(Index::At(index)),
            _ => (text == "-1").then_some(Index::Last),
        };
        Some(Self::Name(
            text.replace("~1", "/").replace("~0", "~"),
            index,
        ))
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

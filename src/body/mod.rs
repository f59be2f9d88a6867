//! What a request's body tells the guards: its cost, its model and the objects that it names.
//!
//! A client chooses a body's size, coding and spelling, so none of them may hide a fact. [`Members`]
//! holds the rules. It is shown the tree of a body that the cache has parsed, and any other body by the
//! [`BodyScanner`].

mod cost;
mod demands;
mod form;
mod mentions;
mod scanner;
mod start;
mod unreadable;

use std::rc::Rc;

use self::cost::CostMembers;
use self::demands::DemandReader;
pub use self::demands::Demands;
use self::mentions::MentionReader;
pub use self::mentions::{MOST_MENTIONS, Mention, Mentions, Usage, mentions_in_query};
pub use self::scanner::{BodyScanner, Scanned};
use self::start::StartReader;
pub use self::unreadable::Unreadable;
use crate::forecast::Forecast;
use crate::json::{Tree, Visitor};
use crate::policy::{Affinity, Route};
use crate::tokens::Estimate;

/// The most that guards read, before and after it is inflated.
pub const LARGEST_BODY: usize = 64 << 20;

#[derive(Clone)]
pub struct Facts {
    pub forecast: Forecast,
    /// Empty if the request names none, and `None` if that is not known.
    pub model: Option<Rc<str>>,
    /// `None` for a plain request.
    pub demands: Option<Rc<Demands>>,
    /// A hash of the prompt's start, on a route that chooses its backend by that.
    pub start: Option<u64>,
    /// Only on a route that tracks objects, and if there are any.
    pub mentions: Option<Rc<Mentions>>,
    /// Why the other facts may not be what the backend will read.
    pub doubt: Option<Unreadable>,
}

/// How much a request's guards depend on its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    /// It only helps to choose the backend.
    IfReadable,
    /// The backend's API is not known, so a body that is no JSON may be as it should.
    IfJson,
    Always,
}

impl Facts {
    pub fn of_tree(tree: &Tree<'_>, route: &Route) -> Self {
        // Member names count too: in a chat they stand in for the template, in a tool for themselves.
        let mut prompt = Estimate::default();
        tree.texts().for_each(|text| prompt.add_whole(text));
        prompt.add_tokens(tree.count_numbers() as u64);
        let mut members = Members::new(route);
        tree.root().visit(&mut members);
        members.into_facts(prompt.tokens(), prompt.attached_bytes(), route)
    }

    pub fn unread(prompt: u64, doubt: Option<Unreadable>, route: &Route) -> Self {
        Self {
            forecast: Forecast::of_prompt(prompt, route),
            model: None,
            demands: None,
            start: None,
            mentions: None,
            doubt,
        }
    }

    /// Why a request with this need must not reach the backend.
    pub fn refusal(&self, need: impl FnOnce() -> Need) -> Option<&Unreadable> {
        self.doubt.as_ref().filter(|doubt| match need() {
            Need::Nothing | Need::IfReadable => false,
            Need::IfJson => !matches!(
                doubt,
                Unreadable::NotJson
                    | Unreadable::BadForm
                    | Unreadable::Charset
                    | Unreadable::Unseen
            ),
            Need::Always => true,
        })
    }
}

/// Reads the members that matter to a route.
struct Members {
    cost: CostMembers,
    demands: DemandReader,
    mentions: Option<MentionReader>,
    start: Option<StartReader>,
}

impl Members {
    fn new(route: &Route) -> Self {
        Self {
            cost: CostMembers::default(),
            demands: DemandReader::default(),
            mentions: route.objects.is_some().then(MentionReader::default),
            start: (route.affinity == Some(Affinity::PromptStart)).then(StartReader::default),
        }
    }

    fn into_facts(self, prompt: u64, attached_bytes: u64, route: &Route) -> Facts {
        let (mentions, doubt) = self.mentions.map(MentionReader::finish).unzip();
        let too_many = self
            .demands
            .has_too_many_models
            .then_some(Unreadable::TooManyModels);
        let repeated = (self.cost.repeated().or(too_many)).filter(|_| route.reserves_tokens());
        let forecast = Forecast {
            unseen: self.demands.unseen(attached_bytes),
            stream_options: self.demands.stream_options,
            ..self.cost.forecast(prompt, route)
        };
        let demands = Demands {
            service_tier: self.cost.service_tier.clone(),
            speed: self.cost.speed.clone(),
            ..self.demands.demands
        };
        Facts {
            forecast,
            demands: (demands != Demands::default()).then(|| Rc::new(demands)),
            model: Some(self.cost.into_model()),
            start: self.start.and_then(StartReader::finish),
            mentions: mentions
                .filter(|mentions| !mentions.are_none())
                .map(Rc::new),
            doubt: doubt.flatten().or(repeated),
        }
    }
}

impl Visitor for Members {
    fn member(&mut self, name: &[u8]) {
        self.cost.member(name);
        self.demands.member(name);
        self.mentions.iter_mut().for_each(|ids| ids.member(name));
        self.start.iter_mut().for_each(|start| start.member(name));
    }

    fn wants_text(&self) -> bool {
        self.cost.wants_text()
            || self.demands.wants_text()
            || self.mentions.as_ref().is_some_and(Visitor::wants_text)
            || self.start.as_ref().is_some_and(Visitor::wants_text)
    }

    fn piece(&mut self, piece: &[u8]) {
        self.start.iter_mut().for_each(|start| start.piece(piece));
    }

    fn text(&mut self, text: &[u8]) {
        self.cost.text(text);
        self.demands.text(text);
        self.mentions.iter_mut().for_each(|ids| ids.text(text));
        self.start.iter_mut().for_each(|start| start.text(text));
    }

    fn word(&mut self, word: &[u8]) {
        self.cost.word(word);
        self.demands.word(word);
        self.mentions.iter_mut().for_each(|ids| ids.word(word));
    }

    fn open(&mut self, is_object: bool) {
        self.cost.open(is_object);
        self.demands.open(is_object);
        self.mentions.iter_mut().for_each(|ids| ids.open(is_object));
        self.start
            .iter_mut()
            .for_each(|start| start.open(is_object));
    }

    fn close(&mut self) {
        self.cost.close();
        self.demands.close();
        self.mentions.iter_mut().for_each(Visitor::close);
        self.start.iter_mut().for_each(Visitor::close);
    }
}

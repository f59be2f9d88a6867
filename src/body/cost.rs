//! The members that say what a call may cost.

use std::rc::Rc;

use super::unreadable::Unreadable;
use crate::forecast::{Forecast, model_name, tier_name};
use crate::json::{Seen, Visitor};
use crate::policy::Route;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Model,
    /// The most output that the request wants.
    Maximum,
    /// How many answers are generated.
    Choices,
    /// An object in which a maximum may stand too.
    Options,
    /// Each element of a list here is answered, unless it is a token.
    Prompts,
    /// The same for each that is itself a list.
    Messages,
    ServiceTier,
    Speed,
    Stream,
    ResponseMode,
}

const MEMBERS: [(&str, Role); 27] = [
    ("model", Role::Model),
    ("maxOutputTokens", Role::Maximum),
    ("maxTokens", Role::Maximum),
    ("max_completion_tokens", Role::Maximum),
    ("max_new_tokens", Role::Maximum),
    ("max_output_tokens", Role::Maximum),
    ("max_tokens", Role::Maximum),
    ("max_tokens_to_sample", Role::Maximum),
    ("n_predict", Role::Maximum),
    ("num_predict", Role::Maximum),
    ("best_of", Role::Choices),
    ("n", Role::Choices),
    ("candidateCount", Role::Choices),
    ("candidate_count", Role::Choices),
    ("prompt", Role::Prompts),
    ("messages", Role::Messages),
    ("serviceTier", Role::ServiceTier),
    ("service_tier", Role::ServiceTier),
    ("speed", Role::Speed),
    ("generation_config", Role::Options),
    ("generationConfig", Role::Options),
    ("inferenceConfig", Role::Options),
    ("options", Role::Options),
    ("parameters", Role::Options),
    ("sampling_params", Role::Options),
    ("stream", Role::Stream),
    ("response_mode", Role::ResponseMode),
];

#[derive(Default)]
pub struct CostMembers {
    depth: usize,
    is_in_options: bool,
    /// What the next value is.
    role: Option<Role>,
    /// Bits, by the place in [`MEMBERS`]: at the top, and in the options that are open.
    seen: [u32; 2],
    repeated: Option<&'static str>,
    model: Rc<str>,
    maximum: Option<u64>,
    choices: Option<u64>,
    /// The role of the list that is open.
    list: Option<Role>,
    prompts: u64,
    pub service_tier: Rc<str>,
    pub speed: Rc<str>,
    stream: Option<bool>,
    response_mode: Option<bool>,
}

impl CostMembers {
    pub fn forecast(&self, prompt: u64, route: &Route) -> Forecast {
        let (usual, choices) = (
            Forecast::of_prompt(prompt, route),
            (self.choices.unwrap_or(1)).saturating_mul(self.prompts.max(1)),
        );
        Forecast {
            output: self.maximum.unwrap_or(usual.output).saturating_mul(choices),
            usual_output: usual.output.saturating_mul(choices),
            choices: choices.try_into().unwrap_or(u32::MAX),
            names_maximum: self.maximum.is_some(),
            wants_stream: self.stream.or(self.response_mode),
            ..usual
        }
    }

    fn is_in_list(&self) -> Option<Role> {
        self.list.filter(|_| self.depth == 2)
    }

    pub fn repeated(&self) -> Option<Unreadable> {
        self.repeated.map(|name| Unreadable::Repeated(name.into()))
    }

    pub fn into_model(self) -> Rc<str> {
        self.model
    }
}

impl Visitor for CostMembers {
    fn member(&mut self, name: &[u8]) {
        self.role = None;
        let seen = match (self.depth, &mut self.seen) {
            (1, [at_top, _]) => at_top,
            (2, [_, in_options]) if self.is_in_options => in_options,
            _ => return,
        };
        // Servers in Go read a name in any case, and others do not. So it counts as a repeat, and for no more.
        let is_it = |(_, (known, role)): &(_, &(&str, Role))| {
            equal_to_go(name, known)
                && (self.depth == 1 || *role == Role::Maximum || known.starts_with("candidate"))
        };
        let Some((place, &(known, role))) = MEMBERS.iter().enumerate().find(is_it) else {
            return;
        };
        if *seen & 1 << place != 0 && !matches!(role, Role::Stream | Role::ResponseMode) {
            self.repeated.get_or_insert(known);
        }
        *seen |= 1 << place;
        self.role = (name == known.as_bytes()).then_some(role);
    }

    fn wants_text(&self) -> bool {
        match self.role {
            Some(role) => !matches!(role, Role::Prompts | Role::Messages),
            None => self.is_in_list() == Some(Role::Prompts),
        }
    }

    fn text(&mut self, text: &[u8]) {
        let Some(role) = self.role.take() else {
            self.prompts += u64::from(self.is_in_list() == Some(Role::Prompts));
            return;
        };
        let text = String::from_utf8_lossy(text);
        // Servers take 0 and -1 for no maximum.
        let count = Seen::Text(&text).as_count().filter(|&count| count > 0);
        match role {
            Role::Model => self.model = model_name(&text),
            Role::Maximum => self.maximum = self.maximum.max(count),
            Role::Choices => self.choices = self.choices.max(count),
            Role::ResponseMode => self.response_mode = Some(text == "streaming"),
            // OpenAI serves a request for `fast` as `priority`.
            Role::ServiceTier if text == "fast" => self.service_tier = "priority".into(),
            Role::ServiceTier => self.service_tier = tier_name(&text).unwrap_or_default(),
            Role::Speed => self.speed = tier_name(&text).unwrap_or_default(),
            Role::Options | Role::Prompts | Role::Messages | Role::Stream => {}
        }
    }

    fn word(&mut self, word: &[u8]) {
        match (self.role, word) {
            (Some(Role::Stream), b"true" | b"false") => self.stream = Some(word == b"true"),
            // The speed of speech is a number.
            (None | Some(Role::Speed), _) | (_, b"true" | b"false" | b"null") => {}
            (_, number) => self.text(number),
        }
    }

    fn open(&mut self, is_object: bool) {
        let role = self.role.take();
        self.prompts += u64::from(!is_object && self.is_in_list().is_some());
        self.depth += 1;
        if self.depth == 2 {
            self.list =
                role.filter(|role| !is_object && matches!(role, Role::Prompts | Role::Messages));
        }
        if let (2, [_, in_options]) = (self.depth, &mut self.seen) {
            (self.is_in_options, *in_options) = (is_object && role == Some(Role::Options), 0);
        }
    }

    fn close(&mut self) {
        (self.depth, self.role) = (self.depth.saturating_sub(1), None);
    }
}

/// Go also takes a long s and the sign for kelvin for their ASCII letters.
fn equal_to_go(name: &[u8], known: &str) -> bool {
    let unfolded = || {
        String::from_utf8_lossy(name)
            .replace('ſ', "s")
            .replace('\u{212a}', "k")
    };
    name.eq_ignore_ascii_case(known.as_bytes())
        || (name.len() > known.len() && !name.is_ascii() && unfolded().eq_ignore_ascii_case(known))
}

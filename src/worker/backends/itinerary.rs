//! The backends that one call is to ask, in order, and how Envoy and the worker speak of them.

use std::rc::Rc;

use super::load::OpenCall;
use crate::headers::Headers;
use crate::policy::{Backend, Lineup};
use crate::time::Time;

/// Holds the names, with spaces between. Envoy's route sets it from [`ITINERARY_PROPERTY`] for a client's request,
/// because a property cannot be forged, and can still be set when the headers have left the filter.
pub const ITINERARY_HEADER: &str = "ragweir-itinerary";
pub const ITINERARY_PROPERTY: &str = "ragweir_itinerary";
/// In a response, it begins with the name of the backend that gave it.
pub const BACKEND_HEADER: &str = "ragweir-backend";

pub struct Itinerary {
    stops: Vec<Rc<Backend>>,
    lineup: Rc<Lineup>,
    began: Time,
    /// Which of them has answered.
    answered: Option<usize>,
    /// Until then, the call counts as load on the first.
    open: Option<OpenCall>,
}

/// How far a call has got.
pub struct Journey<'a> {
    /// All but the last have refused it.
    pub asked: &'a [Rc<Backend>],
    pub refusals: &'a [u16],
    pub began: Time,
}

impl Itinerary {
    pub(super) fn new(
        stops: Vec<Rc<Backend>>,
        lineup: Rc<Lineup>,
        open: OpenCall,
        began: Time,
    ) -> Self {
        Self {
            stops,
            lineup,
            began,
            answered: None,
            open: Some(open),
        }
    }

    /// `None` on a route with one backend, to which Envoy goes directly.
    pub fn header_value(&self) -> Option<String> {
        let names = || Vec::from_iter(self.stops.iter().map(|backend| &*backend.name)).join(" ");
        self.lineup.has_several().then(names)
    }

    /// The one that has answered, or else the one that was asked first.
    pub fn backend(&self) -> Option<&Rc<Backend>> {
        self.stops.get(self.answered.unwrap_or(0))
    }

    /// How many backends have been asked, as far as that is known.
    pub fn attempts(&self) -> usize {
        self.answered.unwrap_or(0) + 1
    }

    /// `None` if the response does not say who gave it, or is not the first.
    pub(super) fn arrive(&mut self, headers: &Headers) -> Option<Journey<'_>> {
        let place = match self.lineup.has_several() {
            _ if self.answered.is_some() => return None,
            false => 0,
            true => {
                let name = headers
                    .first(BACKEND_HEADER)?
                    .split(|&byte| byte == b' ')
                    .next()?;
                self.stops
                    .iter()
                    .position(|backend| backend.name.as_bytes() == name)?
            }
        };
        self.answered = Some(place);
        Some(Journey {
            asked: self.stops.get(..=place)?,
            refusals: &self.lineup.refusals,
            began: self.began,
        })
    }

    pub(super) fn count_as(&mut self, open: Option<OpenCall>) {
        self.open = open;
    }
}

//! What each model's calls cost.

mod price;
mod rates;
mod written;

use std::collections::BTreeMap;
use std::rc::Rc;

use wildmatch::WildMatch;

pub use self::price::{Price, is_standard_tier};
pub use self::written::WrittenPrice;
use super::error::{Fault, Location};

#[derive(Clone, Debug, Default)]
pub struct Prices {
    /// In lower case.
    by_name: BTreeMap<String, Rc<Price>>,
    patterns: Vec<(WildMatch, Rc<Price>)>,
    /// That of a bare `*`.
    for_others: Option<Rc<Price>>,
    highest: Rc<Price>,
}

impl Prices {
    pub fn validate(written: Vec<WrittenPrice>) -> Result<Self, Fault> {
        let (mut prices, mut highest) = (Self::default(), Price::default());
        for (index, written) in written.iter().enumerate() {
            let at = Location::default().field("prices").item(index);
            let price = Rc::new(written.validate(&at)?);
            highest.raise_to(&price);
            let is_reachable = prices.add(&written.model.trim().to_lowercase(), price);
            let problem = "an earlier price matches all of these models";
            let fix = "move this one above it, or remove one of the two";
            at.field("model").require(is_reachable, problem, fix)?;
        }
        prices.highest = Rc::new(highest);
        Ok(prices)
    }

    /// Says whether any call can get it.
    fn add(&mut self, model: &str, price: Rc<Price>) -> bool {
        if model == "*" {
            return self.for_others.replace(price).is_none();
        }
        if !model.contains(['*', '?']) {
            return self.by_name.insert(model.to_owned(), price).is_none();
        }
        let is_hidden = !model.contains('?') && self.by_pattern(model).is_some();
        self.patterns.push((WildMatch::new(model), price));
        !is_hidden
    }

    pub fn are_empty(&self) -> bool {
        self.by_name.is_empty() && self.patterns.is_empty() && self.for_others.is_none()
    }

    /// `asked` is empty if it is the same as `model`.
    pub fn of(&self, model: &str, asked: &str) -> Option<&Rc<Price>> {
        let named = |name: &str| {
            let name = Some(name.to_lowercase()).filter(|name| !name.is_empty())?;
            (self.by_name.get(&name))
                .or_else(|| self.by_name.get(without_date(&name)?))
                .or_else(|| self.by_pattern(&name))
        };
        (named(model).or_else(|| named(asked))).or(self.for_others.as_ref())
    }

    fn by_pattern(&self, name: &str) -> Option<&Rc<Price>> {
        let mut patterns = self.patterns.iter();
        Some(&patterns.find(|(pattern, _)| pattern.matches(name))?.1)
    }

    /// For a model that is not known, which must never be the cheaper for it.
    pub fn highest(&self) -> &Rc<Price> {
        &self.highest
    }
}

/// As OpenAI, Anthropic and Vertex AI append one.
fn without_date(name: &str) -> Option<&str> {
    ["-2000-00-00", "-20000000", "@20000000"]
        .iter()
        .find_map(|shape| {
            let (stem, end) = name.split_at_checked(name.len().checked_sub(shape.len())?)?;
            let fits =
                |(byte, like): (u8, u8)| byte == like || (like == b'0' && byte.is_ascii_digit());
            end.bytes().zip(shape.bytes()).all(fits).then_some(stem)
        })
}

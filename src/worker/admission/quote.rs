//! The most that a call can cost, from its request alone.

use std::rc::Rc;

use ragweir_protocol::Amount;

use crate::answer::is_anthropics;
use crate::body::Demands;
use crate::denial::Denial;
use crate::policy::{Price, Prices, Tool};
use crate::worker::info::RequestInfo;

/// For a request that sets no bound on them.
const USUAL_TOOL_USES: u64 = 20;

/// In trillionths of a budget's unit.
#[derive(Default)]
pub struct Quote {
    /// For the text of the prompt, and one use of each tool.
    known: u128,
    /// For each token of output.
    per_token: u128,
    /// For all that the provider may add to the prompt, and for further uses of tools.
    unseen: u128,
}

impl Quote {
    pub fn in_tokens(info: &RequestInfo) -> Self {
        let of = |tokens| Amount::of_count(tokens).in_trillionths();
        Self {
            known: of(most_input(info)),
            per_token: of(1),
            unseen: of(info.forecast().unseen.into()),
        }
    }

    /// Fails if the request could get something that has no price.
    pub fn in_money(info: &RequestInfo, prices: &Prices) -> Result<Self, Denial> {
        if info.is_deferred {
            return Err(Denial::Unchargeable);
        }
        let demands = &*info.demands();
        let of = |model: &Rc<str>| {
            prices
                .of(model, "")
                .ok_or_else(|| Denial::Unpriced(model.clone()))
        };
        let price = info.model.as_ref().map_or(Ok(prices.highest()), of)?;
        let mut quote = Self::of_tools(price, demands);
        check(price, demands, info.model.clone().unwrap_or_default())?;
        quote.add_run(price, demands, info);
        for model in &demands.models {
            quote.add_run(of(model)?, demands, info);
        }
        Ok(quote)
    }

    fn of_tools(price: &Price, demands: &Demands) -> Self {
        let searches = demands.tools.contains(&Tool::WebSearch);
        let fees = demands
            .tools
            .iter()
            .copied()
            .chain(searches.then_some(Tool::GroundedPrompt));
        let known = fees.map(|tool| u128::from(price.of_tool(tool))).sum();
        let further = demands
            .most_uses
            .unwrap_or(USUAL_TOOL_USES)
            .saturating_sub(1);
        Self {
            known,
            per_token: 0,
            unseen: known.saturating_mul(further.into()),
        }
    }

    fn add_run(&mut self, price: &Price, demands: &Demands, info: &RequestInfo) {
        let writes = demands.writes_cache
            && is_anthropics(info.route.api, info.model.as_deref().unwrap_or_default());
        let input = most_input(info);
        let [seen, all] =
            [input, input.saturating_add(info.forecast().unseen.into())].map(|prompt| {
                let [for_input, for_output] = price
                    .dearest(prompt, &demands.service_tier, &demands.speed, writes)
                    .map(u128::from);
                (for_input * u128::from(prompt), for_output)
            });
        self.known = self.known.saturating_add(seen.0);
        self.per_token = self.per_token.saturating_add(seen.1);
        // What is added may make the prompt long, and its output dearer too.
        let dearer_output = all.1.saturating_sub(seen.1) * u128::from(info.forecast().output);
        self.unseen = (self.unseen.saturating_add(all.0.saturating_sub(seen.0)))
            .saturating_add(dearer_output);
    }

    /// What must be left for the call to be made, and what it holds if so much is left.
    pub fn least_and_most(&self, info: &RequestInfo) -> (Amount, Amount) {
        let forecast = info.forecast();
        let seen =
            (self.per_token.saturating_mul(forecast.output.into())).saturating_add(self.known);
        let most = Amount::of_trillionths(seen.saturating_add(self.unseen));
        match forecast.names_maximum {
            true => (Amount::of_trillionths(seen), most),
            false => (most.min(Amount::LEAST), most),
        }
    }

    /// The largest maximum with which the request would fit a budget of this size.
    pub fn largest_maximum(&self, size: Amount, info: &RequestInfo) -> Option<u64> {
        let each = self
            .per_token
            .saturating_mul(info.forecast().choices.into());
        let tokens = size
            .in_trillionths()
            .checked_sub(self.known)?
            .checked_div(each)?;
        tokens.try_into().ok().filter(|&tokens| tokens > 0)
    }
}

/// The estimate of a prompt can be little more than half of its true count.
fn most_input(info: &RequestInfo) -> u64 {
    let prompt = info.forecast().prompt;
    prompt.saturating_add(prompt.saturating_sub(info.route.context_tokens))
}

fn check(price: &Price, demands: &Demands, model: Rc<str>) -> Result<(), Denial> {
    let mut tiers = [&demands.service_tier, &demands.speed].into_iter();
    let tier = tiers.find(|tier| !tier.is_empty() && !price.covers_tier(tier));
    let tool = demands.tools.iter().find(|&&tool| !price.covers_tool(tool));
    let (kind, name) = match (tier, tool) {
        (Some(tier), _) => ("tier", tier.clone()),
        (None, Some(tool)) => ("tool", <&str>::from(tool).into()),
        (None, None) => return Ok(()),
    };
    Err(Denial::PartlyUnpriced { model, kind, name })
}

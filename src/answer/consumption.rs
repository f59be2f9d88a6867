//! What a call that is over has used, in the terms of the provider's bill.

use ragweir_protocol::Consumption;

use super::cost::{Cost, Evidence};
use super::findings::Findings;
use super::{Coding, Finish, Watcher};
use crate::body::Demands;
use crate::forecast::Forecast;
use crate::policy::{Api, Tool, is_standard_tier};

impl Watcher {
    fn evidence(&self) -> Evidence<'_> {
        Evidence {
            expected: self.expected,
            status: self.status,
            is_stream: self.framing.is_stream(&self.findings),
            is_complete: self.finish == Some(Finish::Complete),
            size: self.size,
            is_unreadable: matches!(self.coding, Coding::Unreadable),
            findings: &self.findings,
        }
    }

    pub fn cost(&self, forecast: Forecast) -> Cost {
        let of_body = || self.evidence().cost(&self.route.reading, forecast);
        self.tokens_in_head.map_or_else(of_body, Cost::Reported)
    }

    /// Whether the count of its output never came, on an API that gives one.
    pub(crate) fn lacks_usage(&self) -> bool {
        self.tokens_in_head.is_none() && self.evidence().lacks_usage(&self.route.reading)
    }

    /// How the `total` that the call is charged divides. `asked` is the request's model.
    pub fn consumption(
        &self,
        total: u64,
        forecast: Forecast,
        asked: &str,
        demands: &Demands,
    ) -> Consumption {
        let Findings {
            breakdown, tools, ..
        } = &self.findings;
        let model = breakdown.model.as_deref().unwrap_or(asked);
        let tiers = [
            breakdown.speed.as_deref().unwrap_or(&demands.speed),
            (breakdown.service_tier.as_deref()).unwrap_or(&demands.service_tier),
        ];
        let tier = tiers
            .into_iter()
            .find(|tier| !tier.is_empty() && !is_standard_tier(tier));
        let mut whole = Consumption {
            model: model.to_owned(),
            asked_model: if model == asked { "" } else { asked }.to_owned(),
            tokens: breakdown.split(total, self.input(total, forecast)),
            tier: tier.unwrap_or_default().to_owned(),
            tools: tools.uses(&self.route.reading, |tool| {
                demands.tools.contains(&tool)
                    || (tool == Tool::WebSearch && model.contains("-search-"))
            }),
            runs: Vec::new(),
            is_anthropics: is_anthropics(self.route.api, model),
        };
        if total == 0 {
            whole.tools.clear();
        }
        if whole
            .tools
            .iter()
            .any(|used| used.tool == <&str>::from(Tool::WebSearch))
        {
            whole.tokens.input = whole.tokens.input.saturating_sub(breakdown.search_results);
        }
        let listed = breakdown.runs.iter().map(|run| run.tokens.total());
        if breakdown.runs.len() > 1 && listed.fold(0, u64::saturating_add) == total {
            whole.runs = complete(&breakdown.runs, &whole);
        }
        whole
    }

    fn input(&self, total: u64, forecast: Forecast) -> u64 {
        let (usage, reports) = (&self.findings.usage, &self.route.reading.usage);
        let input = usage.input(reports).max(self.findings.breakdown.input);
        match (input, usage.reported(reports)) {
            _ if self.tokens_in_head.is_some() => total,
            (0, Some(reported)) if !reported.lacks_input => {
                total.saturating_sub(self.findings.output_tokens())
            }
            (0, _) => forecast.prompt,
            (input, _) => input,
        }
    }
}

/// Other providers and proxies serve Anthropic's models under OpenAI's API.
pub fn is_anthropics(api: Api, model: &str) -> bool {
    api == Api::AnthropicMessages || model.contains("claude")
}

/// Runs of the answer's own model get its tier, and the first of them its tools and its count of reasoning.
fn complete(runs: &[Consumption], whole: &Consumption) -> Vec<Consumption> {
    let (mut tools, mut reasoning) = (whole.tools.clone(), whole.tokens.reasoning);
    let complete = |run: &Consumption| {
        let mut tokens = run.tokens;
        if !["", &whole.model, &whole.asked_model].contains(&&*run.model) {
            return Consumption {
                is_anthropics: whole.is_anthropics,
                ..run.clone()
            };
        }
        tokens.reasoning = reasoning.min(tokens.output);
        (tokens.output, reasoning) = (
            tokens.output - tokens.reasoning,
            reasoning - tokens.reasoning,
        );
        Consumption {
            tokens,
            tools: std::mem::take(&mut tools),
            ..whole.clone()
        }
    };
    runs.iter().map(complete).collect()
}

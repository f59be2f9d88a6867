//! What a backend call cost.

use super::expected::Expected;
use super::findings::Findings;
use crate::forecast::Forecast;
use crate::policy::{Purpose, Reading};
use crate::tokens::tokens_in;

/// In LLM tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// The model did not run.
    Nothing,
    Reported(u64),
    /// In whole or in part.
    Estimated(u64),
    /// Nothing shows how far the model got, or it is still at work.
    Reservation,
}

impl Cost {
    pub fn tokens(self) -> Option<u64> {
        match self {
            Self::Nothing => Some(0),
            Self::Reported(tokens) | Self::Estimated(tokens) => Some(tokens),
            Self::Reservation => None,
        }
    }
}

/// A response, as far as it came.
pub(super) struct Evidence<'a> {
    pub expected: Expected,
    pub status: u16,
    pub is_stream: bool,
    /// Its body ended as HTTP says that it should.
    pub is_complete: bool,
    pub size: u64,
    /// Its body could not be decoded.
    pub is_unreadable: bool,
    pub findings: &'a Findings,
}

impl Evidence<'_> {
    pub fn cost(&self, reading: &Reading, forecast: Forecast) -> Cost {
        if self.findings.signs.ran && self.expected.purpose != Purpose::Free {
            // What it generated is quoted in the error, which is little else.
            let output = tokens_in(self.size).max(self.findings.output_tokens());
            return Cost::Estimated(forecast.prompt.saturating_add(output.min(forecast.output)));
        }
        if self.expected.purpose == Purpose::Free || !(200..300).contains(&self.status) {
            return Cost::Nothing;
        }
        let Some(reported) = self.findings.usage.reported(&reading.usage) else {
            return self.estimate(forecast);
        };
        let output = match (reported.lacks_output, self.is_final()) {
            (true, _) => self.findings.output_tokens(),
            (false, true) => 0,
            (false, false) => self.findings.unreported_tokens(),
        };
        let input = if reported.lacks_input {
            forecast.prompt
        } else {
            0
        };
        let seen = (forecast.prompt).saturating_add(self.findings.output_tokens());
        let shortfall = match self.findings.signs.underreports {
            true => seen.saturating_sub(reported.tokens),
            false => 0,
        };
        match input.saturating_add(output).max(shortfall) {
            0 => Cost::Reported(reported.tokens),
            more => Cost::Estimated(reported.tokens.saturating_add(more)),
        }
    }

    /// Whether the model may have generated more than the answer has shown or reported, as when it reasons.
    pub fn lacks_usage(&self, reading: &Reading) -> bool {
        let Findings { signs, usage, .. } = self.findings;
        let has_run = (200..300).contains(&self.status) && !signs.failed;
        if reading.usage.is_empty() || !has_run || signs.pending || self.status == 202 {
            return false;
        }
        let Some(reported) = usage.reported(&reading.usage) else {
            return true;
        };
        // A running total that has kept up with the text will do.
        let (output, text) = (
            reported.tokens.saturating_sub(usage.input(&reading.usage)),
            self.findings.output_tokens(),
        );
        let is_current = text > 0 && self.findings.unreported_tokens() == 0 && output >= text / 2;
        !self.is_final() && !is_current
    }

    fn is_final(&self) -> bool {
        self.is_complete && (self.findings.signs.done || !self.is_stream)
    }

    fn estimate(&self, forecast: Forecast) -> Cost {
        let Findings { signs, usage, .. } = self.findings;
        let is_doubtful = self.expected.purpose == Purpose::Unknown || usage.is_zero();
        let is_free = signs.free || (signs.ungenerated && !self.expected.prepares);
        let did_not_run = signs.failed || is_free || (self.is_complete && is_doubtful);
        let output = match self.is_unreadable {
            _ if signs.pending || self.status == 202 => return Cost::Reservation,
            true => tokens_in(self.size).max(forecast.output),
            false if did_not_run && !signs.generated => return Cost::Nothing,
            false if self.is_complete || self.is_stream => self.findings.output_tokens(),
            false => return Cost::Reservation,
        };
        Cost::Estimated(forecast.prompt.saturating_add(output))
    }
}

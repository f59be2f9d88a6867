//! The price of one token of each kind, and what stands in for one that is not written.

use ragweir_protocol::TokenSplit;

/// In trillionths.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    pub each: u64,
    /// Nobody wrote it, so the provider's may differ.
    pub is_default: bool,
}

/// With `Option<u64>`, those that a policy has written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates<T = Rate> {
    pub input: T,
    pub cached_input: T,
    /// For the shorter lifetime and for the longer.
    pub cache_write: [T; 2],
    pub anthropics_cache_write: [T; 2],
    pub audio_input: T,
    pub output: T,
    pub reasoning: T,
    pub audio_output: T,
}

impl Rate {
    fn or_default(written: Option<u64>, default: u64) -> Self {
        Self {
            each: written.unwrap_or(default),
            is_default: written.is_none(),
        }
    }

    /// It rises or falls as another rate does.
    fn times(self, new: Self, old: Self) -> u64 {
        match u128::from(old.each) {
            0 => self.each,
            old => (u128::from(self.each) * u128::from(new.each))
                .div_ceil(old)
                .try_into()
                .unwrap_or(u64::MAX),
        }
    }
}

impl Rates {
    pub fn standard(written: Rates<Option<u64>>) -> Self {
        let exact = |each| Rate::or_default(Some(each), 0);
        let input = written.input.unwrap_or(0);
        let output = written.output.unwrap_or(input);
        let [short, long] = written.cache_write;
        let anthropics = Rate::or_default(short, input.saturating_add(input.div_ceil(4)));
        let for_an_hour = input.saturating_mul(2).max(anthropics.each);
        Self {
            input: exact(input),
            cached_input: Rate::or_default(written.cached_input, input),
            cache_write: [
                Rate::or_default(short, input),
                Rate::or_default(long, short.unwrap_or(input)),
            ],
            anthropics_cache_write: [anthropics, Rate::or_default(long, for_an_hour)],
            audio_input: Rate::or_default(written.audio_input, input),
            output: exact(output),
            reasoning: exact(written.reasoning.unwrap_or(output)),
            audio_output: Rate::or_default(written.audio_output, output),
        }
    }

    /// For a tier or a long prompt. What is not written keeps its ratio to `input`, or to `output`.
    pub fn varied(&self, written: Rates<Option<u64>>) -> Self {
        let input = Rate::or_default(written.input, self.input.each);
        let like_input =
            |written, rate: Rate| Rate::or_default(written, rate.times(input, self.input));
        let writes = |[short, long]: [Rate; 2]| {
            let [written_short, written_long] = written.cache_write;
            [
                like_input(written_short, short),
                like_input(written_long, long),
            ]
        };
        let output = like_input(written.output, self.output);
        let like_output =
            |written, rate: Rate| Rate::or_default(written, rate.times(output, self.output));
        Self {
            input,
            cached_input: like_input(written.cached_input, self.cached_input),
            cache_write: writes(self.cache_write),
            anthropics_cache_write: writes(self.anthropics_cache_write),
            audio_input: like_input(written.audio_input, self.audio_input),
            output,
            reasoning: match written.reasoning {
                None if self.reasoning.each == self.output.each => output,
                written => like_output(written, self.reasoning),
            },
            audio_output: like_output(written.audio_output, self.audio_output),
        }
    }

    fn each_mut(&mut self) -> impl Iterator<Item = &mut Rate> {
        let singles = [
            &mut self.input,
            &mut self.cached_input,
            &mut self.audio_input,
            &mut self.output,
            &mut self.reasoning,
            &mut self.audio_output,
        ];
        (singles.into_iter().chain(&mut self.cache_write)).chain(&mut self.anthropics_cache_write)
    }

    /// Each rises as it does from `old` to `new`, which is a guess.
    pub fn rising_like(mut self, mut old: Self, mut new: Self) -> Self {
        for (rate, (old, new)) in self.each_mut().zip(old.each_mut().zip(new.each_mut())) {
            *rate = Rate::or_default(None, rate.times(*new, *old));
        }
        self
    }

    /// The result is no model's, and so a guess.
    pub fn raise_to(&mut self, mut other: Self) {
        for (rate, other) in self.each_mut().zip(other.each_mut()) {
            *rate = Rate::or_default(None, rate.each.max(other.each));
        }
    }

    fn writes(&self, is_anthropics: bool) -> [Rate; 2] {
        match is_anthropics {
            true => self.anthropics_cache_write,
            false => self.cache_write,
        }
    }

    /// Each count with its rate.
    pub fn of(&self, tokens: &TokenSplit, is_anthropics: bool) -> [(u64, Rate); 8] {
        let [write, write_long] = self.writes(is_anthropics);
        [
            (tokens.input, self.input),
            (tokens.cached_input, self.cached_input),
            (tokens.cache_write, write),
            (tokens.cache_write_long, write_long),
            (tokens.audio_input, self.audio_input),
            (tokens.output, self.output),
            (tokens.reasoning, self.reasoning),
            (tokens.audio_output, self.audio_output),
        ]
    }

    /// For a token of input, and for one of output.
    pub fn dearest(&self, is_anthropics: bool) -> [u64; 2] {
        let [write, write_long] = self.writes(is_anthropics);
        let most = |rates: &[Rate]| rates.iter().map(|rate| rate.each).max().unwrap_or(0);
        [
            most(&[
                self.input,
                self.cached_input,
                write,
                write_long,
                self.audio_input,
            ]),
            most(&[self.output, self.reasoning, self.audio_output]),
        ]
    }
}

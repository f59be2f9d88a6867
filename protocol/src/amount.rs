//! Exact decimal amounts: of money, and of the tokens and requests that a budget counts.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use prost::Message;

const ONE: u128 = 1_000_000_000_000;
const DECIMALS: usize = 12;
/// Redis's Lua has only doubles, which hold each part exactly up to here.
const LARGEST_WHOLE: u128 = 1 << 52;

/// Sums stop at the largest amount, and differences at zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Amount {
    #[prost(uint64, tag = "1")]
    pub whole: u64,
    #[prost(uint64, tag = "2")]
    pub trillionths: u64,
}

impl Amount {
    pub const ZERO: Self = Self {
        whole: 0,
        trillionths: 0,
    };

    pub const LEAST: Self = Self {
        whole: 0,
        trillionths: 1,
    };

    pub fn of_count(count: u64) -> Self {
        Self {
            whole: count.min(LARGEST_WHOLE as u64),
            trillionths: 0,
        }
    }

    pub fn of_trillionths(count: u128) -> Self {
        Self {
            whole: (count / ONE).min(LARGEST_WHOLE) as u64,
            trillionths: (count % ONE) as u64,
        }
    }

    pub fn in_trillionths(self) -> u128 {
        u128::from(self.whole) * ONE + u128::from(self.trillionths)
    }

    pub fn tenth(self) -> Self {
        Self::of_trillionths(self.in_trillionths() / 10)
    }

    /// Digits, with at most twelve after a point.
    pub fn parse(text: &str) -> Option<Self> {
        let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
        let digits = format!("{whole}{:0<DECIMALS$}", decimals.trim_end_matches('0'));
        let is_plain = text.bytes().any(|byte| byte.is_ascii_digit())
            && digits.bytes().all(|byte| byte.is_ascii_digit());
        let count: u128 = digits.parse().ok()?;
        (is_plain && digits.len() == whole.len() + DECIMALS && count / ONE < LARGEST_WHOLE)
            .then(|| Self::of_trillionths(count))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:0DECIMALS$}", self.whole, self.trillionths);
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::of_trillionths(self.in_trillionths() + other.in_trillionths())
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::of_trillionths(self.in_trillionths().saturating_sub(other.in_trillionths()))
    }
}

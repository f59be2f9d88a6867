//! One budget as a gateway knows it, in memory that all of its workers share and that outlasts a reload.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use ragweir_protocol::{Amount, Balance, HOLD, ShortDigest};

use crate::time::Time;

/// The host cannot delete from that memory, so records are hashed into a fixed table.
pub const BUDGET_SLOTS: u16 = 8192;
/// Beyond these, a slot forgets the record that was used longest ago and has no call open.
const RECORDS_IN_A_SLOT: usize = 4;

pub trait GatewayMemory {
    /// Replaces what a slot holds, which is nothing at first. `change` runs again if another worker came between.
    fn update(&self, slot: u16, change: &mut dyn FnMut(&[u8]) -> Vec<u8>);
}

#[derive(Message)]
struct Slot {
    /// The most recently used comes last.
    #[prost(message, repeated, tag = "1")]
    records: Vec<Record>,
}

/// Times are in µs, on the clock that the workers share.
#[derive(Clone, Message)]
pub struct Record {
    #[prost(bytes = "bytes", tag = "1")]
    budget: Bytes,
    /// The most that Redis has shown, and all that this gateway has used since.
    #[prost(message, required, tag = "2")]
    pub spent: Amount,
    /// What Redis last held for other gateways' calls.
    #[prost(message, required, tag = "3")]
    pub held_elsewhere: Amount,
    #[prost(message, repeated, tag = "4")]
    open: Vec<OpenCalls>,
    /// From when `spent` counts.
    #[prost(uint64, tag = "5")]
    since: u64,
    /// `None` until Redis has shown this period.
    #[prost(uint64, optional, tag = "6")]
    resets_at: Option<u64>,
    /// A balance that was opened before this is of an earlier period.
    #[prost(uint64, tag = "7")]
    opened_ms: u64,
}

/// What one worker's open calls can cost. It lapses if that worker has crashed.
#[derive(Clone, Message)]
struct OpenCalls {
    #[prost(fixed64, tag = "1")]
    worker: u64,
    #[prost(message, required, tag = "2")]
    cost: Amount,
    #[prost(uint64, tag = "3")]
    lapses_at: u64,
}

impl Record {
    /// Reads a budget's record as of `now`, lets `change` at it, and writes it back, all as one step.
    pub fn update<T>(
        memory: &dyn GatewayMemory,
        budget: ShortDigest,
        now: Time,
        mut change: impl FnMut(&mut Self) -> T,
    ) -> Option<T> {
        let ([high, low, ..], mut result) = (budget, None);
        memory.update(
            u16::from_be_bytes([high, low]) % BUDGET_SLOTS,
            &mut |bytes| {
                let mut records = Slot::decode(bytes).unwrap_or_default().records;
                records.iter_mut().for_each(|record| record.age(now));
                let found = records
                    .extract_if(.., |record| *record.budget == budget)
                    .next();
                let mut record = found.unwrap_or_else(|| Self {
                    budget: Bytes::copy_from_slice(&budget),
                    since: now.micros(),
                    ..Self::default()
                });
                result = Some(change(&mut record));
                if records.len() >= RECORDS_IN_A_SLOT {
                    records
                        .extract_if(.., |record| record.open.is_empty())
                        .next();
                }
                records.push(record);
                Slot { records }.encode_to_vec()
            },
        );
        result
    }

    fn age(&mut self, now: Time) {
        self.open.retain(|calls| now.micros() < calls.lapses_at);
        if let Some(ended) = self.resets_at.take_if(|end| *end <= now.micros()) {
            (self.spent, self.held_elsewhere) = (Amount::ZERO, Amount::ZERO);
            (self.since, self.opened_ms) = (ended, self.opened_ms + 1);
        }
    }

    /// Redis read the balance at some time since it was `asked` for.
    pub fn learn(&mut self, balance: &Balance, asked: Time, now: Time) {
        if balance.opened_ms < self.opened_ms {
            return;
        }
        let resets_at = now + Duration::from_millis(balance.resets_in_ms);
        let began = resets_at - Duration::from_millis(balance.period_ms) - now.since(asked);
        let is_afresh = match self.resets_at {
            Some(_) => balance.opened_ms > self.opened_ms,
            None => self.since < began.micros(),
        };
        if is_afresh {
            (self.spent, self.since) = (Amount::ZERO, began.micros());
        }
        self.spent = self.spent.max(balance.spent);
        self.held_elsewhere = balance.held - self.open();
        (self.resets_at, self.opened_ms) = (Some(resets_at.micros()), balance.opened_ms);
    }

    /// A call counts in the period in which it was admitted.
    pub fn spend(&mut self, amount: Amount, admitted: Time) {
        if admitted.micros() >= self.since {
            self.spent += amount;
        }
    }

    /// What all of this gateway's open calls can cost.
    pub fn open(&self) -> Amount {
        self.open
            .iter()
            .fold(Amount::ZERO, |sum, calls| sum + calls.cost)
    }

    pub fn set_open(&mut self, worker: u64, cost: Amount, now: Time) {
        self.open.retain(|calls| calls.worker != worker);
        let lapses_at = (now + HOLD).micros();
        self.open.extend((cost > Amount::ZERO).then_some(OpenCalls {
            worker,
            cost,
            lapses_at,
        }));
    }

    /// `None` unless Redis has shown this period.
    pub fn resets_in(&self, now: Time) -> Option<Duration> {
        Some(Duration::from_micros(
            self.resets_at?.saturating_sub(now.micros()),
        ))
    }
}

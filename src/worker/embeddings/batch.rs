//! What is known of the inputs of one batch of embeddings, as the bridge's pages come in.

use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{
    Answer, Digest, FULL_BATCH, FetchItems, Found, Header, ITEMS_IN_A_PAGE, Item, ItemPage,
    LARGE_ANSWER, LARGEST_ITEM, Lifetimes, millis,
};

use crate::items::{self, Inputs};
use crate::memory::ANSWER_BYTES;
use crate::outcome::Miss;
use crate::pool::{Loan, Pool};
use crate::time::Time;
use crate::worker::cache::{CachedAnswer, Caches, Spaces, Vouch, Vouched};
use crate::worker::info::RequestInfo;

/// About what is kept for an input beside its vector, which a request of a few bytes can cause.
const BYTES_FOR_AN_INPUT: usize = 128;
/// Until one has been seen, a vector is taken to have 3,072 numbers with a line each.
const UNKNOWN_VECTOR: usize = 96 << 10;

pub struct EmbeddingBatch {
    /// By their index among the distinct inputs. One that is not known has no vector.
    pub items: Vec<Item>,
    /// The first page's, which is before any backend call.
    pub read: Option<Vouch>,
    /// Of the distinct inputs, those that the backend is sent.
    pub asked: Vec<usize>,
    /// The backend gets another body than the client sent, so its answer has to be joined.
    pub is_edited: bool,
    /// About what the backend will send.
    pub reply_bytes: usize,
    edited_body: Option<(Bytes, Loan)>,
    head: Option<Answer>,
    loan: Loan,
}

/// What a batch needs next.
pub enum Next {
    Page(Box<EmbeddingBatch>, FetchItems),
    /// Every input is known.
    Hit(Vouched),
    Call(Box<EmbeddingBatch>, Miss),
    /// Its tenant has no room to join the vectors, and has not yet paid for any.
    NoRoom,
}

impl EmbeddingBatch {
    pub fn new(loan: Loan) -> Self {
        Self {
            items: Vec::new(),
            read: None,
            asked: Vec::new(),
            is_edited: false,
            reply_bytes: 0,
            edited_body: None,
            head: None,
            loan,
        }
    }

    /// `may_edit` if the backend can be sent another body than the client's.
    pub fn next(
        mut self: Box<Self>,
        inputs: &Inputs,
        info: &RequestInfo,
        may_edit: bool,
        (cache, pool): (&mut Caches, &Pool),
        now: Time,
    ) -> Next {
        if let Some(page) = self.next_page(inputs, info) {
            return Next::Page(self, page);
        }
        self.drop_outdated(inputs, &mut cache.spaces, now);
        if self.missing().is_empty() {
            let hit = self
                .make_room_to_join(inputs)
                .then(|| self.hit(inputs, info, now));
            let hit = hit.flatten().and_then(|hit| cache.vouch_for(&hit, info));
            return hit.map_or(Next::NoRoom, Next::Hit);
        }
        let each = cache.spaces.vector_bytes(&inputs.rest);
        if !self.plan(inputs, may_edit, each, pool.open(&info.tenant)) {
            return Next::NoRoom;
        }
        info.narrow_to(inputs.tokens(&self.asked).sum());
        let miss = match self.asked.len() < inputs.distinct.len() {
            _ if info.freshness.refetches() => Miss::NoCache,
            true => Miss::Partial,
            false => Miss::Absent,
        };
        Next::Call(self, miss)
    }

    /// `None` once all have been looked up. A refetch looks up none, and only reads the purge log.
    fn next_page(&mut self, inputs: &Inputs, info: &RequestInfo) -> Option<FetchItems> {
        if info.freshness.refetches() {
            self.items.resize(inputs.distinct.len(), Item::default());
        }
        let left = inputs
            .distinct
            .iter()
            .skip(self.items.len())
            .take(ITEMS_IN_A_PAGE);
        // A single input, as a search has, usually travels with other small commands.
        let each = if self.read.is_none() {
            LARGE_ANSWER
        } else {
            2 * LARGEST_ITEM
        };
        (left.len() > 0 || self.read.is_none()).then(|| FetchItems {
            most_bytes: FULL_BATCH.min(left.len() * each) as u32,
            keys: Bytes::from_iter(left.flat_map(|input| input.key)),
            ttl_ms: info.cache().map_or(0, |cache| millis(cache.ttl.0)),
        })
    }

    /// Says whether there was room for it.
    pub fn learn(&mut self, page: ItemPage, sent: Time, info: &RequestInfo) -> bool {
        let inputs = info.inputs.as_ref().filter(|_| self.read.is_none());
        let beside = inputs.map_or(0, |inputs| inputs.distinct_index.len() * BYTES_FOR_AN_INPUT);
        self.read.get_or_insert(Vouch::of_read(page.read, sent));
        self.head = self.head.take().or(page.head);
        let has_room = self.loan.grow(
            beside
                + page
                    .items
                    .iter()
                    .map(|item| item.vector.len())
                    .sum::<usize>(),
        );
        let suits = |item: &Item| {
            let (age, fresh_for) = (
                Duration::from_millis(item.age_ms),
                Duration::from_millis(item.fresh_ms),
            );
            // An earlier release stored blank ones.
            info.freshness.accepts(age, fresh_for) && !items::is_blank(&item.vector)
        };
        self.items.extend(
            page.items
                .into_iter()
                .map(|item| Some(item).filter(suits).unwrap_or_default()),
        );
        has_room
    }

    /// Vectors of a model that has since been replaced count as missing. Says whether there were any.
    pub fn drop_outdated(&mut self, inputs: &Inputs, spaces: &mut Spaces, now: Time) -> bool {
        let is_known = |item: &Item| !item.vector.is_empty();
        let newest = spaces.newest(
            inputs.rest,
            self.items.iter().filter(|item| is_known(item)),
            now,
        );
        let is_outdated = |item: &&mut Item| {
            is_known(item) && newest.as_ref().is_some_and(|space| !space.holds(item))
        };
        self.items
            .iter_mut()
            .filter(is_outdated)
            .map(std::mem::take)
            .count()
            > 0
    }

    pub fn missing(&self) -> Vec<usize> {
        let missing = self
            .items
            .iter()
            .enumerate()
            .filter(|(_, item)| item.vector.is_empty());
        missing.map(|(index, _)| index).collect()
    }

    /// Decides what the backend is asked for. Once it has been paid for a narrowed body, the reply must be joined,
    /// so the room for that is set aside now. Says whether the call can be made.
    fn plan(
        &mut self,
        inputs: &Inputs,
        may_edit: bool,
        vector_bytes: Option<usize>,
        mut room: Loan,
    ) -> bool {
        let (missing, all) = (self.missing(), inputs.distinct_index.len());
        let usual = UNKNOWN_VECTOR.min(ANSWER_BYTES * 9 / 10 / all.max(1));
        let each = vector_bytes.map_or(usual, |bytes| bytes + bytes / 8 + BYTES_FOR_AN_INPUT);
        // The body's copy comes from the same pool as the vectors.
        let whole = inputs.take_body();
        let most = ANSWER_BYTES.saturating_sub(whole.as_ref().map_or(0, |(body, _)| body.len()));
        let could_join = may_edit && missing.len() < all && each.saturating_mul(all) <= most;
        let whole = whole.filter(|_| could_join);
        let has_room = whole.is_some()
            && room.grow(each * missing.len())
            && self.loan.grow_to(each * (all - missing.len()));
        // Where only repeats would be spared, the client's own body will do.
        if could_join && !has_room && missing.len() < inputs.distinct.len() {
            return false;
        }
        let narrowed =
            |(whole, loan): (Vec<u8>, Loan)| Some((inputs.narrow(&whole, &missing)?.into(), loan));
        self.edited_body = whole.filter(|_| has_room).and_then(narrowed);
        self.is_edited = self.edited_body.is_some();
        self.asked = if self.is_edited {
            missing
        } else {
            inputs.distinct_index.clone()
        };
        self.reply_bytes = each.saturating_mul(self.asked.len());
        inputs.room.set(Some(room).filter(|_| self.is_edited));
        true
    }

    /// `None` if the backend gets the client's.
    pub fn take_edited_body(&mut self) -> Option<Bytes> {
        Some(self.edited_body.take()?.0)
    }

    /// Only a single input's key can stand for its reply.
    pub fn key(inputs: &Inputs) -> Option<Digest> {
        inputs
            .distinct
            .first()
            .filter(|_| inputs.distinct.len() == 1)
            .map(|input| input.key)
    }

    /// The reply once every vector is known, and what all its inputs have cost.
    pub fn join(&self, inputs: &Inputs, envelope: &[u8]) -> Option<(Bytes, u64)> {
        let item = |&index: &usize| self.items.get(index).filter(|item| !item.vector.is_empty());
        let items = inputs
            .distinct_index
            .iter()
            .map(item)
            .collect::<Option<Vec<_>>>()?;
        let body = items::join(
            inputs.shape,
            envelope,
            &Vec::from_iter(items.iter().map(|item| &*item.vector)),
        )?;
        Some((
            body.into(),
            items
                .iter()
                .map(|item| item.llm_tokens)
                .fold(0, u64::saturating_add),
        ))
    }

    /// Repeats can make the reply far larger than the vectors that are held. The watcher has room for those `asked`.
    pub fn make_room_to_join(&mut self, inputs: &Inputs) -> bool {
        let size = |&index: &usize| self.items.get(index).map_or(0, |item| item.vector.len());
        let size = inputs
            .distinct_index
            .iter()
            .map(size)
            .fold(0, usize::saturating_add);
        let asked: usize = self
            .asked
            .iter()
            .filter_map(|&index| Some(self.items.get(index)?.vector.len()))
            .sum();
        self.loan.grow_to(size.saturating_sub(asked))
    }

    /// If every input is known. It is as old as its oldest vector.
    fn hit(&self, inputs: &Inputs, info: &RequestInfo, now: Time) -> Option<CachedAnswer> {
        let mut answer = self.head.clone()?;
        let named = answer.consumption.take().unwrap_or_default();
        (answer.body, answer.llm_tokens) = self.join(
            inputs,
            items::envelope_of_hit(inputs.shape, &named.model).as_bytes(),
        )?;
        answer.consumption = Some(Box::new(named.of_input(answer.llm_tokens)));
        let no_tokens = |name: &str| Header {
            name: name.to_owned(),
            value: "0".to_owned(),
        };
        answer
            .headers
            .extend(info.route.tokens_header.as_deref().map(no_tokens));
        let age_ms = self.items.iter().map(|item| item.age_ms).max()?;
        let left_ms = self
            .items
            .iter()
            .map(|item| item.fresh_ms.saturating_sub(item.age_ms))
            .min()?;
        let lifetimes = Lifetimes {
            fresh_ms: age_ms.saturating_add(left_ms),
            ..Lifetimes::default()
        };
        Some(CachedAnswer::found(
            Self::key(inputs),
            Found {
                answer,
                age_ms,
                lifetimes,
            },
            info.cache()?,
            self.read?,
            now,
        ))
    }
}

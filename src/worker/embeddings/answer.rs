//! What becomes of the answer to a call for a batch of embeddings.

use std::rc::Rc;

use bytes::Bytes;
use ragweir_protocol::{
    Command, Consumption, FULL_BATCH, ITEMS_IN_A_PAGE, Item, Store, StoreItems,
};

use super::batch::EmbeddingBatch;
use crate::answer::{Failure, Watcher, Whole};
use crate::denial::Denial;
use crate::items::{Inputs, Vectors, is_plain};
use crate::outcome::Unstored;
use crate::reply::Reply;
use crate::worker::effect::{Decision, RequestId};
use crate::worker::event::{Addressee, Order, RequestEvent, StoredItems};
use crate::worker::fill;
use crate::worker::info::RequestInfo;
use crate::worker::services::Services;

/// Stores the new vectors, and gives the client the joined reply in place of a response that was held back.
pub fn finish(
    order: &mut Order,
    watcher: &mut Watcher,
    consumption: Consumption,
    services: &mut Services,
) {
    let ended = Ended {
        client: order.client(),
        info: &order.info,
        consumption,
    };
    if let Some(decision) = order
        .batch
        .take()
        .and_then(|batch| ended.finish(*batch, watcher, services))
    {
        services
            .mail
            .tell_client(order, RequestEvent::Decided(decision));
    }
}

/// A call for a batch, once it is over.
struct Ended<'a> {
    client: Option<RequestId>,
    info: &'a RequestInfo,
    consumption: Consumption,
}

impl Ended<'_> {
    fn finish(
        &self,
        mut batch: EmbeddingBatch,
        watcher: &mut Watcher,
        services: &mut Services,
    ) -> Option<Decision> {
        let (inputs, whole) = (self.info.inputs.as_deref()?, watcher.take_whole(&[]));
        let vectors = watcher.take_vectors().map(Rc::<Vectors>::from);
        let new = vectors
            .as_ref()
            .and_then(|vectors| self.add(&mut batch, inputs, vectors));
        let is_outdated =
            matches!(&whole, Err(obstacle) if obstacle.why == Unstored::VersionMismatch);
        let are_plain = batch.items.iter().all(|item| is_plain(&item.vector));
        match (whole, new.as_ref().zip(vectors.as_ref())) {
            (Ok(whole), Some((new, vectors))) if are_plain => {
                self.store(&batch, new, whole, vectors, services)?
            }
            (whole, _) => {
                let obstacle = whole.err().unwrap_or(Unstored::WrongItems.into());
                services
                    .report
                    .unstored(&self.info.route, obstacle, services.now);
            }
        }
        let is_swapped =
            new.is_some() && batch.drop_outdated(inputs, &mut services.cache.spaces, services.now);
        let vectors = vectors.filter(|_| batch.is_edited)?;
        if let Some(error) = vectors
            .untouched()
            .filter(|_| watcher.failure() == Some(Failure::ErrorInside))
        {
            return Some(Decision::Joined(Bytes::copy_from_slice(error)));
        }
        if !vectors.had_room() || !batch.make_room_to_join(inputs) {
            return Some(services.overloaded());
        }
        // Vectors of two versions of a model must not be taken for one space.
        let is_mixed = is_swapped || (is_outdated && batch.asked.len() < inputs.distinct.len());
        let Some((body, tokens)) = new
            .filter(|_| !is_mixed)
            .and_then(|_| batch.join(inputs, vectors.envelope()))
        else {
            return Some(Decision::Reply(Reply::denied(&Denial::WrongVectors)));
        };
        let spared = self
            .consumption
            .of_input(tokens.saturating_sub(self.used()));
        services.count_savings(self.client, self.info, &spared);
        services.count_unread(
            self.client?,
            &self.info.route,
            &self.info.tenant,
            body.len(),
        );
        Some(Decision::Joined(body))
    }

    fn used(&self) -> u64 {
        self.consumption.tokens.all_input()
    }

    /// Returns the indexes of the inputs that were not known. The call's tokens are divided by the estimates.
    fn add(
        &self,
        batch: &mut EmbeddingBatch,
        inputs: &Inputs,
        vectors: &Vectors,
    ) -> Option<Vec<usize>> {
        let (new, ordered) = (batch.missing(), vectors.in_order(batch.asked.len())?);
        let (total, mut so_far) = (
            u128::from(inputs.tokens(&batch.asked).sum::<u64>().max(1)),
            0,
        );
        let part = |estimate: u64| (u128::from(self.used()) * u128::from(estimate) / total) as u64;
        for ((&index, vector), estimate) in batch
            .asked
            .iter()
            .zip(ordered)
            .zip(inputs.tokens(&batch.asked))
        {
            let llm_tokens = part(so_far + estimate) - part(so_far);
            so_far += estimate;
            *batch.items.get_mut(index)? = Item {
                vector,
                llm_tokens,
                model: self.consumption.model.clone(),
                ..Item::default()
            };
        }
        Some(new)
    }

    fn store(
        &self,
        batch: &EmbeddingBatch,
        new: &[usize],
        whole: Whole,
        vectors: &Rc<Vectors>,
        services: &mut Services,
    ) -> Option<()> {
        let (info, inputs) = (self.info, self.info.inputs.as_deref()?);
        let named = self.consumption.of_input(0);
        let (mut common, _) = fill::store_of(info, whole, named, services)?;
        common.born = batch.read?.position;
        (common.origin.retrieves_nothing, common.origin.is_vector) = (true, true);
        let largest = batch.items.iter().map(|item| item.vector.len()).max()?;
        for page in new.chunks((FULL_BATCH / largest.max(1)).clamp(1, ITEMS_IN_A_PAGE)) {
            let key = page
                .iter()
                .filter_map(|&index| inputs.distinct.get(index))
                .flat_map(|input| input.key)
                .collect();
            let items = page
                .iter()
                .filter_map(|&index| batch.items.get(index).cloned())
                .collect();
            let command = Command::StoreItems(Box::new(StoreItems {
                common: Store {
                    key,
                    ..common.clone()
                },
                items,
            }));
            let stored = StoredItems {
                route: info.route.clone(),
                _vectors: vectors.clone(),
            };
            services
                .link
                .ask(command, &info.tenant, Addressee::Items(stored));
        }
        Some(())
    }
}

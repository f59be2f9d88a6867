//! Fetches and stores the vectors of a batch. Each is an ordinary entry, so purges, sealing and
//! erasure hold for it, and a Cluster spreads them.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, try_join_all};
use ragweir_bridge_core::{
    BridgeState, Fetch, OptionalPart, Store, Unavailable, spare_from_namespace_purges, store_answer,
};
use ragweir_protocol::{
    self as protocol, Answer, Command, CommandResult, Digest, FULL_BATCH, FetchItems,
    ITEMS_IN_A_PAGE, Item, ItemPage, LARGEST_ITEM, StoreItems, StoreStatus,
};
use tokio::task::yield_now;
use tokio::time::Instant;

/// So many are on their way to Redis at once. Other tenants' commands get in between.
const GROUP: usize = 128;
/// Leaves room for an entry's headers and tags.
const LARGEST_ENTRY: usize = 2 * LARGEST_ITEM;

pub struct Items<S>(pub Arc<BridgeState<S>>);

impl<S: Store> Items<S> {
    async fn fetch(
        &self,
        fetch: &FetchItems,
        arrived: Instant,
    ) -> Result<CommandResult, Unavailable> {
        let (state, keys): (_, &[Digest]) = (&self.0, fetch.keys.as_chunks().0);
        let read = state.read_log(arrived).await?;
        let mut page = ItemPage {
            read: read.reported(arrived),
            items: Vec::new(),
            head: None,
        };
        let mut room = FULL_BATCH.min(fetch.most_bytes as usize);
        let largest = room.min(LARGEST_ENTRY);
        'page: for group in keys[..keys.len().min(ITEMS_IN_A_PAGE)].chunks(GROUP) {
            let fetched = try_join_all(
                group
                    .iter()
                    .map(|key| state.store.get_at_most(key, largest)),
            )
            .await?;
            for (key, fetched) in group.iter().zip(fetched) {
                let packed = match fetched {
                    Fetch::Whole(packed) => packed,
                    Fetch::TooLarge(_) if largest == LARGEST_ENTRY => None,
                    Fetch::TooLarge(_) => break 'page,
                };
                let Some(left) = room.checked_sub(packed.as_ref().map_or(0, Bytes::len)) else {
                    break 'page;
                };
                room = left;
                let entry = packed.and_then(|packed| {
                    let entry = state.codec.unpack(key, &packed);
                    entry.inspect_err(|why| state.metrics.unreadable(*why)).ok()
                });
                let found = entry.and_then(|mut entry| {
                    // An earlier release stored it with that tag.
                    spare_from_namespace_purges(&mut entry.tags);
                    state.servable(key, entry, &read, fetch.ttl_ms)
                });
                let fresh = found.filter(|found| found.age_ms < found.lifetimes.fresh_ms);
                page.items
                    .push(fresh.map_or_else(Item::default, |mut found| {
                        let (vector, llm_tokens) = (
                            std::mem::take(&mut found.answer.body),
                            found.answer.llm_tokens,
                        );
                        let model = found
                            .answer
                            .consumption
                            .as_ref()
                            .map(|used| used.model.clone());
                        page.head.get_or_insert(found.answer);
                        Item {
                            model: model.unwrap_or_default(),
                            vector,
                            llm_tokens,
                            age_ms: found.age_ms,
                            fresh_ms: found.lifetimes.fresh_ms,
                        }
                    }));
            }
            yield_now().await;
        }
        Ok(CommandResult::Items(Box::new(page)))
    }

    /// The result is that of an item that was not stored, if there is one.
    async fn store(
        &self,
        new: &StoreItems,
        arrived: Instant,
    ) -> Result<CommandResult, Unavailable> {
        let store = async |key: &Digest, item: &Item| {
            let answer = Answer {
                body: item.vector.clone(),
                llm_tokens: item.llm_tokens,
                ..new.common.answer.clone()
            };
            let fill = protocol::Store {
                key: Bytes::copy_from_slice(key),
                answer,
                ..new.common.clone()
            };
            store_answer(&self.0, &fill, arrived)
                .await
                .map(|(stored, _)| stored)
        };
        let mut results = Vec::new();
        for (keys, items) in new
            .common
            .key
            .as_chunks()
            .0
            .chunks(GROUP)
            .zip(new.items.chunks(GROUP))
        {
            let storing =
                Vec::from_iter(keys.iter().zip(items).map(|(key, item)| store(key, item)));
            results.extend(try_join_all(storing).await?);
        }
        let worst = results
            .into_iter()
            .min_by_key(|stored| stored.status() == StoreStatus::Stored);
        worst.map(CommandResult::Stored).ok_or(Unavailable)
    }
}

impl<S: Store> OptionalPart for Items<S> {
    fn perform<'a>(
        &'a self,
        command: &'a Command,
        arrived: Instant,
    ) -> Option<BoxFuture<'a, Result<CommandResult, Unavailable>>> {
        match command {
            Command::FetchItems(fetch) => Some(Box::pin(self.fetch(fetch, arrived))),
            Command::StoreItems(new) => Some(Box::pin(self.store(new, arrived))),
            _ => None,
        }
    }
}

//! Fetches and stores the vectors of a batch. Each is an ordinary entry, so purges, sealing and
//! erasure hold for it, and a Cluster spreads them.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use ragweir_bridge_core::{
    BridgeState, Fetch, OptionalPart, Performing, Store, Unavailable, spare_from_namespace_purges,
    store_answer,
};
use ragweir_protocol::{
    self as protocol, Answer, Command, CommandResult, Digest, FULL_BATCH, FetchItems, Found,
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
            let get = |key| state.store.get_at_most(key, largest);
            let fetched = try_join_all(group.iter().map(get)).await?;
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
                let entry = packed.and_then(|packed| state.unpack(key, &packed));
                let found = entry.and_then(|mut entry| {
                    // An earlier release stored it with that tag.
                    spare_from_namespace_purges(&mut entry.tags);
                    state.servable(key, entry, &read, fetch.ttl_ms)
                });
                let fresh = found.filter(|found| found.age_ms < found.lifetimes.fresh_ms);
                match fresh {
                    Some(found) => add_item(&mut page, found),
                    None => page.items.push(Item::default()),
                }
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
        let keys: &[Digest] = new.common.key.as_chunks().0;
        for (keys, items) in keys.chunks(GROUP).zip(new.items.chunks(GROUP)) {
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

/// The first answer on a page, without its vector, also serves as the page's head.
fn add_item(page: &mut ItemPage, mut found: Found) {
    let used = found.answer.consumption.as_ref();
    page.items.push(Item {
        model: used.map(|used| used.model.clone()).unwrap_or_default(),
        vector: std::mem::take(&mut found.answer.body),
        llm_tokens: found.answer.llm_tokens,
        age_ms: found.age_ms,
        fresh_ms: found.lifetimes.fresh_ms,
    });
    page.head.get_or_insert(found.answer);
}

impl<S: Store> OptionalPart for Items<S> {
    fn perform<'a>(&'a self, command: &'a Command, arrived: Instant) -> Option<Performing<'a>> {
        match command {
            Command::FetchItems(fetch) => Some(Box::pin(self.fetch(fetch, arrived))),
            Command::StoreItems(new) => Some(Box::pin(self.store(new, arrived))),
            _ => None,
        }
    }
}

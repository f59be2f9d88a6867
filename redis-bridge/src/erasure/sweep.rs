//! One walk over Redis that removes a tenant's void entries and indexed questions.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use ragweir_bridge_core::{
    BridgeState, CompleteRead, Database, Fetch, RedisStore, ScanError, Script, Store, Unavailable,
    keys, within,
};
use ragweir_protocol::packed::HEAD_LEN;
use ragweir_protocol::{Digest, EVERY_TENANT, LARGE_ANSWER};
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::{sealing, similar};

static REMOVE: Script = Script::new(include_str!("remove.lua"));

const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// Entries that are read together. More would stand in front of lookups for too long.
const AT_ONCE: usize = 32;

#[derive(Default, Serialize)]
pub struct Progress {
    scanned: u64,
    erased: u64,
    bytes: u64,
    questions: u64,
    /// Entries whose tenant cannot be told, and which were left.
    unreadable: u64,
    done: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Progress {
    pub fn is_over(&self) -> bool {
        self.done || self.error.is_some()
    }
}

pub struct Sweep<'a> {
    pub state: &'a BridgeState<RedisStore>,
    pub tenant: &'a str,
    pub progress: watch::Sender<Progress>,
}

impl Sweep<'_> {
    pub async fn run(self) {
        let error = self.walk().await.err().map(|error| match error {
            ScanError::Forbidden(command) => format!("Redis must allow {command}, and does not"),
            ScanError::Unavailable => "Redis did not answer; erase again".to_owned(),
            ScanError::Moved => "Redis failed over or moved keys meanwhile; erase again".to_owned(),
        });
        let (tenant, erased) = (self.tenant, self.progress.borrow().erased);
        match &error {
            None => tracing::info!(tenant, erased, "erased void answers"),
            Some(error) => tracing::warn!(tenant, erased, error, "an erasure stopped early"),
        }
        self.progress
            .send_modify(|progress| (progress.done, progress.error) = (error.is_none(), error));
    }

    async fn walk(&self) -> Result<(), ScanError> {
        let store = &self.state.store;
        let mut entries = store.scan(&keys::every_entry()).await?;
        while let Some(names) = entries.next_page().await? {
            let keys = Vec::from_iter(names.iter().filter_map(|name| keys::key_of_entry(name)));
            for keys in keys.chunks(AT_ONCE) {
                self.erase_entries(keys).await?;
            }
        }
        let mut indexes = store.scan(&keys::every_index()).await?;
        while let Some(names) = indexes.next_page().await? {
            for index in names.iter().filter_map(|name| keys::index_of_records(name)) {
                self.erase_questions(&index).await?;
            }
        }
        Ok(())
    }

    fn covers(&self, tenant: &str) -> bool {
        self.tenant == EVERY_TENANT || self.tenant == tenant
    }

    async fn erase_entries(&self, keys: &[Digest]) -> Result<(), Unavailable> {
        let store = &self.state.store;
        let read = paced(self.state.read_log(Instant::now())).await?;
        let erase_if_small = |key| async move {
            match store.get_at_most(key, LARGE_ANSWER).await? {
                Fetch::Whole(packed) => self.erase_entry(key, packed, read).await.map(|()| None),
                Fetch::TooLarge(_) => Ok(Some(key)),
            }
        };
        let large = paced(try_join_all(keys.iter().map(erase_if_small))).await?;
        for key in large.into_iter().flatten() {
            paced(async { self.erase_entry(key, store.get(key).await?, read).await }).await?;
        }
        Ok(())
    }

    async fn erase_entry(
        &self,
        key: &Digest,
        packed: Option<Bytes>,
        read: CompleteRead,
    ) -> Result<(), Unavailable> {
        let Some(packed) = packed else {
            return Ok(());
        };
        let label = sealing::label(key, &packed);
        let is_unwanted = label.as_ref().is_some_and(|entry| {
            self.covers(&entry.tenant) && self.state.is_void(key, entry, &read)
        });
        let store = &self.state.store;
        let remove = store.run_script(Database::Cache, &REMOVE, |command| {
            command.arg(1).arg(keys::entry(key));
            command.arg(packed.get(..HEAD_LEN));
        });
        let erased = is_unwanted && remove.await?;
        self.progress.send_modify(|progress| {
            progress.scanned += 1;
            progress.erased += u64::from(erased);
            progress.bytes += u64::from(erased) * packed.len() as u64;
            progress.unreadable += u64::from(label.is_none());
        });
        Ok(())
    }

    async fn erase_questions(&self, index: &[u8]) -> Result<(), Unavailable> {
        let mut cursor = Some(0);
        while let Some(from) = cursor {
            let step = similar::erase_void_questions(self.state, index, from, |tenant| {
                self.covers(tenant)
            });
            let erased;
            (erased, cursor) = paced(step).await?;
            self.progress
                .send_modify(|progress| progress.questions += erased);
        }
        Ok(())
    }
}

/// Rests for as long as the step took, so that a sweep leaves Redis and the bridge half their time.
async fn paced<T>(step: impl Future<Output = Result<T, Unavailable>>) -> Result<T, Unavailable> {
    let began = Instant::now();
    let result = within(STEP_TIMEOUT, step).await?;
    sleep(began.elapsed()).await;
    Ok(result)
}

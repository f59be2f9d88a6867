//! Shares the embedding calls among tenants. One may use them all, until another wants its share.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// With the call's own second, this still leaves the search some of a comparison's 1.5 s.
const LONGEST_WAIT: Duration = Duration::from_millis(400);

pub struct EmbeddingCalls {
    most: usize,
    free: Semaphore,
    /// Calls under way and waiting, by tenant.
    wanted: Mutex<HashMap<String, usize>>,
}

pub struct Call<'a> {
    calls: &'a EmbeddingCalls,
    tenant: &'a str,
    permit: Option<SemaphorePermit<'a>>,
}

impl EmbeddingCalls {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            free: Semaphore::new(most),
            wanted: Mutex::default(),
        }
    }

    /// When all are in use, a tenant within its share gets the next that ends, and any other none.
    pub async fn begin<'a>(&'a self, tenant: &'a str) -> Option<Call<'a>> {
        let may_wait = {
            let mut wanted = self.wanted.lock();
            *wanted.entry(tenant.to_owned()).or_default() += 1;
            let share = (self.most / wanted.len()).max(1);
            wanted[tenant] <= share && wanted.values().sum::<usize>() <= 2 * self.most
        };
        let mut call = Call {
            calls: self,
            tenant,
            permit: self.free.try_acquire().ok(),
        };
        if call.permit.is_none() && may_wait {
            call.permit = timeout(LONGEST_WAIT, self.free.acquire()).await.ok()?.ok();
        }
        call.permit.is_some().then_some(call)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut wanted = self.calls.wanted.lock();
        match wanted.get_mut(self.tenant) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = wanted.remove(self.tenant),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_tenant_that_uses_every_call_gives_the_next_to_another() {
        let calls = EmbeddingCalls::new(4);
        let at_once = |tenant| calls.begin(tenant).now_or_never().expect("it waits");
        let mut held = Vec::from_iter((0..5).filter_map(|_| at_once("busy")));
        assert_eq!(held.len(), 4);

        let mut quiet = pin!(calls.begin("quiet"));
        assert!(quiet.as_mut().now_or_never().is_none());
        held.pop();
        assert!(at_once("busy").is_none());
        assert!(quiet.await.is_some());
        held.clear();
        assert!(calls.wanted.lock().is_empty());
    }
}

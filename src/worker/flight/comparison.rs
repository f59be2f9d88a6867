//! Asks the bridge for the answer to a similar question.

use bytes::Bytes;
use ragweir_protocol::{Compare, millis};

use crate::key;
use crate::worker::event::Waiter;
use crate::worker::services::Services;

/// `None` unless the route has `similar`, and this question may be compared now.
pub fn of(waiter: &Waiter, services: &mut Services) -> Option<Box<Compare>> {
    let (info, cache) = (&waiter.info, waiter.info.cache()?);
    let comparable = info.comparable.as_ref()?;
    if waiter.is_short_of_tokens
        && !services
            .capacity
            .spare_comparison(&info.tenant, services.now)
    {
        return None;
    }
    let partition = key::within_history(&comparable.partition, waiter.history.as_deref());
    Some(Box::new(Compare {
        tenant: info.tenant.to_string(),
        route: info.route.name.to_string(),
        partition: Bytes::copy_from_slice(&partition),
        question: comparable.question.clone(),
        max_mismatch: cache.similar?.max_mismatch.0,
        ttl_ms: millis(cache.ttl.0),
        policy: Bytes::copy_from_slice(&info.route.digest),
    }))
}

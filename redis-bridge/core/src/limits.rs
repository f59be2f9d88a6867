//! A request's buckets have up to two owners, its tenant and all tenants, and a Redis Cluster keeps
//! those apart. This makes the two steps act as one.

use ragweir_protocol::{Bucket, Charge, Correction, Corrections, Level, Renew, Take, Taken};

use crate::store::{Owner, Store, Unavailable};

/// The tenant's own come first, so that a tenant over its limit never touches the shared ones.
fn by_owner<'a, T>(
    tenant: &'a str,
    holder: u64,
    items: &'a [T],
    bucket: fn(&T) -> &Bucket,
) -> [(Owner<'a>, Vec<&'a T>); 2] {
    let (shared, own) = items.iter().partition(|item| bucket(item).all_tenants);
    [(Some(tenant), own), (None, shared)].map(|(tenant, items)| (Owner { tenant, holder }, items))
}

pub async fn take(store: &impl Store, take: &Take) -> Result<Taken, Unavailable> {
    let [(tenant, own), (everyone, shared)] =
        by_owner(&take.tenant, take.holder, &take.charges, |c| &c.bucket);
    let mut own_levels = Vec::new();
    if !own.is_empty() {
        own_levels = store.take(tenant, &own).await?;
    }
    if shared.is_empty() {
        return Ok(Taken { levels: own_levels });
    }

    let refused = |levels: &[Level]| levels.iter().any(|level| level.short);
    let shared_levels = if refused(&own_levels) {
        let look = |charge: &&Charge| Charge {
            bucket: charge.bucket.clone(),
            ..Charge::default()
        };
        let looks: Vec<_> = shared.iter().map(look).collect();
        let looks: Vec<_> = looks.iter().collect();
        Box::pin(store.take(everyone, &looks)).await?
    } else {
        let levels = Box::pin(store.take(everyone, &shared)).await?;
        if refused(&levels) && !own.is_empty() {
            Box::pin(give_back(store, tenant, &own, &mut own_levels)).await;
        }
        levels
    };

    let (mut own_levels, mut shared_levels) = (own_levels.into_iter(), shared_levels.into_iter());
    let levels = take.charges.iter().map(|charge| {
        if charge.bucket.all_tenants {
            shared_levels.next()
        } else {
            own_levels.next()
        }
    });
    let levels = levels.collect::<Option<_>>().ok_or(Unavailable)?;
    Ok(Taken { levels })
}

async fn give_back(
    store: &impl Store,
    owner: Owner<'_>,
    charges: &[&Charge],
    levels: &mut [Level],
) {
    let refund = |(charge, level): (&&Charge, &mut Level)| {
        let amount = charge.cost + std::mem::take(&mut level.drawn_ahead);
        level.tokens += amount as f64;
        Correction {
            bucket: charge.bucket.clone(),
            further: 0_i64.saturating_sub_unsigned(amount),
            stamp: level.stamp,
        }
    };
    let refunds: Vec<_> = charges.iter().zip(levels).map(refund).collect();
    // The refusal stands either way, and a refund that is lost errs on the side of the limit.
    _ = store.settle(owner, &Vec::from_iter(&refunds)).await;
}

pub async fn settle(store: &impl Store, settle: &Corrections) -> Result<(), Unavailable> {
    let owners = by_owner(&settle.tenant, settle.holder, &settle.corrections, |c| {
        &c.bucket
    });
    for (owner, corrections) in owners {
        if !corrections.is_empty() {
            store.settle(owner, &corrections).await?;
        }
    }
    Ok(())
}

pub async fn renew(store: &impl Store, renew: &Renew) -> Result<(), Unavailable> {
    for (owner, slots) in by_owner(&renew.tenant, renew.token, &renew.slots, |slot| slot) {
        if !slots.is_empty() {
            store.renew_slots(owner, &slots).await?;
        }
    }
    Ok(())
}

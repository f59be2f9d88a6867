use std::rc::Rc;

use bytes::Bytes;
use ragweir_protocol::{Bucket, EVERY_TENANT, Hasher, Period};

use crate::policy::{Limit, Quota};
use crate::request::{Asked, Value};

/// A bucket or a budget that a request draws on.
#[derive(Clone)]
pub struct BucketRef {
    pub limit: Rc<Limit>,
    /// The limit's index among the route's.
    pub index: usize,
    pub quota: Quota,
    /// The bucket's id and then its tenant's name, which together name it in the worker.
    name: Vec<u8>,
    id_length: usize,
}

impl BucketRef {
    /// One for each of the route's limits, at its standard amount.
    pub fn each<'a>(asked: &'a Asked<'_>, tenant: &'a str) -> impl Iterator<Item = Self> + 'a {
        let route = asked.route;
        route.limits.iter().enumerate().map(move |(index, limit)| {
            // Buckets in Redis are found by this id, so it must not change.
            let mut name = Vec::with_capacity(limit.name.len() + 24 + tenant.len());
            name.extend(limit.name.as_bytes());
            name.push(route.mode.rules().bucket_mark);
            if let Some(source) = &limit.per {
                // Given twice, a value could be varied at will to get ever new buckets.
                let value =
                    Some(asked.value(source)).filter(|value| !matches!(value, Value::Repeated(_)));
                name.extend(
                    Hasher::new("per")
                        .field(value.unwrap_or(Value::Missing).encoded())
                        .finish_short(),
                );
            }
            let id_length = name.len();
            name.extend(if limit.all_tenants { "" } else { tenant }.as_bytes());
            Self {
                limit: limit.clone(),
                index,
                quota: limit.standard,
                name,
                id_length,
            }
        })
    }

    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn id(&self) -> &[u8] {
        self.name.get(..self.id_length).unwrap_or_default()
    }

    /// Its tenant, or `*` if all tenants share it.
    pub fn owner(&self) -> &str {
        let tenant = self
            .name
            .get(self.id_length..)
            .filter(|name| !name.is_empty());
        tenant
            .and_then(|name| str::from_utf8(name).ok())
            .unwrap_or(EVERY_TENANT)
    }

    /// Of a budget.
    pub fn period(&self) -> Period {
        self.limit.each.unwrap_or_default()
    }

    pub fn in_redis(&self) -> Bucket {
        Bucket {
            id: Bytes::copy_from_slice(self.id()),
            all_tenants: self.limit.all_tenants,
            burst: self.quota.burst,
            rate: self.quota.per_second(),
        }
    }
}

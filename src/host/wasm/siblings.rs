//! The filters of this VM. After a reload there are several, until the last stream of each old one has ended.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType;

use super::shared::Shared;
use crate::memory::Memory;

const SIZE_GAUGE: &str = "ragweir.vm_mib";
const PAGES_IN_A_MIB: u64 = 16;

thread_local! {
 static PUBLISHED_MIB: Cell<u64> = const { Cell::new(0) };
    static FILTERS: RefCell<Vec<Weak<Shared>>> = const { RefCell::new(Vec::new()) };
    static MEMORY: Memory = Memory::default();
}

pub fn memory() -> Memory {
    MEMORY.with(Memory::clone)
}

/// Envoy tells an old filter nothing while it has a stream, so here is where it gives up its caches.
pub fn join(filter: &Rc<Shared>) {
    for older in all() {
        older.quietly(|filter| filter.worker.empty_caches());
    }
    FILTERS.with_borrow_mut(|filters| {
        filters.retain(|filter| filter.strong_count() > 0);
        filters.push(Rc::downgrade(filter));
    });
}

pub fn all() -> Vec<Rc<Shared>> {
    FILTERS.with_borrow(|filters| filters.iter().filter_map(Weak::upgrade).collect())
}

/// Raises the gauge to this VM's size, so that it shows the largest of any worker's. A VM never shrinks.
pub fn publish_size() {
    let mib = (std::arch::wasm32::memory_size::<0>() as u64).div_ceil(PAGES_IN_A_MIB);
    if PUBLISHED_MIB.replace(mib) != mib
        && let Ok(gauge) = hostcalls::define_metric(MetricType::Gauge, SIZE_GAUGE)
        && hostcalls::get_metric(gauge).is_ok_and(|largest| largest < mib)
    {
        _ = hostcalls::record_metric(gauge, mib);
    }
}

//! Envoy's shared data, which all of its workers and all of their filters see.

use proxy_wasm::hostcalls;

use crate::worker::GatewayMemory;

/// An attempt fails only when another worker's has succeeded.
const ATTEMPTS: usize = 1000;

pub struct SharedData;

/// `change` runs again if another worker came between. With `None` it leaves the value as it is.
pub fn update(name: &str, mut change: impl FnMut(&[u8]) -> Option<Vec<u8>>) {
    for _ in 0..ATTEMPTS {
        let (bytes, version) = hostcalls::get_shared_data(name).unwrap_or_default();
        // A version of none would overwrite whatever another worker has just written.
        let write = |new: Vec<u8>| {
            hostcalls::set_shared_data(name, Some(&new), version.or(Some(u32::MAX))).is_ok()
        };
        if change(&bytes.unwrap_or_default()).is_none_or(write) {
            return;
        }
    }
}

impl GatewayMemory for SharedData {
    fn update(&self, slot: u16, change: &mut dyn FnMut(&[u8]) -> Vec<u8>) {
        update(&format!("ragweir.memory.{slot}"), |bytes| {
            Some(change(bytes)).filter(|new| new != bytes)
        });
    }
}

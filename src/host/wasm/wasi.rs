//! The clock, randomness and environment, which proxy-wasm leaves to WASI.

#![expect(unsafe_code, reason = "WASI calls write through raw pointers")]

use crate::time::Time;

pub fn now() -> Time {
    // SAFETY: it only writes its result.
    let nanos = unsafe { wasip1::clock_time_get(wasip1::CLOCKID_MONOTONIC, 1000) };
    Time::from_micros((nanos.unwrap_or(0) / 1000).cast_signed())
}

/// In ms since 1970.
pub fn date() -> u64 {
    // SAFETY: it only writes its result.
    let nanos = unsafe { wasip1::clock_time_get(wasip1::CLOCKID_REALTIME, 1000) };
    nanos.unwrap_or(0) / 1_000_000
}

pub fn random<const N: usize>() -> Option<[u8; N]> {
    let mut bytes = [0; N];
    // SAFETY: the buffer is as long as it is said to be.
    unsafe { wasip1::random_get(bytes.as_mut_ptr(), bytes.len()) }.ok()?;
    Some(bytes)
}

pub fn variable(name: &str) -> Option<String> {
    // SAFETY: it only writes its results.
    let (count, size) = unsafe { wasip1::environ_sizes_get() }.ok()?;
    let (mut starts, mut text) = (vec![std::ptr::null_mut(); count], vec![0; size]);
    // SAFETY: both buffers have the sizes that the host asked for.
    unsafe { wasip1::environ_get(starts.as_mut_ptr(), text.as_mut_ptr()) }.ok()?;
    let mut pairs = text
        .split(|&byte| byte == 0)
        .filter_map(|pair| str::from_utf8(pair).ok());
    let value = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

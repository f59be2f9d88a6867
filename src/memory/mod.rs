//! Every bound on the bytes that tenants make one worker hold. A reload starts another filter in the same VM,
//! so all of its filters share these.
//!
//! A VM ends at 1 GiB. The pools in it come to 440 MiB. Beside them it holds one reply of up to 192 MiB while
//! that is joined, the body that is being parsed, and the local cache.

mod unread;

use std::cell::RefCell;
use std::rc::Rc;

pub use self::unread::{LARGE_REPLY, UnreadReplies};
use crate::api_keys::KeyLists;
use crate::pool::Pool;

const MIB: usize = 1 << 20;
/// For one tenant alone: the largest batch of embeddings, and its vectors.
pub const ANSWER_BYTES: usize = 208 * MIB;

#[derive(Clone)]
pub struct Memory {
    /// In the VM: answers that are being filled, and batches of embeddings.
    pub(crate) answers: Pool,
    /// In the VM: requests that a refresh or a live call sends.
    pub(crate) saved_requests: Pool,
    /// In the VM: the bodies of shadow routes.
    pub(crate) shadow_copies: Pool,
    /// In Envoy: bodies that it holds for the filter, or for another attempt.
    pub(crate) held_bodies: Pool,
    /// In Envoy: the replies to batches that are at the backend.
    pub(crate) coming_replies: Pool,
    /// In Envoy too.
    pub(crate) unread: Rc<RefCell<UnreadReplies>>,
    /// In the VM. The admin API bounds their number.
    pub(crate) issued_keys: KeyLists,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            answers: Pool::tight(ANSWER_BYTES),
            saved_requests: Pool::new(32 * MIB),
            shadow_copies: Pool::new(32 * MIB),
            held_bodies: Pool::new(128 * MIB),
            coming_replies: Pool::tight(256 * MIB),
            unread: Rc::default(),
            issued_keys: KeyLists::default(),
        }
    }
}

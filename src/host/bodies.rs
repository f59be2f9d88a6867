//! The large request bodies that Envoy holds for the filter: whose memory they take, and whose time.

use super::slices::{LARGE_BODY, Slices};
use super::upload::{self, Recipient, Upload};
use crate::pool::{Loan, Pool};
use crate::request::Incoming;
use crate::time::Time;

pub struct Bodies {
    held: Pool,
    pub slices: Slices,
}

impl Bodies {
    pub fn new(held: Pool) -> Self {
        Self {
            held,
            slices: Slices::default(),
        }
    }

    /// After each chunk. `room` is the stream's, which keeps it until a response begins, since Envoy
    /// may have a copy for another attempt until then.
    pub fn account_for(
        &mut self,
        upload: &mut Upload,
        room: &mut Option<Loan>,
        incoming: &impl Incoming,
        to: Recipient<'_>,
        clock: impl Fn() -> Time,
    ) {
        let size = upload.received();
        let Some((route, headers)) = upload
            .head()
            .filter(|_| size > LARGE_BODY || upload.will_inflate())
        else {
            return upload.read(incoming, to);
        };
        let tenant = || upload::tenant_by_headers(route, headers, incoming);
        let room = room.get_or_insert_with(|| self.held.open(&tenant()));
        if !room.grow_to(size) {
            to.worker.refuse_body(to.now, to.id, route, room.tenant());
            *upload = Upload::PASSING;
        } else if upload.is_ready() {
            match self.slices.are_free() {
                true => self.read(upload, incoming, to, clock),
                false => self.slices.wait(to.id, room.tenant(), size),
            }
        }
    }

    /// After each chunk of a body that the worker does not need. Envoy has `size` bytes of it.
    pub fn account_for_unread(&mut self, size: usize, room: &mut Option<Loan>, to: Recipient<'_>) {
        let Some(tenant) = to.worker.tenant_of(to.id).filter(|_| size > LARGE_BODY) else {
            return;
        };
        if !room
            .get_or_insert_with(|| self.held.open(tenant))
            .grow_to(size)
        {
            to.worker.refuse_growing_body(to.now, to.id);
        }
    }

    pub fn read(
        &mut self,
        upload: &mut Upload,
        incoming: &impl Incoming,
        to: Recipient<'_>,
        clock: impl Fn() -> Time,
    ) {
        let began = to.now;
        upload.read(incoming, to);
        self.slices.spend(clock().since(began));
    }
}

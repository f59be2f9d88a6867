//! Checks a request's API key, before anything else is done with it.

use std::rc::Rc;

use ragweir_protocol::{Command, api_key_digest};

use super::Worker;
use super::effect::RequestId;
use super::event::Addressee;
use crate::api_keys;
use crate::denial::Denial;
use crate::headers::Headers;
use crate::outcome::{Outcome, Refusal};
use crate::policy::{Route, Source};
use crate::reply::Reply;
use crate::time::Time;

impl Worker {
    pub fn checks_keys(&self) -> bool {
        self.services.issued_keys.is_some() || self.policy().file_keys.is_some()
    }

    /// The tenant of the request's key, or `None` if its route needs no key.
    pub fn authenticate(
        &mut self,
        now: Time,
        id: RequestId,
        route: Option<&Route>,
        headers: &Headers,
    ) -> Result<Option<Rc<str>>, Reply> {
        let services = &mut self.services;
        let in_file = services.policy.file_keys.as_ref();
        if in_file.is_none() && route.is_some_and(|route| route.tenant != Source::ApiKey) {
            return Ok(None);
        }
        let issued = services.issued_keys.as_ref().map(|keys| keys.borrow());
        let tenant = api_keys::presented(headers)
            .map(api_key_digest)
            .find_map(|digest| {
                let of_issued = || {
                    issued
                        .as_ref()?
                        .tenant_of(&digest, services.accounts.date_ms(now))
                };
                in_file
                    .and_then(|keys| keys.tenant_of(&digest))
                    .or_else(of_issued)
            });
        if tenant.is_some() {
            return Ok(tenant);
        }
        let may_be_new = issued.is_some_and(|keys| !keys.are_current(now))
            && api_keys::presented(headers).any(api_keys::is_issued);
        let (refusal, reply) = match may_be_new {
            true => (
                Refusal::Outage,
                Reply::unavailable(Refusal::Outage, services.random.f64()),
            ),
            false => (Refusal::InvalidApiKey, Reply::denied(&Denial::InvalidKey)),
        };
        match route {
            Some(route) => services
                .report
                .outcome(id, route, Outcome::Refused(refusal), now),
            None => services.report.journal.refuse(id, refusal),
        }
        Err(reply)
    }

    pub(super) fn refresh_keys(&mut self) {
        let services = &mut self.services;
        let keys = services.issued_keys.as_ref().filter(|_| !self.has_retired);
        if let Some(since) = keys.and_then(|keys| keys.borrow_mut().take_due(services.now)) {
            services.ask_for_worker(Command::Keys(since), Addressee::Keys(since));
        }
    }
}

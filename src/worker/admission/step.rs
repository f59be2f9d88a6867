//! What a step of admission is, and what it has to work with.

use ragweir_protocol::{Amount, Command};

use crate::outcome::Refusal;
use crate::policy::OutageMode;
use crate::worker::event::{Addressee, Order, Reach, Resolution};
use crate::worker::guards::{Facilities, Guards};
use crate::worker::link::Completion;
use crate::worker::queue::Ruling;
use crate::worker::response::{CommandId, Response};
use crate::worker::services::Services;

/// Each call has its own value of each step, which remembers what that step has granted it.
pub trait Step {
    /// The call has passed all earlier steps.
    fn begin(&mut self, gate: &mut Gate<'_>) -> Verdict;

    /// What the step said `Wait` for has come.
    fn hear(&mut self, _: News, _: &mut Gate<'_>) -> Verdict {
        Verdict::Wait
    }

    /// Runs once a second until the permit is closed, also before `begin`.
    fn renew(&mut self, _: &mut Gate<'_>) {}

    /// Runs once for every call, however it ends, also if that never came to this step.
    fn close(&mut self, _: Close, _: &mut Gate<'_>) {}
}

pub enum Verdict {
    Pass,
    /// For the reply to [`Gate::ask`] or [`Gate::look`], for a queue, or for the end of a pause.
    Wait,
    /// The call is not made, and its request gets this. That can be a cached answer too.
    Refuse(Resolution),
}

#[cfg_attr(
    target_pointer_width = "64",
    expect(clippy::large_enum_variant, reason = "nearly all are replies")
)]
pub enum News {
    Reply(Response),
    Ruling(Ruling),
    PauseEnded,
}

/// How a call ended.
#[derive(Clone, Copy)]
pub enum Close {
    /// It was refused, and even its request is not charged.
    Refused,
    /// It was not made for another reason. Buckets keep its request, and all else is given back.
    Unmade,
    Made(Used),
}

#[derive(Clone, Copy)]
pub struct Used {
    pub tokens: u64,
    /// Those of them that the provider read from its own cache.
    pub cached: u64,
    pub spend: Amount,
    /// Nothing showed how far the model got, so each bucket keeps what it had reserved.
    pub is_unknown: bool,
}

/// The one command whose reply a call's admission waits for.
#[derive(Clone, Copy)]
pub struct Pending {
    pub command: CommandId,
    /// The call can neither go on nor be closed without it.
    pub must_be_awaited: bool,
}

impl Pending {
    /// `None` if a command that is needed was shed.
    pub fn news(self, completion: Completion, order: &mut Order) -> Option<News> {
        match completion {
            Completion::Shed if self.must_be_awaited => return None,
            Completion::Response(ref response) if self.must_be_awaited => {
                order.reach = Reach::after(response)
            }
            _ => {}
        }
        Some(News::Reply(completion.response()))
    }
}

pub struct Gate<'a> {
    pub order: &'a mut Order,
    pub guards: &'a mut Guards,
    pub services: &'a mut Services,
    pending: &'a mut Option<Pending>,
}

impl<'a> Gate<'a> {
    pub fn new(
        order: &'a mut Order,
        pending: &'a mut Option<Pending>,
        with: &'a mut Facilities<'_>,
    ) -> Self {
        Self {
            order,
            guards: with.guards,
            services: with.services,
            pending,
        }
    }

    /// For a command that grants or decides something. Once one has failed, later ones fail unsent.
    pub fn ask(&mut self, command: Command) -> Verdict {
        let command = Some(command).filter(|_| self.order.reach == Reach::Bridge);
        self.send(command, true)
    }

    /// For a command that only reads, and that the call can do without.
    pub fn look(&mut self, command: Command) -> Verdict {
        self.send(Some(command), false)
    }

    fn send(&mut self, command: Option<Command>, must_be_awaited: bool) -> Verdict {
        let (link, addressee) = (&mut self.services.link, Addressee::Admission(self.order.id));
        let command = match command {
            Some(command) => link.ask(command, &self.order.info.tenant, addressee),
            None => link.fail(addressee),
        };
        *self.pending = Some(Pending {
            command,
            must_be_awaited,
        });
        Verdict::Wait
    }

    pub fn is_suspended(&self) -> bool {
        let settings = self
            .guards
            .settings
            .of(&self.order.info.tenant, &self.services.policy);
        settings.is_some_and(|settings| settings.suspended)
    }

    /// Why the call's route does not let it through the outage that there is.
    pub fn outage_refusal(&self) -> Option<Resolution> {
        let route = &self.order.info.route;
        let refusal = match route.outage.max_in_flight {
            _ if self.order.reach == Reach::Bridge && !self.services.link.is_down() => return None,
            _ if route.outage.mode == OutageMode::Deny || self.order.client().is_none() => {
                Refusal::Outage
            }
            Some(most) if self.services.capacity.open_calls(route) >= most.get() => {
                Refusal::MaxInFlight
            }
            _ => return None,
        };
        Some(Resolution::Unavailable(refusal))
    }

    /// In an outage a limit is only estimated, so the route's own refusal comes before this one.
    pub fn refuse_over(&self, limit: Resolution) -> Verdict {
        Verdict::Refuse(self.outage_refusal().unwrap_or(limit))
    }
}

//! A cache that does nothing says why: when a route keeps being turned away for one reason, the log
//! names the reason, and the option that changes it.

use std::time::Duration;

use crate::answer::Obstacle;
use crate::collections::{Map, Seed};
use crate::outcome::{Bypass, Unstored};
use crate::policy::Route;
use crate::time::Time;

/// A reason is logged when it has come this many times more than a hit or a stored answer.
const PERSISTENT: u32 = 5;
const QUIET_PERIOD: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reason {
    Request(Bypass),
    Answer(Unstored),
    Credentials,
}

#[derive(Default)]
struct Streak {
    length: u32,
    quiet_until: Time,
}

/// For each route, the reasons that it has met.
pub struct Advisor(Vec<Map<Reason, Streak>>);

impl Advisor {
    pub fn new(routes: usize, seed: Seed) -> Self {
        Self((0..routes).map(|_| seed.map()).collect())
    }

    pub fn hit(&mut self, route: &Route) {
        self.shorten(route, |_| true);
    }

    /// The answer to a request that missed for its credentials is stored too.
    pub fn stored(&mut self, route: &Route) {
        self.shorten(route, |reason| reason != Reason::Credentials);
    }

    fn shorten(&mut self, route: &Route, is_disproved: impl Fn(Reason) -> bool) {
        for (&reason, streak) in self.0.get_mut(route.index).into_iter().flatten() {
            streak.length = streak.length.saturating_sub(is_disproved(reason).into());
        }
    }

    /// Returns a line for the log, now and then.
    pub fn bypassed(&mut self, route: &Route, why: Bypass, now: Time) -> Option<String> {
        let remedy = request_remedy(why)?;
        self.is_due(route, Reason::Request(why), now)?;
        let (name, reason, meaning) = (&*route.name, <&str>::from(why), meaning(why));
        Some(format!(
            "route {name} keeps bypassing the cache ({reason}): {meaning}. {remedy}"
        ))
    }

    /// The same.
    pub fn unstored(&mut self, route: &Route, obstacle: &Obstacle, now: Time) -> Option<String> {
        let advice = answer_advice(obstacle.why)?;
        self.is_due(route, Reason::Answer(obstacle.why), now)?;
        let (name, reason) = (&*route.name, <&str>::from(obstacle.why));
        let advice = advice.replace("NAME", obstacle.culprit.as_deref().unwrap_or("NAME"));
        Some(format!(
            "route {name} keeps not storing answers ({reason}): {advice}"
        ))
    }

    /// The same, for a request that missed only because its credentials are in the key.
    pub fn split_by_credentials(&mut self, route: &Route, now: Time) -> Option<String> {
        self.is_due(route, Reason::Credentials, now)?;
        Some(format!(
            "route {} keeps missing (credentials): the same requests come with different credentials, and \
             nothing authenticates them, so a hit needs the credentials of its miss. Give --api-keys or --jwks, \
             or write `authenticated: true` if something before ragweir checks clients and sets the tenant. If \
             only a cookie differs, name your login cookies in `credential_cookies`.",
            &*route.name
        ))
    }

    fn is_due(&mut self, route: &Route, reason: Reason, now: Time) -> Option<()> {
        let streak = self.0.get_mut(route.index)?.entry(reason).or_default();
        streak.length = PERSISTENT.min(streak.length + 1);
        (streak.length == PERSISTENT && now >= streak.quiet_until)
            .then(|| (streak.length, streak.quiet_until) = (0, now + QUIET_PERIOD))
    }
}

pub fn meaning(why: Bypass) -> &'static str {
    match why {
        Bypass::Method => "only GET and POST are cached",
        Bypass::NoGeneration => "under the route's `api`, this call generates nothing",
        Bypass::Writes => {
            "its path ends like that of a call that changes a vector store or an index"
        }
        Bypass::Effects => {
            "it offers a tool that the provider runs itself, and that may act on the world"
        }
        Bypass::WholeBatch => {
            "it asks for `late_chunking`, so each vector depends on the whole batch"
        }
        Bypass::NoStore => "the request says Cache-Control: no-store",
        Bypass::TooLarge => "the body is larger than max_body",
        Bypass::NotJson => "the body is not valid JSON in UTF-8",
        Bypass::DuplicateMember => "an object in the body has two members with one name",
        Bypass::TooDeep => "the body nests deeper than 64",
        Bypass::BadInput => {
            "its input is not 1 to 16,384 texts, or as many lists of tokens, to be turned into one vector each"
        }
        Bypass::Compressed => "the body has a Content-Encoding",
        Bypass::LateBody => "the body did not begin within 2 s",
        Bypass::NoShare => "a source in `share` has no value for this request",
        Bypass::When => "a condition in `when` does not hold",
        Bypass::Session => "the request names a session that the backend holds",
        Bypass::TimeSensitive => "the question has a time-sensitive phrase, whose ttl is 0s",
        Bypass::Outage => "Redis or the bridge is out of reach",
    }
}

/// `None` for what is as it should be, or has a log line of its own.
fn request_remedy(why: Bypass) -> Option<&'static str> {
    Some(match why {
        Bypass::TooLarge => "Raise `max_body`.",
        Bypass::NoShare => "Change `cache.share`, or have clients send what it names.",
        Bypass::Writes => "If it only reads, give it a route of its own with `path`.",
        Bypass::When => "Change `cache.when`.",
        Bypass::Session => {
            "If the backend only reads it, set `cache.conversation`. If it is only a label, list it \
             in `cache.ignore`."
        }
        Bypass::NoStore
        | Bypass::NotJson
        | Bypass::DuplicateMember
        | Bypass::TooDeep
        | Bypass::BadInput
        | Bypass::WholeBatch
        | Bypass::Effects
        | Bypass::Compressed => "Only the client can change that.",
        Bypass::Method
        | Bypass::NoGeneration
        | Bypass::LateBody
        | Bypass::TimeSensitive
        | Bypass::Outage => return None,
    })
}

/// NAME stands for the obstacle's culprit.
fn answer_advice(why: Unstored) -> Option<&'static str> {
    Some(match why {
        Unstored::SetCookie => {
            "they set a cookie. If it says nothing of the caller, write `cache.ignore_cookies: [NAME]`."
        }
        Unstored::CacheControl => {
            "their Cache-Control forbids it. To overrule that, write `cache.ignore_cache_control: [NAME]`."
        }
        Unstored::Vary => {
            "they vary on a header that is not in the key. Write `cache.headers: [NAME]`."
        }
        Unstored::ErrorInside => {
            "they report an error under status 200. If they are good, change `answer.error_when`."
        }
        Unstored::Unusable => {
            "they end in a way that is not known to be good. If it is, change `answer.unusable_when`."
        }
        Unstored::NoOutput => {
            "they hold no text or tool call where the route expects one. Check `api`, or set `answer.output`."
        }
        Unstored::BrokenJson => {
            "the model breaks off a tool's arguments, or its JSON. Raise the request's maximum."
        }
        Unstored::BlankVector => "they hold a vector of zeros, or one with a `null`.",
        Unstored::Effects => "the backend has changed something to give them, and a hit would not.",
        Unstored::Echo => {
            "they repeat a member that is not in the key, and would show it to others. Remove it from `cache.ignore`."
        }
        Unstored::WrongItems => "they do not hold one plain vector for each input. Check `api`.",
        Unstored::NotGenerated => {
            "the backend gives them without its model, as for a command or when it finds nothing."
        }
        Unstored::CutShort => {
            "they do not end as the route expects. Check `api`, `answer.done_when` and `answer.unfinished_when`."
        }
        Unstored::NoDoneWhen => {
            "they are streams, and the route cannot tell when one is whole. Set `api` or `answer.done_when`."
        }
        Unstored::NotJson => "they are not the JSON that the route expects. Check `api`.",
        Unstored::TooLarge => "they are larger than `max_answer`.",
        Unstored::NewSession => {
            "each hands out a session's id, and a hit would put two callers in that session."
        }
        Unstored::VersionMismatch => {
            "they declare another version than `cache.versions`, or than the latest purge."
        }
        Unstored::Compressed => "they come in an encoding other than gzip, or are damaged.",
        Unstored::BadHeader => "a header that a hit would replay is not UTF-8.",
        Unstored::NoRoom => {
            "Redis is full, or they come faster than it takes them. Check Redis's maxmemory-policy, and its latency."
        }
        Unstored::Status => "their status is not 200.",
        Unstored::Denied => "the backend refuses the requests' credentials.",
        Unstored::BackendError => "the backend fails, or cannot be reached.",
        Unstored::ClientLeft => "clients hang up before they end.",
        Unstored::Purged | Unstored::Superseded | Unstored::Outage => return None,
    })
}

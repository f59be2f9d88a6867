//! ragweir's filter: a tenant-safe answer cache and token buckets for Envoy. Outside `host` it does no
//! I/O: events, time and randomness go in, and effects come out. [`policy`] is its public surface.

#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod advice;
mod answer;
mod api_call;
mod api_keys;
mod block;
mod body;
mod collections;
mod denial;
mod explain;
mod fair_queue;
mod forecast;
mod gzip;
mod headers;
mod host;
mod items;
mod json;
mod key;
mod memory;
mod metrics;
mod objects;
mod outcome;
pub mod policy;
mod pool;
mod reply;
mod request;
mod telemetry;
mod time;
mod tokens;
mod worker;

/// For the project's own command and tests. It may change freely.
#[doc(hidden)]
pub mod internal {
    pub use ragweir_protocol::{LIVE_HEADER, LIVE_PATH};

    pub use crate::answer::{Cost, Expected, Failure, Finish, Room, Watcher, Whole};
    pub use crate::api_call::{ApiCall, Makes};
    pub use crate::api_keys::FileKeys;
    pub use crate::body::{BodyScanner, Demands, Facts, Unreadable, Usage};
    pub use crate::explain::{Explanation, Sample, explain};
    pub use crate::fair_queue::FairQueue;
    pub use crate::forecast::Forecast;
    pub use crate::headers::Headers;
    pub use crate::host::{
        ChunkAction, Effect, Filter, HeadersAction, MOST_REPLIES, RequestAction, StreamId,
        TAP_CONFIGURATION,
    };
    pub use crate::json::{EstimateOf, Paths, Pointer, Scanner, Seen, Testable, Tree, canonical};
    pub use crate::memory::Memory;
    pub use crate::metrics::GAUGES;
    pub use crate::outcome::{Bypass, Event, Miss, Outcome, Refusal, Staleness, Tier, Unstored};
    pub use crate::policy::account::withheld_headers;
    pub use crate::policy::backends::{Backend, Lineup, MOST_BACKENDS, Origin, is_providers_host};
    pub use crate::policy::calls::Purpose;
    pub use crate::policy::gateway::{
        Authentication, BackendFlag, Collector, GATEWAY_VARIABLE, Gateway,
    };
    pub use crate::policy::limits::{Limit, Quota, Unit};
    pub use crate::policy::outline::{Outline, RouteOutline};
    pub use crate::policy::preset::Api;
    pub use crate::policy::route::Route;
    pub use crate::policy::terms::{Settings, Terms};
    pub use crate::policy::values::period_name;
    pub use crate::pool::Pool;
    pub use crate::reply::Reply;
    pub use crate::request::{
        Destination, Incoming, NAME_ROUTES_VARIABLE, READY_PATH, ROUTE_HEADER, Routing,
        UNCLEAR_ROUTE, destination, route,
    };
    pub use crate::telemetry::{
        COLLECTOR_CLUSTER, COLLECTOR_VARIABLES, LOG_PROPERTY, REQUEST_ID_HEADER,
    };
    pub use crate::time::Time;
    pub use crate::worker::{
        BACKEND_HEADER, BodyEdit, CALL_HEADER, Callout, CalloutId, FleetClock, GatewayMemory,
        HashSecret, ITINERARY_HEADER, ITINERARY_PROPERTY, LIVE_CLUSTER, Setup, TICK,
    };
}

//! Short stories and seeded random schedules. `SCHEDULES` sets how many of the latter run.

mod bodies;
mod conversations;
mod flights;
mod items;
mod limits;
mod live;
mod money;
mod neighbours;
mod outage;
mod purge;
mod queue;
mod stale;

use std::rc::Rc;

use futures_util::future::join_all;
use ragweir_scenarios::{Gateway, Got, World};

fn schedules() -> std::ops::Range<u64> {
    schedules_or(60)
}

fn schedules_or(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("SCHEDULES").map_or(usual, |count| count.parse().unwrap())
}

/// One route on /ask. `top` and `route` are further fields, and `cache` those beside `share`.
fn policy(top: &str, route: &str, cache: &str) -> String {
    let cache = if cache.is_empty() {
        String::new()
    } else {
        format!("cache: {{ share: tenant, {cache} }},")
    };
    let route =
        format!("{{ name: ask, match: {{ path: /ask }}, question: /question, {cache} {route} }}");
    format!("{{ tenant: {{ header: x-tenant-id }}, routes: [{route}], {top} }}")
}

fn fleet(world: &Rc<World>, size: usize, policy: &str) -> Vec<Rc<Gateway>> {
    (0..size).map(|_| Gateway::start(world, policy)).collect()
}

async fn crowd(fleet: &[Rc<Gateway>], size: usize, question: &str) -> Vec<Got> {
    join_all(
        fleet
            .iter()
            .cycle()
            .take(size)
            .map(|gateway| gateway.ask(question)),
    )
    .await
}

fn with_status(got: &[Got], status: u16) -> usize {
    got.iter().filter(|got| got.status == status).count()
}

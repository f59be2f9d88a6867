//! The queue's rules under random load and faults, and the need for each of them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{join, join_all};
use ragweir_scenarios::{Answer, Gateway, Got, Question, QueueRedis, World, ms, run};
use serde_json::json;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::{crowd, fleet, policy, schedules, with_status};

const SLOTS: usize = 3;
const RUN_MS: u64 = 6000;
const LONGEST_CALL_MS: u64 = 300;
/// Each with its weight, and the tokens of its calls.
const FLOODERS: [(&str, u64, u64); 3] = [("plain", 1, 100), ("heavy", 3, 100), ("wordy", 1, 400)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Breach {
    MoreCallsThanSlots,
    IdleSlot,
    UnfairShare,
    QuietTenantWaited,
    PriorityOvertaken,
    Unanswered,
}

struct Made {
    tenant: String,
    span: Range<u64>,
    tokens: u64,
}

#[derive(Default)]
struct Backend {
    calls: RefCell<Vec<Made>>,
    numbers: RefCell<BTreeSet<u64>>,
    asked: Cell<u64>,
}

fn queue_policy(queue: &str, route: &str, cache: &str) -> String {
    let top = format!(
        "limits: {{ gpu: {{ concurrent: {SLOTS}, all_tenants: true, queue: {{ {queue} }} }} }}, tenants: {{ heavy: {{ gpu: {{ weight: 3 }} }} }}, bridge: {{ timeout: 1s }}"
    );
    policy(
        &top,
        &format!("limits: [gpu], answer: {{ llm_tokens: /tokens }}, {route}"),
        cache,
    )
}

fn now(world: &World) -> u64 {
    world.elapsed().as_millis() as u64
}

fn start_backend(world: &Rc<World>) -> Rc<Backend> {
    let backend = Rc::new(Backend::default());
    let (record, clock) = (backend.clone(), Rc::downgrade(world));
    world.backend(move |call| {
        let world = clock.upgrade().unwrap();
        let (began, length) = (now(&world), 50 + world.below(LONGEST_CALL_MS - 50));
        assert!(
            record
                .numbers
                .borrow_mut()
                .insert(call.body["number"].as_u64().unwrap()),
            "a call was granted twice"
        );
        let tokens = call.body["tokens"].as_u64().unwrap();
        record.calls.borrow_mut().push(Made {
            tenant: call.tenant.clone(),
            span: began..began + length,
            tokens,
        });
        Answer {
            delay: ms(length),
            body: json!({ "tokens": tokens }),
            ..Answer::to(call)
        }
    });
    backend
}

impl Backend {
    fn question(&self, tenant: &'static str, tokens: u64) -> Question {
        self.asked.update(|count| count + 1);
        Question {
            tenant,
            headers: Vec::new(),
            body: json!({"question": "?", "number": self.asked.get(), "tokens": tokens}),
        }
    }

    fn open_at(&self, moment: u64) -> usize {
        self.calls
            .borrow()
            .iter()
            .filter(|call| call.span.contains(&moment))
            .count()
    }

    fn has_more_calls_than_slots(&self) -> bool {
        self.calls
            .borrow()
            .iter()
            .any(|call| self.open_at(call.span.start) > SLOTS)
    }

    /// The longest time within `span` in which some slot was free.
    fn longest_idling(&self, span: Range<u64>) -> u64 {
        let idle = span.step_by(10).scan(0, |run, moment| {
            *run = if self.open_at(moment) < SLOTS {
                *run + 10
            } else {
                0
            };
            Some(*run)
        });
        idle.max().unwrap_or(0)
    }
}

fn waited(got: &Got) -> u64 {
    got.header("server-timing")
        .strip_prefix("queue;dur=")
        .map_or(0, |ms| ms.parse().unwrap())
}

/// Keeps one request of the tenant's under way.
async fn flood(
    world: Rc<World>,
    gateway: Rc<Gateway>,
    backend: Rc<Backend>,
    (tenant, tokens): (&'static str, u64),
    span: Range<u64>,
) -> bool {
    sleep(ms(span.start)).await;
    while now(&world) < span.end {
        if gateway.ask(backend.question(tenant, tokens)).await.status != 200 {
            return false;
        }
    }
    true
}

/// Three tenants flood, and one of them begins late. On odd seeds messages are slow, and a gateway dies.
fn schedule(seed: u64, redis: &Arc<QueueRedis>, edit: Option<[&str; 2]>) -> BTreeSet<Breach> {
    redis.reset(edit);
    run(seed, async |world| {
        world.keep_queues(redis);
        let (is_calm, backend) = (seed.is_multiple_of(2), start_backend(&world));
        let policy = |priority| {
            queue_policy(
                "wait: 20s",
                &format!("reserve_tokens: 200, priority: {priority}"),
                "",
            )
        };
        let (gateways, low) = (
            fleet(&world, 3, &policy("normal")),
            Gateway::start(&world, &policy("low")),
        );
        let (late, dies_at) = (world.below(3) as usize, 1000 + world.below(1000));
        if !is_calm {
            world.weather.set(30, 0.0);
            world.store.weather.set(10, 0.0);
        }
        let mut floods = Vec::new();
        for (place, (tenant, _, tokens)) in FLOODERS.into_iter().enumerate() {
            for gateway in (0..6).map(|number| gateways[number % 3].clone()) {
                let span = if place == late { RUN_MS / 3 } else { 0 }..RUN_MS;
                floods.push(spawn_local(flood(
                    world.clone(),
                    gateway,
                    backend.clone(),
                    (tenant, tokens),
                    span,
                )));
            }
        }
        let ask_quietly = async {
            let mut longest = 0;
            while now(&world) < RUN_MS {
                sleep(ms(900 + world.below(300))).await;
                longest = longest.max(waited(
                    &gateways[0].ask(backend.question("quiet", 10)).await,
                ));
            }
            longest
        };
        let ask_at_low_priority = async {
            sleep(ms(500)).await;
            // One gives up while it waits, and must leave nothing behind.
            _ = timeout(ms(200), low.ask(backend.question("impatient", 400))).await;
            let asking = low.ask(backend.question("batch", 10));
            let die = async {
                sleep(ms(dies_at.saturating_sub(now(&world)))).await;
                gateways[2].pause(ms(if is_calm { 0 } else { 10_000_000 }));
            };
            join(asking, die).await.0.status
        };
        let (quiet_wait, low_status) = join(ask_quietly, ask_at_low_priority).await;
        let living = floods
            .into_iter()
            .enumerate()
            .filter(|(number, _)| is_calm || number % 3 != 2);
        let answered = join_all(living.map(|(_, flood)| flood))
            .await
            .into_iter()
            .all(Result::unwrap);
        sleep(ms(5000)).await;
        assert!(
            gateways[..2]
                .iter()
                .chain([&low])
                .all(|gateway| gateway.is_idle()),
            "seed {seed}: a place or a slot is left"
        );
        assert_eq!(
            gateways[0].count("queue_waiting") + gateways[0].count("queue_slots_in_use"),
            0
        );

        let calls = backend.calls.borrow();
        let share = |(tenant, weight, _): (&str, u64, u64)| {
            let contested = calls.iter().filter(|call| {
                call.tenant == tenant && (RUN_MS / 3..RUN_MS).contains(&call.span.start)
            });
            contested.map(|call| call.tokens).sum::<u64>() / weight
        };
        let shares = FLOODERS.map(share);
        let unfairness = shares.iter().max().unwrap() - shares.iter().min().unwrap();
        let (busy_from, longest_gap) = if is_calm {
            (100, 10)
        } else {
            (dies_at + 3000, 250)
        };
        let checks = [
            (
                Breach::MoreCallsThanSlots,
                backend.has_more_calls_than_slots(),
            ),
            (
                Breach::IdleSlot,
                backend.longest_idling(busy_from..RUN_MS) > longest_gap,
            ),
            // Each of two tenants can be off by its calls that are under way.
            (Breach::UnfairShare, is_calm && unfairness > 2 * 400),
            (
                Breach::QuietTenantWaited,
                is_calm && quiet_wait > LONGEST_CALL_MS,
            ),
            (
                Breach::PriorityOvertaken,
                calls
                    .iter()
                    .any(|call| call.tenant == "batch" && call.span.start < RUN_MS),
            ),
            (Breach::Unanswered, !answered || low_status != 200),
        ];
        checks
            .into_iter()
            .filter(|(_, is_broken)| *is_broken)
            .map(|(breach, _)| breach)
            .collect()
    })
}

#[test]
fn no_schedule_breaks_a_rule_of_the_queue() {
    let redis = QueueRedis::start();
    // Each of these makes a thousand round trips to a real Redis.
    for seed in 0..schedules().end / 10 {
        assert_eq!(schedule(seed, &redis, None), BTreeSet::new(), "seed {seed}");
    }
}

#[test]
#[rustfmt::skip]
fn each_rule_of_the_queue_is_needed() {
    let redis = QueueRedis::start();
    for (edit, breach) in [
        (["redis.call('ZCARD', SLOTS) < size", "redis.call('ZCARD', SLOTS) <= size"], Breach::MoreCallsThanSlots),
        (["if member ~= me then redis.pcall('PUBLISH', channel, member .. id) end", ""], Breach::IdleSlot),
        (["redis.call('ZADD', SLOTS, lapses, id)\n  redis.call('ZADD', OWNED", "redis.call('ZADD', SLOTS, lapses + 3000, id)\n  redis.call('ZADD', OWNED"], Breach::IdleSlot),
        (["(tonumber(member_lapses) or 0) > now then\n      grant(id, place[MEMBER], member_lapses,", "true then\n      grant(id, place[MEMBER], now + 9000,"], Breach::IdleSlot),
        (["  charge(flow, cost)\n  if member", "  if member"], Breach::UnfairShare),
        (["correction ~= 0 then", "false then"], Breach::UnfairShare),
        (["return math.max(tonumber(redis.call('ZSCORE', idle_of(flow), flow)) or floor, floor)", "return 0"], Breach::UnfairShare),
        (["floor = math.min(floor, least - 1e-3)", "floor = least + 500"], Breach::QuietTenantWaited),
        (["for i = 7, 9 do", "for i = 9, 7, -1 do"], Breach::PriorityOvertaken),
    ] {
        let is_caught = (0..20).any(|seed| schedule(seed, &redis, Some(edit)).contains(&breach));
        assert!(is_caught, "no schedule needs {edit:?}");
    }
}

#[test]
fn a_reservation_that_comes_back_leaves_no_newcomer_behind() {
    let redis = QueueRedis::start();
    let newcomers_share = |edit| {
        redis.reset(edit);
        run(1, async |world| {
            world.keep_queues(&redis);
            let policy = queue_policy("wait: 20s", "reserve_tokens: 100000", "");
            let (backend, gateway) = (start_backend(&world), Gateway::start(&world, &policy));
            let floods =
                [("plain", 0), ("wordy", 1000)]
                    .repeat(9)
                    .into_iter()
                    .map(|(tenant, from)| {
                        flood(
                            world.clone(),
                            gateway.clone(),
                            backend.clone(),
                            (tenant, 10),
                            from..RUN_MS,
                        )
                    });
            join_all(floods).await;
            let calls = backend.calls.borrow();
            let contested = calls
                .iter()
                .filter(|call| (1000..RUN_MS).contains(&call.span.start));
            100 * contested
                .clone()
                .filter(|call| call.tenant == "wordy")
                .count()
                / contested.count()
        })
    };
    let by_the_advances = ["settled = settled_clock(flow, served)", "settled = served"];
    let shares = [None, Some(by_the_advances)].map(newcomers_share);
    assert!(
        (45..=55).contains(&shares[0]) && shares[1] < 40,
        "{shares:?}"
    );
}

#[test]
fn lost_messages_and_a_lost_redis_leave_no_request_behind() {
    let redis = QueueRedis::start();
    for seed in (0..schedules().end / 10).chain([47]) {
        redis.reset(None);
        run(seed, async |world| {
            world.keep_queues(&redis);
            // The last fault comes before 7 s and may be a pause of 4 s. Only after it does a worker count the
            // 6 s for which it awaits lost news, as in seed 47.
            let healed = 18_000..20_000;
            let (backend, gateways) = (
                start_backend(&world),
                fleet(&world, 2, &queue_policy("wait: 60s", "", "")),
            );
            let floods = (0..12).map(|number| {
                let (tenant, _, tokens) = FLOODERS[number % 3];
                spawn_local(flood(
                    world.clone(),
                    gateways[number % 2].clone(),
                    backend.clone(),
                    (tenant, tokens),
                    0..healed.end,
                ))
            });
            let floods = Vec::from_iter(floods);
            while now(&world) < RUN_MS {
                sleep(ms(world.below(900))).await;
                match world.below(5) {
                    0 => world
                        .weather
                        .set(200, [0.05, 0.3, 1.0][world.below(3) as usize]),
                    1 => world.store.weather.set(50, 0.1),
                    2 => gateways[world.below(2) as usize].pause(ms(world.below(4000))),
                    3 => redis.flush(),
                    _ => {
                        let keys: Vec<String> = redis.query(redis::cmd("KEYS").arg("ragweir:*"));
                        let keys = Vec::from_iter(BTreeSet::from_iter(keys));
                        if let Some(key) = keys.get(world.below(14) as usize) {
                            redis.query::<()>(redis::cmd("DEL").arg(key));
                        }
                    }
                }
            }
            world.weather.set(0, 0.0);
            world.store.weather.set(0, 0.0);
            assert!(
                join_all(floods).await.into_iter().all(Result::unwrap),
                "seed {seed}"
            );
            assert!(backend.longest_idling(healed.clone()) <= 10, "seed {seed}");
            assert!(
                healed
                    .step_by(10)
                    .all(|moment| backend.open_at(moment) <= SLOTS),
                "seed {seed}"
            );
        });
    }
}

#[test]
fn in_an_outage_a_worker_queues_fairly_for_its_own_share() {
    run(1, async |world| {
        world.weather.set(0, 1.0);
        let (backend, gateway) = (
            start_backend(&world),
            Gateway::start(&world, &queue_policy("wait: 60s, max: 40", "", "")),
        );
        gateway.ask(backend.question("first", 1)).await;
        sleep(ms(5000)).await;
        let asked = ["plain", "heavy"]
            .iter()
            .flat_map(|tenant| [tenant; 45])
            .map(|tenant| gateway.ask(backend.question(tenant, 100)));
        let got = join_all(asked).await;
        assert_eq!(
            (with_status(&got, 200), with_status(&got, 429)),
            (SLOTS + 80, 90 - SLOTS - 80)
        );
        assert!(!backend.has_more_calls_than_slots());
        let mut first = BTreeMap::<_, u32>::new();
        backend.calls.borrow()[1 + SLOTS..][..40]
            .iter()
            .for_each(|call| *first.entry(call.tenant.clone()).or_default() += 1);
        assert!((29..=31).contains(&first["heavy"]), "{first:?}");
    });
}

#[test]
fn a_crowd_takes_one_place_and_a_refresh_takes_none_from_a_client() {
    let redis = QueueRedis::start();
    redis.reset(None);
    run(1, async |world| {
        world.keep_queues(&redis);
        let cache = "ttl: 1s, stale_while_revalidate: 1h, refresh_cluster: again";
        let gateways = fleet(&world, 2, &queue_policy("wait: 5s, max: 1", "", cache));
        gateways[0].ask("stale").await;
        sleep(ms(1000)).await;
        world.backend(|call| Answer {
            delay: ms(1000),
            ..Answer::to(call)
        });
        let busy = join_all(["a", "b", "c"].map(|question| gateways[0].ask(question)));
        let meanwhile = async {
            sleep(ms(100)).await;
            let refresh = async {
                sleep(ms(100)).await;
                assert!(!gateways[1].ask("stale").await.fetched);
                assert_eq!(
                    gateways[1].ask("one too many").await.body["error"]["code"],
                    "queue_full"
                );
            };
            join(crowd(&gateways, 50, "popular"), refresh).await.0
        };
        let (_, got) = join(busy, meanwhile).await;
        assert_eq!((with_status(&got, 200), world.calls.get()), (50, 5));
        assert_eq!(
            Vec::from_iter(got.iter().map(waited).filter(|&ms| ms > 0)),
            [900]
        );
        assert_eq!(gateways[1].count("refresh-skipped"), 1);
    });
}

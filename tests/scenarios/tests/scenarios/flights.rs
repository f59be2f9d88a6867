//! One backend call for a crowd, and what happens when that call goes wrong.

use futures_util::future::{join, join_all};
use ragweir_protocol::LEASE;
use ragweir_scenarios::{Answer, Gateway, ms, run};
use serde_json::json;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::{crowd, fleet, policy, with_status};

fn cached() -> String {
    policy("", "", "ttl: 1m")
}

#[test]
fn a_crowd_over_four_workers_makes_one_call_and_is_woken_by_the_store() {
    run(1, async |world| {
        world.backend(|call| Answer {
            delay: ms(30_000),
            ..Answer::to(call)
        });
        let got = crowd(&fleet(&world, 4, &cached()), 2000, "?").await;
        assert_eq!((world.calls.get(), world.elapsed()), (1, ms(30_000)));
        assert!(got.iter().all(|got| got.body["call"] == 1));
        let collapsed = got
            .iter()
            .filter(|got| got.header("cache-status") == "ragweir; fwd=uri-miss; collapsed");
        assert_eq!(collapsed.count(), 1999);
    });
}

#[test]
fn a_filler_that_hangs_up_hands_over_and_waiters_that_do_harm_nobody() {
    run(1, async |world| {
        let gateways = fleet(&world, 2, &cached());
        let patience = |number| ms(if number % 3 == 0 { 50 } else { 10_000 });
        let got = join_all((0..90).map(|n| timeout(patience(n), gateways[n % 2].ask("?")))).await;
        assert_eq!(
            got.iter()
                .flatten()
                .filter(|got| got.body["call"] == 2)
                .count(),
            60
        );
        assert_eq!(world.calls.get(), 2);
    });
}

#[test]
fn a_waiter_takes_over_from_a_dead_gateway_within_one_lease() {
    run(1, async |world| {
        let gateways = fleet(&world, 2, &cached());
        let dying = gateways[0].clone();
        spawn_local(async move { dying.ask("?").await });
        sleep(ms(60)).await;
        gateways[0].pause(ms(1_000_000));
        assert_eq!(with_status(&crowd(&gateways[1..], 10, "?").await, 200), 10);
        assert_eq!(world.calls.get(), 2);
        assert!(world.elapsed() < LEASE + ms(200));
    });
}

#[test]
fn one_failure_is_retried_and_two_end_the_wait_on_every_worker() {
    for (failures, answered) in [(1, 99), (100, 0)] {
        run(1, async |world| {
            world.backend(move |call| Answer {
                status: if call.number <= failures { 500 } else { 200 },
                ..Answer::to(call)
            });
            let got = crowd(&fleet(&world, 4, &cached()), 100, "?").await;
            assert_eq!((world.calls.get(), with_status(&got, 200)), (2, answered));
            assert_eq!(with_status(&got, 500), failures.min(2));
            assert_eq!(world.elapsed(), ms(200));
        });
    }
}

#[test]
fn an_unstorable_answer_releases_everyone_at_once_and_nobody_queues_for_a_while() {
    run(1, async |world| {
        world.backend(|call| Answer {
            headers: vec![("set-cookie", "a=1")],
            ..Answer::to(call)
        });
        let gateways = fleet(&world, 2, &cached());
        assert!(
            crowd(&gateways, 20, "?")
                .await
                .iter()
                .all(|got| got.fetched)
        );
        assert_eq!(world.elapsed(), ms(200));
        crowd(&gateways, 20, "?").await;
        assert_eq!((world.calls.get(), world.elapsed()), (40, ms(300)));
    });
}

#[test]
fn a_wait_that_times_out_ends_as_the_policy_says() {
    let fallback = r#"{ fallback: { status: 202, body: '"later"' } }"#;
    for (choice, status, calls) in [("forward", 200, 6), ("reject", 503, 1), (fallback, 202, 1)] {
        run(1, async |world| {
            world.backend(|call| Answer {
                delay: ms(5000),
                ..Answer::to(call)
            });
            let gateways = fleet(
                &world,
                2,
                &policy(
                    "",
                    "",
                    &format!("ttl: 1m, wait: 1s, on_wait_timeout: {choice}"),
                ),
            );
            let got = crowd(&gateways, 6, "?").await;
            assert_eq!(
                (with_status(&got[1..], status), world.calls.get()),
                (5, calls),
                "{choice}"
            );
        });
    }
}

#[test]
fn the_number_of_waiters_is_bounded() {
    run(1, async |world| {
        let gateways = fleet(
            &world,
            1,
            &policy("", "", "ttl: 1m, on_wait_timeout: reject"),
        );
        let got = crowd(&gateways, 10_100, "?").await;
        assert!(with_status(&got, 200) <= 10_001);
        assert_eq!(
            with_status(&got, 503) as u64,
            gateways[0].count("too-many-waiters")
        );
    });
}

#[test]
fn a_fill_that_a_purge_overtakes_goes_only_to_those_who_asked_before() {
    run(1, async |world| {
        world.backend(|call| Answer {
            delay: ms(1000),
            ..Answer::to(call)
        });
        let gateways = fleet(&world, 1, &cached());
        let after = async {
            sleep(ms(100)).await;
            assert!(world.purge(json!({"tenant": "acme"})).await);
            crowd(&gateways, 5, "?").await
        };
        let (early, late) = join(crowd(&gateways, 5, "?"), after).await;
        assert!(early.iter().all(|got| got.body["call"] == 1));
        assert!(late.iter().all(|got| got.body["call"] == 2));
    });
}

#[test]
fn shadow_mode_counts_a_crowd_as_collapsed_and_holds_nobody() {
    run(1, async |world| {
        let gateway = Gateway::start(
            &world,
            &policy(
                "limits: { rpd: { requests: 8/day } }",
                "mode: shadow, limits: [rpd]",
                "ttl: 1m",
            ),
        );
        let gateways = [gateway.clone()];
        let got = [
            crowd(&gateways, 5, "?").await,
            crowd(&gateways, 5, "?").await,
        ];
        assert!(
            got.iter()
                .flatten()
                .all(|got| got.fetched && got.header("cache-status").is_empty())
        );
        assert_eq!(world.elapsed(), ms(200));
        let counted = [
            "miss.reason.absent",
            "collapsed.reason.none",
            "hit.reason.local",
            "rate_limit_exceeded",
        ];
        assert_eq!(counted.map(|name| gateway.count(name)), [1, 4, 3, 2]);
    });
}

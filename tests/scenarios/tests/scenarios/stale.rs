//! Stale answers and hot keys.

use ragweir_scenarios::{Answer, Gateway, ms, run};
use serde_json::json;
use tokio::time::sleep;

use crate::{crowd, fleet, policy};

#[test]
fn a_stale_answer_is_served_while_one_call_refreshes_it() {
    for (cluster, in_foreground) in [("refresh_cluster: again", 0), ("", 1)] {
        run(1, async |world| {
            let gateways = fleet(
                &world,
                2,
                &policy(
                    "",
                    "",
                    &format!("ttl: 1s, stale_while_revalidate: 1m, {cluster}"),
                ),
            );
            gateways[0].ask("?").await;
            sleep(ms(2500)).await;
            let got = crowd(&gateways, 20, "?").await;
            let stale = got
                .iter()
                .filter(|got| got.header("cache-status") == "ragweir; hit; ttl=-2");
            assert_eq!(stale.count(), 20 - in_foreground);
            sleep(ms(200)).await;
            assert!(
                crowd(&gateways, 4, "?")
                    .await
                    .iter()
                    .all(|got| got.body["call"] == 2)
            );
            assert_eq!(world.calls.get(), 2);
        });
    }
}

#[test]
fn a_stale_answer_stands_in_for_failures_until_a_denial_or_a_hard_purge() {
    for purged in [false, true] {
        run(1, async |world| {
            let statuses = [200, 503, 429, 404, if purged { 503 } else { 403 }, 503];
            world.backend(move |call| Answer {
                status: statuses[call.number - 1],
                ..Answer::to(call)
            });
            let gateway = Gateway::start(&world, &policy("", "", "ttl: 1s, stale_if_error: 1h"));
            let mut seen = Vec::new();
            for step in 0..statuses.len() {
                if purged && step == 5 {
                    world.purge(json!({"tenant": "acme"})).await;
                }
                seen.push(gateway.ask("?").await.status);
                sleep(ms(6000)).await;
            }
            assert_eq!(
                seen,
                [200, 200, 200, 404, if purged { 200 } else { 403 }, 503]
            );
        });
    }
}

#[test]
fn a_denial_soon_after_an_unstorable_answer_still_ends_the_stale_one() {
    run(1, async |world| {
        let statuses = [200, 404, 401, 503];
        world.backend(move |call| Answer {
            status: statuses[call.number - 1],
            ..Answer::to(call)
        });
        let gateway = Gateway::start(&world, &policy("", "", "ttl: 1s, stale_if_error: 1h"));
        for status in statuses {
            assert_eq!(gateway.ask("?").await.status, status);
            sleep(ms(1100)).await;
        }
    });
}

#[test]
fn a_soft_purge_makes_a_local_answer_stale() {
    run(1, async |world| {
        let gateway = Gateway::start(
            &world,
            &policy(
                "",
                "",
                "ttl: 1h, stale_while_revalidate: 1m, refresh_cluster: again",
            ),
        );
        gateway.ask("?").await;
        sleep(ms(10)).await;
        world.purge(json!({"tenant": "acme", "soft": true})).await;
        assert_eq!(
            gateway.ask("?").await.header("cache-status"),
            "ragweir; hit; ttl=-1"
        );
        sleep(ms(200)).await;
        assert_eq!(gateway.ask("?").await.body["call"], 2);
    });
}

#[test]
fn further_soft_purges_do_not_reopen_a_stale_window() {
    run(1, async |world| {
        let cache = "ttl: 1h, stale_while_revalidate: 5s, refresh_cluster: again";
        let gateway = Gateway::start(&world, &policy("", "", cache));
        let purge = async || assert!(world.purge(json!({"tenant": "acme", "soft": true})).await);
        gateway.ask("old").await;
        sleep(ms(10)).await;
        purge().await;
        gateway.ask("recent").await;
        sleep(ms(60_000)).await;
        for _ in 0..8 {
            purge().await;
        }
        assert!(gateway.ask("old").await.fetched);
        assert!(
            gateway
                .ask("recent")
                .await
                .header("cache-status")
                .contains("hit; ttl=-")
        );
    });
}

const HOT: &str = "ttl: 2s, refresh_cluster: again, hot: { hits: 3, within: 2s }";

#[test]
fn a_hot_key_never_misses_and_is_left_alone_once_it_cools() {
    for top in ["", "local_cache: 0"] {
        run(1, async |world| {
            let gateways = fleet(&world, 2, &policy(top, "", HOT));
            gateways[0].ask("?").await;
            for step in 0..100 {
                sleep(ms(200)).await;
                let got = gateways[step % 2].ask("?").await;
                assert!(
                    got.header("cache-status").contains("detail="),
                    "step {step}: {got:?}"
                );
            }
            assert!(
                world.calls.get() <= 20,
                "{} calls in ten lifetimes",
                world.calls.get()
            );
            sleep(ms(4000)).await;
            let calls = world.calls.get();
            sleep(ms(60_000)).await;
            assert_eq!(world.calls.get(), calls);
        });
    }
}

#[test]
fn a_hot_request_that_the_backend_refuses_is_not_sent_again() {
    run(1, async |world| {
        world.backend(|call| Answer {
            status: if call.number == 1 { 200 } else { 401 },
            ..Answer::to(call)
        });
        let gateways = fleet(
            &world,
            1,
            &policy("", "", &HOT.replace("within: 2s", "within: 1h")),
        );
        crowd(&gateways, 5, "?").await;
        sleep(ms(60_000)).await;
        assert_eq!(world.calls.get(), 2);
    });
}

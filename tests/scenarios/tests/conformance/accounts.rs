//! Budgets and usage in a real Redis, at times that the test chooses.

use std::collections::BTreeMap;

use ragweir_bridge::internal::{Books, Month};
use ragweir_bridge_core::RedisStore;
use ragweir_protocol::{
    Amount, BudgetCharge, BudgetUse, Counts, HOLD, Note, Period, PlaceHold, Settlement, UsageRow,
    UserUsage, millis,
};
use redis::Commands;

use ragweir_scenarios::server::{Server, connect};

const ZONE: &str = "Europe/Berlin";
/// 1 March 2028 begins in Berlin.
const MIDNIGHT: u64 = 1_835_478_000_000;
const FEBRUARY: Month = Month(2028 * 12 + 1);
const MARCH: Month = Month(2028 * 12 + 2);

pub async fn all(store: &RedisStore) {
    let books = Books {
        store,
        usage_months: 13,
    };
    holds_keep_calls_within_a_budget_and_lapse_unless_renewed(books).await;
    a_settlement_counts_once_however_often_it_comes(books).await;
    a_call_counts_in_the_period_in_which_it_began(books).await;
    invented_models_leave_room_for_real_ones(books).await;
    an_old_month_is_forgotten_and_a_later_one_is_kept(books).await;
}

fn amount(text: &str) -> Amount {
    Amount::parse(text).unwrap()
}

/// Of a budget of 1 a month. Returns what was spent and held before, and whether it was short.
async fn ask_for(
    books: Books<'_>,
    owner: &str,
    hold: u64,
    cost: &str,
    now: u64,
) -> (String, String, bool) {
    let charge = BudgetCharge {
        budget: "month/".into(),
        period: Period::Month.into(),
        size: amount("1"),
        cost: amount(cost),
        is_guess: false,
    };
    let hold = PlaceHold {
        owner: owner.into(),
        hold,
        time_zone: ZONE.into(),
        charges: vec![charge],
    };
    let balance = books.place_hold(&hold, now).await.unwrap()[0];
    (
        balance.spent.to_string(),
        balance.held.to_string(),
        balance.short,
    )
}

async fn balance(books: Books<'_>, owner: &str, now: u64) -> [String; 2] {
    let (spent, held, _) = ask_for(books, owner, 0, "0", now).await;
    [spent, held]
}

fn of_one_call(owner: &str, hold: u64, spend: &str, at_ms: u64) -> Settlement {
    let counts = Counts {
        requests: 1,
        input_tokens: 70,
        output_tokens: 30,
        spend: amount(spend),
        ..Counts::default()
    };
    Settlement {
        owner: owner.into(),
        worker: 7,
        sequence: MIDNIGHT * 1000 + hold,
        time_zone: ZONE.into(),
        released: vec![hold],
        uses: vec![BudgetUse {
            budget: "month/".into(),
            period: Period::Month.into(),
            at_ms,
            amount: amount(spend),
            ..BudgetUse::default()
        }],
        rows: vec![UsageRow {
            at_ms,
            route: "chat".into(),
            model: "small one".into(),
            counts,
            users: Vec::new(),
        }],
        ..Settlement::default()
    }
}

async fn holds_keep_calls_within_a_budget_and_lapse_unless_renewed(books: Books<'_>) {
    let (owner, now) = ("holder", MIDNIGHT + 1000);
    for hold in 1..=12 {
        assert_eq!(
            ask_for(books, owner, hold, "0.1", now).await.2,
            hold > 10,
            "hold {hold}"
        );
    }
    assert!(
        !ask_for(books, owner, 13, "0", now).await.2,
        "a free call always fits"
    );
    let settlement = Settlement {
        renewed: vec![2, 11],
        ..of_one_call(owner, 1, "0.000000000001", now)
    };
    books.settle(&settlement, now + 1000).await.unwrap();
    assert_eq!(balance(books, owner, now).await, ["0.000000000001", "0.9"]);
    assert!(ask_for(books, owner, 14, "0.1", now).await.2);
    assert_eq!(
        balance(books, owner, now + millis(HOLD)).await,
        ["0.000000000001", "0.1"]
    );
}

async fn a_settlement_counts_once_however_often_it_comes(books: Books<'_>) {
    let (owner, now) = ("repeater", MIDNIGHT + 1000);
    let [first, second] = [1, 2].map(|hold| of_one_call(owner, hold, "0.6", now));
    let of_another = Settlement {
        worker: 8,
        ..first.clone()
    };
    for (settlement, is_new) in [
        (&first, true),
        (&first, false),
        (&second, true),
        (&first, false),
        (&of_another, true),
        (&second, false),
    ] {
        assert_eq!(books.settle(settlement, now).await.unwrap().is_new, is_new);
    }
    let counts = books.rows(owner, MARCH).await.unwrap()[0].counts;
    assert_eq!(
        (counts.requests, counts.input_tokens, counts.spend),
        (3, 210, amount("1.8"))
    );
    assert_eq!(balance(books, owner, now).await, ["1.8", "0"]);
}

async fn a_call_counts_in_the_period_in_which_it_began(books: Books<'_>) {
    let (owner, before) = ("night owl", MIDNIGHT - 1);
    books
        .settle(&of_one_call(owner, 1, "0.5", before), before)
        .await
        .unwrap();
    assert!(!ask_for(books, owner, 2, "0.5", before).await.2);
    assert!(ask_for(books, owner, 3, "0.25", before).await.2);
    assert_eq!(
        ask_for(books, owner, 4, "0.25", MIDNIGHT).await,
        ("0".into(), "0".into(), false)
    );
    books
        .settle(&of_one_call(owner, 2, "0.5", before), MIDNIGHT)
        .await
        .unwrap();
    assert_eq!(balance(books, owner, MIDNIGHT).await, ["0", "0.25"]);
    books
        .settle(&of_one_call(owner, 4, "0.125", MIDNIGHT), MIDNIGHT)
        .await
        .unwrap();
    assert_eq!(balance(books, owner, MIDNIGHT).await, ["0.125", "0"]);
    for (month, day, spend) in [(FEBRUARY, 29, "1"), (MARCH, 1, "0.125")] {
        let rows = books.rows(owner, month).await.unwrap();
        assert_eq!(
            Vec::from_iter(rows.iter().map(|row| (row.day, row.counts.spend))),
            [(day, amount(spend))]
        );
    }
}

async fn invented_models_leave_room_for_real_ones(books: Books<'_>) {
    let mut settlement = of_one_call("inventor", 1, "1", MIDNIGHT);
    let refused = |number| UsageRow {
        model: format!("invented {number}"),
        counts: Counts {
            requests: 1,
            refused: 1,
            ..Counts::default()
        },
        ..settlement.rows[0].clone()
    };
    settlement.rows = (0..200)
        .map(refused)
        .chain(settlement.rows.clone())
        .collect();
    books.settle(&settlement, MIDNIGHT).await.unwrap();
    let rows = books.rows("inventor", MARCH).await.unwrap();
    let requests = BTreeMap::from_iter(rows.iter().map(|row| (&*row.model, row.counts.requests)));
    assert_eq!(
        (requests.len(), requests["(other)"], requests["small one"]),
        (22, 180, 1)
    );
}

async fn an_old_month_is_forgotten_and_a_later_one_is_kept(books: Books<'_>) {
    books
        .settle(&of_one_call("leaver", 1, "0.5", MIDNIGHT - 1), MIDNIGHT - 1)
        .await
        .unwrap();
    let expired = async |usage_months, later: i32| {
        let books = Books {
            usage_months,
            ..books
        };
        books
            .expired_months(Month(FEBRUARY.0 + later))
            .await
            .unwrap()
    };
    assert_eq!(
        (expired(0, 13).await, expired(13, 14).await),
        (vec![], vec![FEBRUARY])
    );
    assert_eq!(
        (expired(24, 24).await, expired(13, 24).await),
        (vec![], vec![])
    );
    while books.forget_some(FEBRUARY).await.unwrap() {}
    assert_eq!(books.months().await.unwrap(), [MARCH]);
    assert_eq!(books.rows("night owl", FEBRUARY).await.unwrap(), []);
    assert_eq!(balance(books, "night owl", MIDNIGHT).await, ["0.125", "0"]);
    assert_eq!(balance(books, "leaver", MIDNIGHT - 1).await, ["0", "0"]);
}

/// As commands that would write it, with each value in hex.
fn dump(redis: &mut redis::Connection) -> String {
    let mut lines = Vec::new();
    for key in redis.keys::<_, Vec<String>>("ragweir:*").unwrap() {
        assert_eq!(redis.pttl(&key), Ok(-1), "{key} could be evicted");
        if let Ok(fields) = redis.hgetall::<_, Vec<(String, Vec<u8>)>>(&key) {
            lines.extend(fields.iter().map(|(field, value)| {
                let field = field.replace('\n', "\\n");
                format!("HSET\t{key}\t{field}\t{}\n", hex::encode(value))
            }));
        } else {
            let members: Vec<(String, f64)> = redis.zrange_withscores(&key, 0, -1).unwrap();
            lines.extend(
                members.iter().map(|(member, score)| {
                    format!("ZADD\t{key}\t{score}\t{}\n", hex::encode(member))
                }),
            );
        }
    }
    lines.sort();
    lines.concat()
}

fn restore(dumped: &str, redis: &mut redis::Connection) {
    redis.flushall::<()>().unwrap();
    for line in dumped.lines() {
        let (start, value) = line.rsplit_once('\t').unwrap();
        let start = start.replace("\\n", "\n");
        let mut words = start.split('\t');
        redis::cmd(words.next().unwrap())
            .arg(Vec::from_iter(words))
            .arg(hex::decode(value).unwrap())
            .exec(redis)
            .unwrap();
    }
}

#[tokio::test]
async fn format_1_is_written_as_it_was_and_opens() {
    let golden = include_str!("samples/accounts-format-1.txt");
    let server = Server::start();
    let store = connect(&server.url).await;
    let books = Books {
        store: &store,
        usage_months: 13,
    };
    let mut redis = redis::Client::open(&*server.url)
        .unwrap()
        .get_connection()
        .unwrap();
    let note = Note {
        at_ms: MIDNIGHT,
        route: "chat".into(),
        reason: "why".into(),
        cause: "month".into(),
        count: 2,
    };
    for owner in ["acme", "*"] {
        ask_for(books, owner, 2, "0.25", MIDNIGHT).await;
        let settlement = Settlement {
            notes: vec![note.clone()],
            plan: "pro".into(),
            ..of_one_call(owner, 1, "0.5", MIDNIGHT)
        };
        books.settle(&settlement, MIDNIGHT).await.unwrap();
    }
    // That key came later, and a month opens without it.
    assert_eq!(redis.del("ragweir:usage:{all}:kept"), Ok(1));
    // So did this field, and a period opens without it.
    for key in redis
        .keys::<_, Vec<String>>("ragweir:account:*:month")
        .unwrap()
    {
        assert_eq!(redis.hdel(key, "opened"), Ok(1));
    }
    let written = dump(&mut redis);
    assert!(written == golden, "the bridge now writes:\n{written}");

    restore(golden, &mut redis);
    let forgetful = Books {
        usage_months: 0,
        ..books
    };
    assert_eq!(
        forgetful.expired_months(Month(MARCH.0 + 13)).await.unwrap(),
        []
    );
    assert_eq!(
        forgetful.expired_months(Month(MARCH.0 + 14)).await.unwrap(),
        [MARCH]
    );
    assert_eq!(balance(books, "acme", MIDNIGHT).await, ["0.5", "0.25"]);
    assert_eq!(
        balance(books, "acme", MIDNIGHT + millis(HOLD)).await,
        ["0.5", "0"]
    );
    let again = of_one_call("acme", 1, "0.5", MIDNIGHT);
    assert!(!books.settle(&again, MIDNIGHT).await.unwrap().is_new);
    assert_eq!(
        books.rows("acme", MARCH).await.unwrap()[0].counts.spend,
        amount("0.5")
    );
    assert_eq!(books.profile("acme").await.unwrap().refusals, [note]);
    assert_eq!(books.owners(MARCH, "", 9).await.unwrap(), ["*", "acme"]);
    let overview = books.overview(MIDNIGHT).await.unwrap();
    assert_eq!(
        (overview.minutes[0].1.requests, overview.reasons[0].count),
        (1, 2)
    );

    // Further counts are appended to a record, so a bridge that does not know of them leaves them as they are.
    let mut detailed = of_one_call("*", 3, "0.5", MIDNIGHT);
    let (mut sum, counts) = (detailed.rows[0].counts, &mut detailed.rows[0].counts);
    (counts.cached_tokens, counts.cache_write_tokens) = (5, 6);
    (counts.reasoning_tokens, counts.failed) = (7, 1);
    (counts.estimated_spend, counts.prompt_cache_saved) = (amount("0.25"), amount("3"));
    sum += *counts;
    books.settle(&detailed, MIDNIGHT).await.unwrap();
    assert_eq!(books.rows("*", MARCH).await.unwrap()[0].counts, sum);
    assert_eq!(books.overview(MIDNIGHT).await.unwrap().minutes[0].1, sum);
    let row = "dc001201020000cc8c3c010000000506070100cf0000003a352944000300";
    assert!(dump(&mut redis).contains(&format!("01 chat small one\t{row}")));
}

#[tokio::test]
async fn format_1_of_end_users_and_shadow_routes_is_written_as_it_was_and_opens() {
    let golden = include_str!("samples/accounts-format-1-users.txt");
    let server = Server::start();
    let store = connect(&server.url).await;
    let books = Books {
        store: &store,
        usage_months: 13,
    };
    let mut redis = redis::Client::open(&*server.url)
        .unwrap()
        .get_connection()
        .unwrap();
    let [mut own, mut fleets] = ["acme", "*"].map(|owner| of_one_call(owner, 1, "0.5", MIDNIGHT));
    let counts = own.rows[0].counts;
    own.rows[0].users.push(UserUsage {
        user: "ann lee".into(),
        counts,
    });
    fleets.shadow_rows = std::mem::take(&mut fleets.rows);
    for settlement in [own, fleets] {
        books.settle(&settlement, MIDNIGHT).await.unwrap();
    }
    let written = dump(&mut redis);
    assert!(written == golden, "the bridge now writes:\n{written}");

    restore(golden, &mut redis);
    let by_user = books.rows_by_user("acme", MARCH).await.unwrap();
    let by_user = Vec::from_iter(by_user.iter().map(|row| (row.user.as_deref(), row.counts)));
    assert_eq!(by_user, [(Some("ann lee"), counts)]);
    assert_eq!(books.shadow_rows(MARCH).await.unwrap()[0].counts, counts);
    assert_eq!(books.rows("*", MARCH).await.unwrap(), []);
}

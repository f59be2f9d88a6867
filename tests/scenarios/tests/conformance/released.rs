//! Golden samples of what a released bridge leaves in Redis. Each must open in every later release,
//! so a sample is never edited: a new format adds one.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use ragweir_bridge_core::{Bridge, Purge, RedisStore};
use ragweir_protocol::{
    Batch, Bucket, Charge, Command, CommandResult, Correction, Corrections, Lookup, Operation,
    Recall, Take, VERSION,
};
use redis::{Commands, InfoDict};

use ragweir_scenarios::server::{Server, connect};

/// Under the key 07…07: tenant acme, born at purge 1 of epoch 5, with the document `handbook` and
/// the body `{"answer":"kept"}`. It stays fresh for as long as a `u64` counts.
const ENTRY_FORMAT_1: &str = "\
    019cbdefee730393c6d04a97f9628ffee00a0b0905000000000000001001120461636d651a120a1051ecbea318\
    a62cd40bbb752bea715b941a120a1082307e2d0518cdaa1f5bbca297057cfa2080cd94f1aa342a0b08ffffffff\
    ffffffffff0132370a200a0c636f6e74656e742d7479706512106170706c69636174696f6e2f6a736f6e12117b\
    22616e73776572223a226b657074227d180a";
/// `{"tenant":"acme","documents":["handbook"]}`
const PURGE_FORMAT_1: &str = "\
    0177af7825089531a61c0f4eb128acb7190a0461636d651a120a1082307e2d0518cdaa1f5bbca297057cfa1a12\
    0a10ce2c7efc14e6354f5afe896d919af1bb";
const BUCKET_NAME: &str = "ragweir:bucket:{c6ce0dc20fdf967c6356edf44041ea15}:72706d2f";
/// MessagePack: format 1, 12.5 tokens, at 1 µs, no recent use.
const BUCKET_FORMAT_1: &str = "9401ca414800000100";
/// The same after 40 of 100 tokens were taken, with the peak that bounds a refund.
const CHARGED_BUCKET_FORMAT_1: &str = "96013ccf0006639ba5e4b04f28cf0006639ba5e4b04f64";
const CHARGED_AT_US: u64 = 0x0006_639b_a5e4_b04f;
/// Format 1, a nonce, and one question's digest.
const CONVERSATION_FORMAT_1: &str =
    "010900000000000000aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

pub async fn ask(bridge: &Bridge<RedisStore>, command: Command) -> CommandResult {
    let operations = vec![Operation {
        id: 1,
        command: Some(command),
    }];
    let batch = Batch {
        version: VERSION,
        timeout_ms: 10_000,
        operations,
        ..Batch::default()
    };
    bridge.serve(batch).await.replies.remove(0).result.unwrap()
}

async fn stored_body(bridge: &Bridge<RedisStore>) -> Option<Bytes> {
    let lookup = Lookup {
        key: vec![7; 32].into(),
        ttl_ms: u64::MAX,
        ..Lookup::default()
    };
    let CommandResult::Looked(looked) = ask(bridge, Command::Lookup(lookup)).await else {
        panic!()
    };
    looked.found.map(|found| found.answer.body)
}

/// A log of format 1 in which the golden purge has this sequence, and the golden entry.
async fn released_redis(purges: u64) -> (Server, Bridge<RedisStore>, redis::Connection) {
    let server = Server::start();
    let bridge = Bridge::new(connect(&server.url).await);
    let mut redis = redis::Client::open(&*server.url)
        .unwrap()
        .get_connection()
        .unwrap();
    let info: InfoDict = redis::cmd("INFO").query(&mut redis).unwrap();
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis()
        .to_string();
    for sequence in 1..=purges {
        let fields = [
            ("at", now.clone().into_bytes()),
            ("purge", hex::decode(PURGE_FORMAT_1).unwrap()),
        ];
        let () = redis
            .xadd("ragweir:log", format!("{sequence}-0"), &fields)
            .unwrap();
    }
    let replid: String = info.get("master_replid").unwrap();
    let head = [
        ("format", "1"),
        ("epoch", "5"),
        ("replid", &replid),
        ("longest", "0"),
        ("trimmed", "0"),
        ("bytes", "0"),
    ];
    let () = redis
        .xadd("ragweir:log", format!("{purges}-1"), &head)
        .unwrap();
    let () = redis
        .set(
            format!("ragweir:entry:{{{}}}", "07".repeat(32)),
            hex::decode(ENTRY_FORMAT_1).unwrap(),
        )
        .unwrap();
    (server, bridge, redis)
}

#[tokio::test]
async fn a_released_entry_is_served_until_a_new_purge_names_its_document() {
    let (_server, bridge, _) = released_redis(1).await;
    for (document, body) in [
        ("other", Some(&br#"{"answer":"kept"}"#[..])),
        ("handbook", None),
    ] {
        let purge = format!(r#"{{"tenant":"acme","documents":["{document}"]}}"#);
        bridge
            .purge(&Purge::parse(purge.as_bytes()).unwrap())
            .await
            .unwrap();
        assert_eq!(stored_body(&bridge).await.as_deref(), body);
    }
}

#[tokio::test]
async fn a_released_purge_is_read_and_still_voids() {
    let (_server, bridge, _) = released_redis(2).await;
    assert_eq!(stored_body(&bridge).await, None);
    let since = ragweir_protocol::Position {
        epoch: 5,
        sequence: 1,
    };
    let marks = bridge
        .serve(Batch {
            timeout_ms: 10_000,
            since,
            ..Batch::default()
        })
        .await
        .marks
        .unwrap();
    assert_eq!(
        (marks.floor, &*marks.tenants[0].tenant),
        (0, "acme"),
        "an unreadable purge voids everything"
    );
}

fn bucket() -> Bucket {
    Bucket {
        id: "rpm/".into(),
        all_tenants: false,
        burst: 100,
        rate: 1e-15,
    }
}

/// The whole tokens that are left.
async fn take(bridge: &Bridge<RedisStore>, cost: u64) -> f64 {
    let take = Take {
        tenant: "acme".into(),
        charges: vec![Charge {
            bucket: bucket(),
            cost,
            ahead: 0,
        }],
        holder: 0,
    };
    let CommandResult::Taken(taken) = ask(bridge, Command::Take(take)).await else {
        panic!()
    };
    taken.levels[0].tokens.floor()
}

#[tokio::test]
async fn a_released_bucket_keeps_its_level_and_takes_a_refund() {
    let (_server, bridge, mut redis) = released_redis(1).await;
    for (sample, left) in [(BUCKET_FORMAT_1, 11.0), (CHARGED_BUCKET_FORMAT_1, 59.0)] {
        let () = redis
            .set(BUCKET_NAME, hex::decode(sample).unwrap())
            .unwrap();
        assert_eq!(take(&bridge, 1).await, left);
    }
    let refund = Corrections {
        tenant: "acme".into(),
        corrections: vec![Correction {
            bucket: bucket(),
            further: -40,
            stamp: CHARGED_AT_US,
        }],
        holder: 0,
    };
    ask(&bridge, Command::Correct(refund)).await;
    assert_eq!(take(&bridge, 1).await, 98.0);
}

#[tokio::test]
async fn a_released_conversation_keeps_its_history() {
    let (_server, bridge, mut redis) = released_redis(1).await;
    let record = hex::decode(CONVERSATION_FORMAT_1).unwrap();
    let () = redis.set("ragweir:conversation:01", &record).unwrap();
    let recall = Recall {
        conversation: vec![1].into(),
        question: vec![0xbb; 32].into(),
        window: 3,
        keep_ms: 1000,
        nonce: 0,
    };
    let history = ragweir_protocol::Hasher::new("history")
        .field(record)
        .finish();
    assert_eq!(
        ask(&bridge, Command::Recall(recall)).await,
        CommandResult::Recalled(history.to_vec().into())
    );
}

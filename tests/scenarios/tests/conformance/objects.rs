//! The records of objects in a real Redis, at times that the test chooses.

use std::time::Duration;

use bytes::Bytes;
use ragweir_bridge::internal::{ObjectBounds, ObjectRecords};
use ragweir_bridge_core::RedisStore;
use ragweir_protocol::Life::{self, Deleted, Expiring, Lasting};
use ragweir_protocol::{CheckObjects, ObjectChange, object_digest};
use ragweir_scenarios::server::{Server, connect};
use redis::Commands;

const START: u64 = 1_835_478_000_000;
const DAY: u64 = 86_400_000;
const SMALL: ObjectBounds = ObjectBounds {
    lifetime: Duration::from_millis(30 * DAY),
    most_expiring: 3,
    most_lasting: 2,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Whose {
    Own,
    Foreign,
    Nobodys,
}
use Whose::{Foreign, Nobodys, Own};

fn change(id: &str, life: Life) -> ObjectChange {
    ObjectChange {
        digest: Bytes::copy_from_slice(&object_digest(id.as_bytes())),
        life: life.into(),
        ..ObjectChange::default()
    }
}

/// Says whether the tenant is then full.
async fn record(records: ObjectRecords<'_>, tenant: &str, id: &str, life: Life, day: u64) -> bool {
    records
        .record(tenant, &[change(id, life)], START + day * DAY)
        .await
        .unwrap()
        .is_full
}

async fn whose(records: ObjectRecords<'_>, tenant: &str, id: &str, day: u64) -> Whose {
    let check = CheckObjects {
        tenant: tenant.into(),
        references: change(id, Lasting).digest,
        ..CheckObjects::default()
    };
    let found = records.check(&check, START + day * DAY).await.unwrap();
    match (
        found.foreign == check.references,
        found.unknown == check.references,
    ) {
        (true, _) => Foreign,
        (_, true) => Nobodys,
        _ => Own,
    }
}

pub async fn all(store: &RedisStore) {
    let records = ObjectRecords {
        store,
        bounds: SMALL,
    };
    only_the_operator_can_move_an_object(records).await;
    a_record_outlives_its_last_use_by_its_lifetime(records).await;
    a_tenant_at_its_bounds_costs_another_nothing(records).await;
    every_id_of_a_long_list_is_checked(ObjectRecords {
        store,
        bounds: ObjectBounds::default(),
    })
    .await;
}

async fn only_the_operator_can_move_an_object(records: ObjectRecords<'_>) {
    record(records, "acme", "file-1", Lasting, 0).await;
    for life in [Lasting, Expiring, Deleted] {
        record(records, "globex", "file-1", life, 0).await;
    }
    record(records, "acme", "file-1", Expiring, 0).await;
    assert_eq!(
        [
            whose(records, "acme", "file-1", 999).await,
            whose(records, "globex", "file-1", 0).await
        ],
        [Own, Foreign]
    );
    records
        .give("globex", change("file-1", Lasting), START)
        .await
        .unwrap();
    assert_eq!(
        [
            whose(records, "acme", "file-1", 0).await,
            whose(records, "globex", "file-1", 0).await
        ],
        [Foreign, Own]
    );
    record(records, "globex", "file-1", Deleted, 0).await;
    assert_eq!(whose(records, "globex", "file-1", 0).await, Nobodys);
}

async fn a_record_outlives_its_last_use_by_its_lifetime(records: ObjectRecords<'_>) {
    record(records, "user", "resp-used", Expiring, 0).await;
    record(records, "user", "resp-idle", Expiring, 0).await;
    assert_eq!(whose(records, "user", "resp-used", 29).await, Own);
    assert_eq!(
        [
            whose(records, "user", "resp-used", 58).await,
            whose(records, "user", "resp-idle", 31).await
        ],
        [Own, Nobodys]
    );
}

async fn a_tenant_at_its_bounds_costs_another_nothing(records: ObjectRecords<'_>) {
    record(records, "quiet", "resp-quiet", Expiring, 0).await;
    assert!(!record(records, "busy", "file-a", Lasting, 0).await);
    for number in 1..=5 {
        record(records, "busy", &format!("resp-{number}"), Expiring, number).await;
    }
    for (id, wanted) in [
        ("resp-2", Nobodys),
        ("resp-3", Own),
        ("file-a", Own),
        ("resp-quiet", Foreign),
    ] {
        assert_eq!(whose(records, "busy", id, 5).await, wanted, "{id}");
    }
    assert!(record(records, "busy", "file-b", Lasting, 5).await);
    assert!(!record(records, "quiet", "file-c", Lasting, 5).await);
    assert!(!record(records, "busy", "file-a", Deleted, 5).await);
}

async fn every_id_of_a_long_list_is_checked(records: ObjectRecords<'_>) {
    let own = Vec::from_iter((0..1024).map(|number| change(&format!("item-{number}"), Expiring)));
    records.record("agent", &own, START).await.unwrap();
    let own = Bytes::from_iter(own.iter().flat_map(|change| change.digest.clone()));
    let [made_up, theirs] = ["made-up", "file-c"].map(|id| change(id, Lasting).digest);
    let check = async |references: &[&[u8]], labels: &[&[u8]]| {
        let check = CheckObjects {
            tenant: "agent".into(),
            references: references.concat().into(),
            labels: labels.concat().into(),
            is_unguarded: false,
        };
        let found = records.check(&check, START).await.unwrap();
        [found.foreign, found.unknown]
    };
    let none = Bytes::new;
    assert_eq!(check(&[&own], &[&made_up]).await, [none(), none()]);
    assert_eq!(
        check(&[&own, &made_up], &[]).await,
        [none(), made_up.clone()]
    );
    assert_eq!(
        check(&[&own], &[&made_up, &theirs]).await,
        [theirs.clone(), none()]
    );
}

#[tokio::test]
async fn format_1_is_written_as_it_was_and_nothing_stays_of_what_has_expired() {
    let server = Server::start();
    let store = connect(&server.url).await;
    let records = ObjectRecords {
        store: &store,
        bounds: SMALL,
    };
    let mut redis = redis::Client::open(&*server.url)
        .unwrap()
        .get_connection()
        .unwrap();
    let mut dump = || {
        let mut lines = Vec::new();
        for key in redis.keys::<_, Vec<String>>("ragweir:*").unwrap() {
            assert_eq!(redis.pttl(&key), Ok(-1), "{key} could be evicted");
            let pairs = redis
                .hgetall(&key)
                .or_else(|_| redis.zrange_withscores(&key, 0, -1));
            let pairs: Vec<(Vec<u8>, String)> = pairs.unwrap();
            lines.extend(
                pairs
                    .iter()
                    .map(|(name, value)| format!("{key}\t{}\t{value}\n", hex::encode(name))),
            );
        }
        lines.sort();
        lines.concat()
    };
    record(records, "acme", "file-1", Lasting, 0).await;
    record(records, "acme", "resp_1", Expiring, 0).await;
    let written = dump();
    assert!(
        written == include_str!("samples/objects-format-1.txt"),
        "the bridge now writes:\n{written}"
    );

    let at_east = ObjectChange {
        backend: "east".into(),
        is_at_home: true,
        ..change("file-2", Lasting)
    };
    records.record("acme", &[at_east], START).await.unwrap();
    let added = dump();
    let added = Vec::from_iter(added.lines().filter(|line| line.contains(" east")));
    assert_eq!(
        added,
        Vec::from_iter(include_str!("samples/objects-format-1-backends.txt").lines())
    );
    let check = CheckObjects {
        tenant: "acme".into(),
        references: [
            change("file-1", Lasting).digest,
            change("file-2", Lasting).digest,
        ]
        .concat()
        .into(),
        ..CheckObjects::default()
    };
    let found = records.check(&check, START).await.unwrap();
    assert_eq!(
        (found.made_at, found.homes),
        (vec!["".into(), "east".into()], vec!["east".into()])
    );

    record(records, "acme", "file-1", Deleted, 0).await;
    record(records, "acme", "file-2", Deleted, 0).await;
    record(records, "globex", "file-2", Deleted, 31).await;
    assert_eq!(dump(), "");
}

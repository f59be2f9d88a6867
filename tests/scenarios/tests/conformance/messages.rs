//! A message of each kind, with every field of protocol version 1 set. The golden samples hold these.

#![allow(
    clippy::needless_update,
    reason = "a field that is added later must be absent from the samples"
)]

use ragweir_protocol::*;

/// Has `..Default::default()` at its end.
macro_rules! with {
    ($message:ident { $($field:ident: $value:expr),* $(,)? }) => {
        $message { $($field: $value,)* ..Default::default() }
    };
}

fn position() -> Position {
    with!(Position {
        epoch: 5,
        sequence: 9
    })
}

fn bucket() -> Bucket {
    with!(Bucket {
        id: "rpm/".into(),
        all_tenants: true,
        burst: 100,
        rate: 2.5
    })
}

fn lifetimes() -> Lifetimes {
    with!(Lifetimes {
        fresh_ms: 300_000,
        while_revalidate_ms: 20,
        if_error_ms: 30
    })
}

fn answer() -> Answer {
    with!(Answer {
        headers: vec![with!(Header {
            name: "content-type".into(),
            value: "application/json".into()
        })],
        body: "{}".into(),
        llm_tokens: 41,
        fill_ms: 42,
    })
}

pub fn store() -> Store {
    with!(Store {
        key: "key".into(),
        token: 21,
        born: position(),
        origin: with!(Origin {
            tenant: "acme".into(),
            callers: vec!["ann".into()],
            namespaces: vec!["kb".into()],
            documents: vec![with!(Document {
                id: "handbook".into(),
                version: Some(-7)
            })],
            unlisted_documents: true,
            index_version: Some("v8".into()),
        }),
        lifetimes: lifetimes(),
        answer: answer(),
        comparison: "ticket".into(),
    })
}

pub fn asks() -> [Command; 10] {
    [
        Command::Sync(()),
        Command::Take(with!(Take {
            tenant: "acme".into(),
            charges: vec![with!(Charge {
                bucket: bucket(),
                cost: 3,
                ahead: 4
            })],
            holder: 11,
        })),
        Command::Correct(with!(Corrections {
            tenant: "acme".into(),
            corrections: vec![with!(Correction {
                bucket: bucket(),
                further: -2,
                stamp: 12
            })],
            holder: 11,
        })),
        Command::Lookup(with!(Lookup {
            key: "key".into(),
            token: 21,
            ttl_ms: 22,
            ahead_ms: 23,
            if_admitted: 2,
            wait: true,
            failed: true,
            give_up_at: 24,
        })),
        Command::Store(Box::new(store())),
        Command::Release(with!(Release {
            key: "key".into(),
            token: 21,
            ending: Ending::Denied.into()
        })),
        Command::Renew(with!(Renew {
            key: "key".into(),
            token: 21,
            tenant: "acme".into(),
            slots: vec![bucket()]
        })),
        Command::Recall(with!(Recall {
            conversation: "talk".into(),
            question: "digest".into(),
            window: 3,
            keep_ms: 31,
            nonce: 32,
        })),
        Command::Report(with!(Report {
            worker: 51,
            usage: vec![with!(Usage {
                tenant: "acme".into(),
                charged: 52,
                saved: 53
            })],
            hot: vec![with!(HotKey {
                tenant: "acme".into(),
                route: "ask".into(),
                key: "key".into(),
                hits: 54
            })],
        })),
        Command::Compare(Box::new(with!(Compare {
            tenant: "acme".into(),
            route: "ask".into(),
            partition: "partition".into(),
            question: "What is a weir?".into(),
            max_mismatch: 0.01,
            ttl_ms: 22,
            policy: "policy".into(),
        }))),
    ]
}

fn read() -> LogRead {
    with!(LogRead {
        position: position(),
        sent_us: -61
    })
}

fn sayings() -> [CommandResult; 6] {
    let found = with!(Found {
        answer: answer(),
        age_ms: 62,
        lifetimes: lifetimes()
    });
    let level = with!(Level {
        tokens: -1.5,
        short: true,
        stamp: 12,
        drawn_ahead: 4,
        recent: 0.25
    });
    [
        CommandResult::Done(()),
        CommandResult::Taken(with!(Taken {
            levels: vec![level]
        })),
        CommandResult::Looked(with!(Looked {
            read: read(),
            found: Some(found.clone()),
            lease: Lease::Failing.into(),
            failures: 2,
        })),
        CommandResult::Stored(with!(Stored {
            read: read(),
            status: StoreStatus::NoRoom.into()
        })),
        CommandResult::Recalled("history".into()),
        CommandResult::Compared(with!(Compared {
            read: read(),
            found: Some(found),
            comparison: "ticket".into()
        })),
    ]
}

pub fn batch() -> Batch {
    let numbered = |(number, command)| {
        with!(Operation {
            id: number,
            command: Some(command)
        })
    };
    with!(Batch {
        version: VERSION,
        timeout_ms: 250,
        since: position(),
        operations: (1..).zip(asks()).map(numbered).collect(),
    })
}

pub fn replies() -> Replies {
    let numbered = |(number, result)| {
        with!(OperationReply {
            id: number,
            result: Some(result)
        })
    };
    let tenant = with!(TenantMark {
        tenant: "acme".into(),
        sequence: 8
    });
    with!(Replies {
        marks: Some(with!(Marks {
            read: read(),
            floor: 7,
            tenants: vec![tenant]
        })),
        replies: (1..).zip(sayings()).map(numbered).collect(),
    })
}

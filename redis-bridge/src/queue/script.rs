//! The arguments and results of `queue.lua`.

use ragweir_bridge_core::{Script, Unavailable, keys};
use ragweir_protocol::{Bucket, Grant, MEMBERSHIP, Place, QueueNews, QueueState, millis};
use redis::Cmd;

pub const SOURCE: &str = include_str!("queue.lua");
pub static QUEUE: Script = Script::new(SOURCE);
/// Carries the member and the id of each grant that another member's news has made.
pub const GRANTS_CHANNEL: &str = "ragweir:grants";

const PARTS: [&str; 13] = [
    "members",
    "places",
    "lines",
    "owned",
    "counts",
    "turns-0",
    "turns-1",
    "turns-2",
    "idle-0",
    "idle-1",
    "idle-2",
    "advances",
    "unsettled",
];

pub type Output = (Vec<String>, Vec<String>, u64, u64);

/// Nothing in a queue outlasts its members, so its keys need no migration. Another format gets other names.
fn names<'a>(command: &'a mut Cmd, tenant: &str, slots: &Bucket) -> &'a mut Cmd {
    let owner = keys::owner((!slots.all_tenants).then_some(tenant));
    let id = hex::encode(&slots.id);
    command
        .arg(1 + PARTS.len())
        .arg(keys::bucket(&owner, slots));
    command.arg(&PARTS.map(|part| format!("ragweir:queue:1:{{{owner}}}:{id}:{part}")))
}

fn flow(priority: i32, tenant: &str) -> String {
    format!("{priority}{}", keys::owner(Some(tenant)))
}

pub fn tell(command: &mut Cmd, news: &QueueNews) {
    let member = |membership: u64| format!("{:016x}{membership:016x}", news.worker);
    let retired = Some(news.retired)
        .filter(|&retired| retired != 0)
        .map(member);
    let place = |command: &mut Cmd, place: &Place| {
        let cost = Some(place.cost)
            .filter(|cost| cost.is_finite())
            .unwrap_or(0.0);
        command
            .arg(format!("{:016x}", place.id))
            .arg(flow(place.priority().into(), &place.tenant))
            .arg(cost);
    };
    names(command, &news.tenant, &news.slots)
        .arg("news")
        .arg(news.slots.burst)
        .arg(millis(MEMBERSHIP));
    command
        .arg(GRANTS_CHANNEL)
        .arg(member(news.membership))
        .arg(retired.unwrap_or_default());
    command.arg(news.left.len());
    for left in &news.left {
        place(command, left);
    }
    command.arg(news.running.len());
    for id in &news.running {
        command.arg(format!("{id:016x}"));
    }
    command.arg(news.entered.len());
    for entered in &news.entered {
        place(command, entered);
        command.arg(entered.waited_ms).arg(entered.most_waiting);
    }
}

pub fn state(
    (granted, turned_away, waiting, look_again_ms): Output,
) -> Result<QueueState, Unavailable> {
    let ids = |in_hex: Vec<String>| {
        in_hex
            .iter()
            .map(|id| u64::from_str_radix(id, 16))
            .collect::<Result<_, _>>()
            .map_err(|_| Unavailable)
    };
    Ok(QueueState {
        granted: ids(granted)?,
        turned_away: ids(turned_away)?,
        waiting,
        look_again_ms,
    })
}

pub fn look(command: &mut Cmd, tenant: &str, slots: &Bucket) {
    names(command, tenant, slots)
        .arg("look")
        .arg(flow(0, tenant));
}

/// A message on the channel, and the worker that it is for.
pub fn read_grant(message: &[u8]) -> Option<(u64, Grant)> {
    let bytes: [u8; 24] = hex::FromHex::from_hex(message).ok()?;
    let &[worker, membership, id] = bytes.as_chunks().0 else {
        return None;
    };
    let [worker, membership, id] = [worker, membership, id].map(u64::from_be_bytes);
    Some((worker, Grant { membership, id }))
}

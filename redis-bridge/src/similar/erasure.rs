//! Removes the vectors and records of questions whose answers are void.

use bytes::Bytes;
use ragweir_bridge_core::{BridgeState, Database, RedisStore, Script, Unavailable, keys};
use tokio::time::Instant;

use super::formats::IndexedQuestion;

static ERASE: Script = Script::new(include_str!("lua/erase.lua"));

type Records = Vec<(Bytes, Bytes)>;

/// One step through an index. Returns how many it removed, and the cursor if there is more to do.
pub async fn erase_void_questions(
    state: &BridgeState<RedisStore>,
    index: &[u8],
    cursor: u64,
    covers: impl Fn(&str) -> bool,
) -> Result<(u64, Option<u64>), Unavailable> {
    let store = &state.store;
    let run = |unwanted: Records| {
        store.run_script::<(u64, u64, Records)>(Database::Cache, &ERASE, move |command| {
            command.arg(3).arg(&keys::questions(index)).arg(cursor);
            for (key, packed) in &unwanted {
                command.arg(&key[..]).arg(&packed[..]);
            }
        })
    };
    let (_, next, listed) = run(Vec::new()).await?;
    let (read, mut unwanted) = (state.read_log(Instant::now()).await?, Vec::new());
    for (key, packed) in listed {
        let Ok(question) = IndexedQuestion::unpack(index, &key, &packed) else {
            continue;
        };
        // An index holds one tenant's questions.
        if !covers(&question.entry.tenant) {
            return Ok((0, None));
        }
        if state.is_void(&key, &question.entry, &read) {
            unwanted.push((key, packed));
        }
    }
    let dropped = if unwanted.is_empty() {
        0
    } else {
        run(unwanted).await?.0
    };
    Ok((dropped, Some(next).filter(|&next| next != 0)))
}

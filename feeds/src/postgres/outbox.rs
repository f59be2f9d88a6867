//! Reads and empties `ragweir.outbox`, which schema.sql creates.
//!
//! There is no cursor. Rows are deleted by id, so one that commits after a higher id is still
//! found. A document's own rows are numbered under its row lock, hence in the order of their commits.
//!
//! Every statement is unnamed and takes one round trip, as a pooler in transaction mode requires.

use std::collections::BTreeSet;

use tokio_postgres::types::Type;
use tokio_postgres::{Client, IsolationLevel, Row, Transaction};

use super::connection::{QUERY_DEADLINE, timely};
use super::review::Reviewer;
use crate::deliver::{self, Courier};
use crate::metrics::Backlog;
use crate::progress::Interruption;
use crate::purge::{Document, EVERY_TENANT, Purge};

const FORMAT: i16 = 1;
const BATCH_ROWS: i64 = 2000;

/// Names are cut at a length that the bridge refuses anyway, which bounds a batch's size.
const READ_BATCH: &str = "
    SELECT id, format, left(tenant, 2048), left(namespace, 2048), left(document, 2048), version
    FROM ragweir.outbox WHERE error IS NULL ORDER BY id LIMIT $1";

pub enum OutboxTurn {
    Delivered(usize),
    Empty,
    /// Another feed is delivering.
    Taken,
}

pub async fn listen(client: &Client) -> anyhow::Result<()> {
    timely(client.batch_execute("LISTEN ragweir_outbox")).await
}

pub async fn backlog(client: &Client) -> anyhow::Result<Backlog> {
    let query = "
        SELECT count(*) - count(error), count(error),
            coalesce(extract(epoch FROM now() - min(created_at) FILTER (WHERE error IS NULL)), 0)::float8
        FROM ragweir.outbox";
    let row = timely(client.query_typed_one(query, &[])).await?;
    Ok(Backlog {
        pending: row.try_get(0)?,
        dead_letters: row.try_get(1)?,
        lag_seconds: row.try_get(2)?,
    })
}

/// Delivers the oldest rows. Feeds take turns, because versions must reach the bridge in order.
pub async fn take_turn(
    client: &mut Client,
    courier: &Courier,
    reviewer: &mut Reviewer,
) -> Result<OutboxTurn, Interruption> {
    // Any stricter level would read the outbox as it was before the lock was won.
    let level = IsolationLevel::ReadCommitted;
    let transaction = timely(client.build_transaction().isolation_level(level).start()).await?;
    let turn = if lock(&transaction).await? {
        reviewer.review_if_due(&transaction).await?;
        deliver_batch(&transaction, courier).await?
    } else {
        OutboxTurn::Taken
    };
    timely(transaction.commit()).await?;
    Ok(turn)
}

/// The timeouts take the lock back from a feed that freezes or is cut off.
async fn lock(transaction: &Transaction<'_>) -> anyhow::Result<bool> {
    let query = "
        SELECT pg_try_advisory_xact_lock('ragweir.outbox'::regclass::oid::int4, 0),
            set_config('idle_in_transaction_session_timeout', $1, true),
            set_config('statement_timeout', $2, true)";
    let [idle, statement] =
        [deliver::DEADLINE * 2, QUERY_DEADLINE].map(|time| time.as_millis().to_string());
    let row = timely(
        transaction.query_typed_one(query, &[(&idle, Type::TEXT), (&statement, Type::TEXT)]),
    )
    .await?;
    Ok(row.try_get(0)?)
}

async fn deliver_batch(
    transaction: &Transaction<'_>,
    courier: &Courier,
) -> Result<OutboxTurn, Interruption> {
    let rows = timely(transaction.query_typed(READ_BATCH, &[(&BATCH_ROWS, Type::INT8)])).await?;
    if rows.is_empty() {
        return Ok(OutboxTurn::Empty);
    }
    let (mut ids, mut changes, mut dead) = (Vec::<i64>::new(), Vec::new(), Vec::new());
    for row in &rows {
        let id = row.try_get(0)?;
        match row.try_get(1)? {
            FORMAT => {
                ids.push(id);
                changes.push(change(row)?);
            }
            other => dead.push((id, format!("format {other} needs a newer feed"))),
        }
    }

    let refusals = courier.deliver(&changes).await?;
    // The row did change, even if the bridge cannot be told which. A refusal of this wider purge
    // means that the tenant's name is at fault, and such a tenant has no answers.
    let tenants: BTreeSet<_> = refusals
        .keys()
        .map(|&index| &changes[index].tenant)
        .collect();
    let wider: Vec<_> = tenants.into_iter().map(Purge::of_tenant).collect();
    courier.deliver(&wider).await?;

    for (index, error) in refusals {
        dead.push((ids[index], error));
    }
    set_aside(transaction, &dead).await?;
    let delete = "DELETE FROM ragweir.outbox WHERE id = ANY($1) AND error IS NULL";
    let deleted = timely(transaction.execute_typed(delete, &[(&ids, Type::INT8_ARRAY)])).await?;
    Ok(OutboxTurn::Delivered(deleted as usize))
}

/// Whatever a row leaves NULL widens its purge.
fn change(row: &Row) -> Result<Purge, tokio_postgres::Error> {
    let version = row.try_get::<_, Option<i64>>(5)?.map(Some);
    Ok(Purge {
        namespace: row.try_get(3)?,
        documents: row
            .try_get::<_, Option<String>>(4)?
            .map(|id| vec![Document { id, version }]),
        ..Purge::of_tenant(row.try_get::<_, Option<&str>>(2)?.unwrap_or(EVERY_TENANT))
    })
}

/// Keeps rows in the outbox as dead letters. Each is given as its id and what is wrong with it.
async fn set_aside(transaction: &Transaction<'_>, dead: &[(i64, String)]) -> anyhow::Result<()> {
    let Some((first, reason)) = dead.first() else {
        return Ok(());
    };
    let (ids, errors): (Vec<_>, Vec<_>) = dead.iter().cloned().unzip();
    let update = "
        UPDATE ragweir.outbox SET error = dead.error
        FROM unnest($1::int8[], $2::text[]) AS dead(id, error) WHERE outbox.id = dead.id";
    timely(transaction.execute_typed(
        update,
        &[(&ids, Type::INT8_ARRAY), (&errors, Type::TEXT_ARRAY)],
    ))
    .await?;
    tracing::error!(
        rows = dead.len(),
        first,
        reason,
        "dead letters kept in ragweir.outbox"
    );
    Ok(())
}

//! Looks for what no trigger reports, such as a partition that was attached or a table that lacks triggers.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use super::connection::timely;

/// In the source of the trigger function. The first revision had none, and is known by that.
pub const REVISION_MARK: &str = "-- ragweir revision";
const MAX_WARNINGS: i64 = 100;

const FIRST_REVISION_TABLES: &str = "
    SELECT tgrelid::regclass::text FROM pg_proc JOIN pg_trigger ON tgfoid = pg_proc.oid
    WHERE pronamespace = 'ragweir'::regnamespace AND tgname = 'ragweir_change' AND tgparentid = 0
        AND strpos(prosrc, $1) = 0
    ORDER BY 1 LIMIT $2";

const FIRST_REVISION: &str = "its trigger comes from an earlier release, and lets the table's owner run code \
    as the role that set it up; run `ragweir feed postgres setup` for it again";
const NO_TRIGGER: &str = "its trigger is missing or disabled, so its changes are purged late and for whole \
    tenants; run `ragweir feed postgres setup` again for it, or for the table that it inherits from";
const FOREIGN: &str =
    "it is a foreign table, so changes that are made on its own server are not purged";

pub struct Reviewer {
    period: Duration,
    due: Instant,
    /// Each is logged once, however often the feed reconnects.
    warnings: BTreeSet<(String, &'static str)>,
}

impl Reviewer {
    pub fn new(period: Duration) -> Self {
        Self {
            period,
            due: Instant::now(),
            warnings: BTreeSet::new(),
        }
    }

    /// Any purge that this finds necessary goes into the outbox, within `transaction`.
    pub async fn review_if_due(&mut self, transaction: &Transaction<'_>) -> anyhow::Result<()> {
        if Instant::now() < self.due {
            return Ok(());
        }
        let warnings = review(transaction).await?;
        self.due = Instant::now() + self.period;
        for (table, problem) in warnings.difference(&self.warnings) {
            tracing::warn!(table, "{problem}");
        }
        self.warnings = warnings;
        Ok(())
    }
}

async fn review(transaction: &Transaction<'_>) -> anyhow::Result<BTreeSet<(String, &'static str)>> {
    let mut warnings = BTreeSet::new();
    let outdated = timely(transaction.query_typed(
        FIRST_REVISION_TABLES,
        &[(&REVISION_MARK, Type::TEXT), (&MAX_WARNINGS, Type::INT8)],
    ))
    .await?;
    for row in outdated {
        warnings.insert((row.try_get(0)?, FIRST_REVISION));
    }

    let is_installed = "SELECT to_regprocedure('ragweir.review()') IS NOT NULL";
    if timely(transaction.query_typed_one(is_installed, &[]))
        .await?
        .try_get(0)?
    {
        let query = "SELECT relation, is_foreign FROM ragweir.review() ORDER BY 1 LIMIT $1";
        for row in timely(transaction.query_typed(query, &[(&MAX_WARNINGS, Type::INT8)])).await? {
            let problem = if row.try_get(1)? { FOREIGN } else { NO_TRIGGER };
            warnings.insert((row.try_get(0)?, problem));
        }
    }
    Ok(warnings)
}

//! `ragweir status`.

use ragweir_feeds::{AdminArgs, print};
use reqwest::Method;

use super::fields::Fields;
use super::table::{Column, TOTALS, table};

const DAYS: usize = 7;
const QUEUES: [Column; 5] = [
    ("QUEUE", "limit"),
    ("#IN USE", "in_use"),
    ("#OF", "slots"),
    ("#WAITING", "waiting"),
    ("#RECENT WAIT, MS", "recent_wait_ms"),
];
const BACKENDS: [Column; 8] = [
    ("BACKEND, IN 24 H", "name"),
    ("RESTING", "resting"),
    ("#CALLS", "calls"),
    ("#REFUSALS", "refusals"),
    ("#FAILOVERS", "failovers"),
    ("#INPUT", "input_tokens"),
    ("#FROM ITS CACHE", "cached_tokens"),
    ("#SAVED BY THAT", "prompt_cache_saved"),
];
const UNCACHED: [Column; 4] = [
    ("NOT CACHED IN 24 H", "reason"),
    ("OF", "of"),
    ("ROUTE", "route"),
    ("#TIMES", "count"),
];
const REDIS: [Column; 4] = [
    ("#BUDGETS' REDIS, MS", "round_trip_ms"),
    ("#BYTES USED", "used_bytes"),
    ("#MOST BYTES", "most_bytes"),
    ("PERSISTS", "persists"),
];

/// Show the fleet's traffic, spend and savings, its backends, why answers were not cached, and Redis's health
#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    admin: AdminArgs,
}

impl StatusArgs {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.admin.client()?;
        let get = |path| admin.call::<Fields>(admin.request(Method::GET, &[path]));
        let (status, queues, backends) =
            tokio::try_join!(get("status"), get("queues"), get("backends"))?;

        let (days, mut month): (Vec<Fields>, Fields) = (status.get("days"), status.get("month"));
        month.set("at", "this month")?;
        let latest = &days[days.len().saturating_sub(DAYS)..];
        let day = format!("DAY ({})", status.get::<String>("time_zone"));
        let columns = [&[(&*day, "at")][..], &TOTALS].concat();
        let mut tables = vec![table(&columns, latest.iter().chain([&month]))];

        let lists: [(&[Column], Vec<Fields>); 3] = [
            (&BACKENDS, backends.get("backends")),
            (&QUEUES, queues.get("queues")),
            (&UNCACHED, status.get("uncached")),
        ];
        let filled = lists.iter().filter(|(_, rows)| !rows.is_empty());
        tables.extend(filled.map(|(columns, rows)| table(columns, rows)));
        let redis: Fields = status.get("redis");
        tables.push(table(&REDIS, [&redis]));
        print(&tables.join("\n"))?;
        for warning in redis.get::<Vec<String>>("warnings") {
            eprintln!("warning: {warning}");
        }
        Ok(())
    }
}

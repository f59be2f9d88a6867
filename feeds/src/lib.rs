//! `ragweir feed`, and the client of a bridge's admin API, which the other commands use too.
//!
//! A feed takes a batch of changes from its source, puts them in force, and only then tells the
//! source to forget them. It keeps no state of its own, so it may be killed at any moment.
//! The program must first install a process-wide provider for rustls.

mod admin;
mod batch;
mod deliver;
mod follow;
mod metrics;
mod postgres;
mod progress;
mod purge;
mod redis_stream;

pub use admin::{Admin, AdminArgs};
pub use purge::{Document, Purge};

/// Purge whatever changes in PostgreSQL, or whatever a Redis Stream names
#[derive(clap::Args)]
pub struct FeedArgs {
    #[command(subcommand)]
    source: SourceArgs,
}

#[derive(clap::Subcommand)]
enum SourceArgs {
    Postgres(Box<postgres::PostgresArgs>),
    RedisStream(redis_stream::RedisStreamArgs),
}

impl FeedArgs {
    pub async fn run(self) -> anyhow::Result<()> {
        match self.source {
            SourceArgs::Postgres(args) => args.run().await,
            SourceArgs::RedisStream(args) => args.run().await,
        }
    }
}

/// Writes a command's output. A reader that stops early, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    use std::io::{ErrorKind, Write};
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

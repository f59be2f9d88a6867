//! `ragweir feed postgres`: triggers write an outbox, and the feed empties it.

mod certificate;
mod connection;
mod outbox;
mod review;
mod setup;
mod tls;
mod url;

use std::time::Duration;

use self::connection::PostgresConnection;
use self::outbox::OutboxTurn;
use self::review::Reviewer;
use self::setup::SetupArgs;
use self::url::Database;
use crate::deliver::Courier;
use crate::follow::{FollowArgs, period};
use crate::progress::FeedProgress;

/// How soon to ask again for the turn. Its holder may die, and nothing would announce that.
const STANDBY_PAUSE: Duration = Duration::from_millis(250);

/// Follow the tables that `setup` has prepared
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct PostgresArgs {
    #[command(subcommand)]
    command: Option<PostgresCommand>,
    /// A postgres:// URL. To keep a password out of `ps`, set RAGWEIR_DATABASE_URL instead
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// How often to look at the outbox when no NOTIFY comes, and for changes that fire no trigger
    #[arg(long, default_value = "1s", value_name = "TIME", value_parser = period)]
    poll: Duration,
    #[command(flatten)]
    follow: FollowArgs,
}

#[derive(clap::Subcommand)]
enum PostgresCommand {
    Setup(SetupArgs),
}

impl PostgresArgs {
    pub async fn run(self) -> anyhow::Result<()> {
        if let Some(PostgresCommand::Setup(setup)) = self.command {
            return setup.run().await;
        }
        let database = Database::from_flag_or_environment(self.database)?;
        let mut reviewer = Reviewer::new(self.poll);
        let follow = async |courier: &Courier, progress: &mut FeedProgress| {
            let mut connection = PostgresConnection::open(&database).await?;
            // Listening starts before the first read, so that no commit falls between the two.
            outbox::listen(&connection.client).await?;
            loop {
                if courier.metrics.are_served() {
                    let backlog = outbox::backlog(&connection.client).await?;
                    courier.metrics.set_backlog(backlog);
                }
                match outbox::take_turn(&mut connection.client, courier, &mut reviewer).await? {
                    OutboxTurn::Delivered(changes) => progress.advanced(changes),
                    OutboxTurn::Empty => {
                        progress.advanced(0);
                        connection.wait_for_notification(self.poll).await;
                    }
                    OutboxTurn::Taken => {
                        progress.stood_by();
                        tokio::time::sleep(STANDBY_PAUSE).await;
                    }
                }
            }
        };
        self.follow.run(follow).await
    }
}

//! The private Redis servers of a gateway that was given none. Each listens only on a socket in a folder
//! that no other user can enter.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::time::timeout;
use url::Url;

use super::child::{Children, Ending};
use super::probe;

/// It evicts entries and buckets, which have lifetimes, and never the purge log or a budget.
const IN_MEMORY: &[&str] = &[
    "--appendonly",
    "no",
    "--maxmemory",
    "1gb",
    "--maxmemory-policy",
    "volatile-lru",
];
/// Each change is written before it is answered, and reaches the disk within a second.
const ON_DISK: &[&str] = &["--appendonly", "yes", "--appendfsync", "everysec"];

/// Returns its URL once it accepts connections. With a `data` folder, it saves each change there.
pub async fn start(socket: &Path, data: Option<&Path>, children: &Children) -> Result<String> {
    let (settings, ending) = data.map_or((IN_MEMORY, Ending::Killed), |_| (ON_DISK, Ending::Asked));
    let mut command = Command::new("redis-server");
    command
        .current_dir(
            data.or(socket.parent())
                .context("the socket is in no folder")?,
        )
        .args(["--port", "0", "--unixsocketperm", "600", "--unixsocket"])
        .arg(socket)
        .args(["--save", ""])
        .args(settings)
        // Its warnings are about the host's settings. Errors in its own still reach stderr.
        .args(["--logfile", "redis.log"]);
    children.spawn(
        &mut command,
        ending,
        "install Redis 7 or later, or pass --redis URL",
    )?;
    let accepting = probe::until(async || UnixStream::connect(socket).await.ok());
    timeout(Duration::from_secs(30), accepting)
        .await
        .context("redis-server did not start")?;
    let url =
        Url::from_file_path(socket).map_err(|()| anyhow!("TMPDIR is not an absolute path"))?;
    Ok(format!("unix://{}", url.path().replace(',', "%2C")))
}

/// Of a list of nodes that have passwords, only the last is left.
pub fn without_credentials(url: &str) -> String {
    // A Unix socket's password, or a Sentinel's, is in the query.
    let url = url.split_once('?').map_or(url, |(before, _)| before);
    match (url.split_once("://"), url.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, place))) => format!("{scheme}://{place}"),
        (None, Some((_, place))) => place.into(),
        (_, None) => url.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::without_credentials;

    #[test]
    fn no_form_of_url_shows_its_password() {
        assert_eq!(
            without_credentials("rediss://app:hunter2@cache:6380/2"),
            "rediss://cache:6380/2"
        );
        assert_eq!(
            without_credentials("unix:///run/redis.sock?pass=hunter2"),
            "unix:///run/redis.sock"
        );
        assert_eq!(
            without_credentials("redis://:hunter2@a:1/0,redis://:hunter2@b:2"),
            "redis://b:2"
        );
    }
}

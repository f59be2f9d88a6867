//! `ragweir purge`.

use anyhow::{Context, bail};
use ragweir_feeds::{Admin, AdminArgs, Document, Purge, print};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

/// Void cached answers on every gateway; returns once the purge is in force
#[derive(clap::Args)]
pub struct PurgeArgs {
    /// The tenant, or "*" for every tenant. Alone, it voids all of the tenant's answers
    #[arg(long)]
    tenant: String,
    /// Answers that this caller filled: a `sub` claim, or the digest that `explain` prints
    #[arg(long)]
    caller: Option<String>,
    /// Answers from this namespace. With documents, only those whose documents are unknown
    #[arg(long)]
    namespace: Option<String>,
    /// Also turn away later answers from the namespace that declare another index version
    #[arg(long, requires = "namespace", value_name = "VERSION")]
    index_version: Option<String>,
    /// Accept any index version from the namespace again
    #[arg(long, requires = "namespace", conflicts_with = "index_version")]
    clear_index_version: bool,
    /// Answers that used this document; repeatable
    #[arg(long, value_name = "ID")]
    document: Vec<String>,
    /// The same, and later answers that used it below version N; `ID=null` clears the version
    #[arg(long, value_name = "ID=N", value_parser = versioned_document)]
    document_version: Vec<Document>,
    /// The one answer whose reply had this in its Ragweir-Key header; repeatable
    #[arg(long, conflicts_with_all = ["caller", "namespace", "document", "document_version"])]
    key: Vec<String>,
    /// Then remove all of the tenant's void answers from Redis, and print how many there were
    #[arg(long, conflicts_with = "soft")]
    erase: bool,
    /// Make the answers stale instead of void
    #[arg(long)]
    soft: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

impl PurgeArgs {
    pub async fn run(self) -> anyhow::Result<()> {
        let unversioned = self
            .document
            .into_iter()
            .map(|id| Document { id, version: None });
        let documents: Vec<_> = unversioned.chain(self.document_version).collect();
        let purge = Purge {
            tenant: self.tenant,
            caller: self.caller,
            namespace: self.namespace,
            index_version: if self.clear_index_version {
                Some(None)
            } else {
                self.index_version.map(Some)
            },
            documents: (!documents.is_empty()).then_some(documents),
            keys: (!self.key.is_empty()).then_some(self.key),
            soft: self.soft,
        };
        let admin = self.admin.client()?;
        admin.purge(&purge).await?;
        print("purged\n")?;
        if self.erase {
            let erased = erase(&admin, &purge.tenant).await;
            print(
                &erased.context("the purge is in force, but its answers may still be in Redis")?,
            )?;
        }
        Ok(())
    }
}

/// One line of the bridge's reply to `POST /v1/erase`.
#[derive(Deserialize)]
struct Progress {
    scanned: u64,
    erased: u64,
    bytes: u64,
    questions: u64,
    unreadable: u64,
    done: bool,
    error: Option<String>,
}

/// Has the bridge erase a tenant's void answers. Returns what to print; progress goes to standard error.
async fn erase(admin: &Admin, tenant: &str) -> anyhow::Result<String> {
    let request = admin
        .request(Method::POST, &["erase"])
        .json(&json!({ "tenant": tenant }));
    let (mut reply, mut unread) = (admin.stream(request).await?, Vec::new());
    loop {
        unread.extend(reply.chunk().await?.context("the bridge stopped")?);
        while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
            let progress: Progress = serde_json::from_slice(unread.drain(..=end).as_slice())?;
            let (scanned, erased) = (progress.scanned, progress.erased);
            if let Some(error) = progress.error {
                bail!("{error} ({erased} answers are erased)");
            }
            if !progress.done {
                eprintln!("erasing: {scanned} answers read, {erased} erased");
                continue;
            }
            if progress.unreadable > 0 {
                eprintln!(
                    "warning: {} entries are damaged or from a later release, and were left",
                    progress.unreadable
                );
            }
            return Ok(format!(
                "erased {erased} answers ({} bytes) and {} indexed questions\n",
                progress.bytes, progress.questions
            ));
        }
    }
}

/// Splits at the last `=`, so that an id may hold any character.
fn versioned_document(text: &str) -> Result<Document, String> {
    let (id, version) = text.rsplit_once('=').ok_or("write ID=N, such as 42=7")?;
    let version = match version {
        "null" => None,
        number => Some(
            number
                .parse()
                .map_err(|_| "the version must be an integer or null")?,
        ),
    };
    Ok(Document {
        id: id.to_owned(),
        version: Some(version),
    })
}

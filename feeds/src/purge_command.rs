//! `ragweir purge`.

use crate::admin::AdminArgs;
use crate::purge::{Document, Purge};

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
    /// Make the answers stale instead of void
    #[arg(long)]
    soft: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

impl PurgeArgs {
    pub fn run(self) -> anyhow::Result<()> {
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
            soft: self.soft,
        };
        crate::block_on(self.admin.client()?.purge(&purge))??;
        crate::print("purged\n")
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

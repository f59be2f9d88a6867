//! The folder in which `ragweir up` keeps its books: budgets, usage, and tenants' keys, settings and objects.
//!
//! Format 1 is a file `format`, and the append-only files of a Redis that holds nothing of the cache.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};

const FORMAT: &str = "ragweir data 1";

pub struct DataDir {
    pub path: PathBuf,
    /// Two servers that append to one file would ruin it.
    _lock: File,
}

#[derive(clap::Args)]
#[group(id = "books")]
pub struct DataOptions {
    /// Keep keys, budgets, usage and tenants' settings in this folder [default: beside the policy, as
    /// policy.data for policy.yaml]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["redis", "control_redis"])]
    data_dir: Option<PathBuf>,
    /// Keep none of them when the gateway stops
    #[arg(long, conflicts_with_all = ["data_dir", "redis", "control_redis"])]
    in_memory: bool,
}

impl DataOptions {
    /// For a gateway that was given no Redis.
    pub fn open(&self, policy: &Path) -> Result<Option<DataDir>> {
        if self.in_memory {
            return Ok(None);
        }
        let path = self
            .data_dir
            .clone()
            .unwrap_or_else(|| policy.with_extension("data"));
        DataDir::open(&path).map(Some).map_err(|why| {
            anyhow!(
                "cannot keep the books in {}: {why:#}. Name another folder with --data-dir, share a Redis \
                 with --redis, or keep nothing with --in-memory",
                path.display()
            )
        })
    }
}

impl DataDir {
    fn open(path: &Path) -> Result<Self> {
        if !path.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            // It often lies beside a policy that is under version control.
            std::fs::write(path.join(".gitignore"), "*\n")?;
        }
        // Otherwise only Redis would find that it cannot write there.
        tempfile::tempfile_in(path)?;
        let mut file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path.join("format"))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another `ragweir up` is using it"),
            locked => locked?,
        }
        let mut format = String::new();
        if file.read_to_string(&mut format)? == 0 {
            writeln!(file, "{FORMAT}")?;
        } else {
            ensure!(
                format.trim() == FORMAT,
                "its file `format` does not say {FORMAT:?}, so a later release or another program wrote it"
            );
        }
        Ok(Self {
            path: path.canonicalize()?,
            _lock: file,
        })
    }
}

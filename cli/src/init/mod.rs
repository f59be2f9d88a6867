//! `ragweir init`: a first policy, a first tenant's key, and what to type next.

mod starters;

use std::fs::OpenOptions;
use std::io::{Write, stdout};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ragweir::internal::Api;
use serde_json::json;
use strum::VariantNames;

use self::starters::Starter;
use crate::template::fill;

const POLICY_FILE: &str = "policy.yaml";
const KEYS_FILE: &str = "api-keys.txt";
const TENANT: &str = "acme";

#[derive(clap::Args)]
pub struct InitArgs {
    /// The API that your backend speaks. Repeat it for a route to each of several
    #[arg(
        long = "api",
        value_name = "PRESET",
        required = true,
        ignore_case = true,
        value_parser = PossibleValuesParser::new(Api::VARIANTS)
            .try_map(|name| name.to_ascii_lowercase().parse::<Api>())
    )]
    apis: Vec<Api>,
}

pub fn run(args: InitArgs) -> Result<()> {
    for name in [POLICY_FILE, KEYS_FILE] {
        ensure!(
            !Path::new(name).exists(),
            "{name} exists already, so nothing was written: move it, or run this in another folder"
        );
    }
    let apis = args.apis.iter().enumerate();
    let different = apis.filter(|&(index, api)| !args.apis[..index].contains(api));
    let variables = json!({
        "starters": Vec::from_iter(different.map(|(_, &api)| Starter::of(api))),
        "apis": Vec::from_iter(args.apis.iter().map(<&str>::from)),
        "policy_file": POLICY_FILE,
        "keys_file": KEYS_FILE,
        "tenant": TENANT,
    });
    let mut key = [0; 24];
    getrandom::fill(&mut key)?;
    let keys = format!(
        "# Each line is TENANT=KEY, and a tenant may have several. Keep this file out of git.\n\
         {TENANT}=rw-{}\n",
        hex::encode(key)
    );
    create(
        POLICY_FILE,
        0o666,
        &fill(include_str!("policy.j2"), &variables)?,
    )?;
    create(KEYS_FILE, 0o600, &keys)?;
    Ok(stdout().write_all(fill(include_str!("next_steps.j2"), &variables)?.as_bytes())?)
}

fn create(name: &str, mode: u32, text: &str) -> Result<()> {
    let file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(name);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {name}"))
}

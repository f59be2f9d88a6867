//! `ragweir init`: a first policy, and what to type next.

mod starters;

use std::fs::File;
use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ragweir::internal::Api;
use serde_json::json;
use strum::VariantNames;

use self::starters::Starter;
use crate::template::fill;

const POLICY_FILE: &str = "policy.yaml";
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
    ensure!(
        !Path::new(POLICY_FILE).exists(),
        "{POLICY_FILE} exists already, so nothing was written: move it, or run this in another folder"
    );
    let apis = args.apis.iter().enumerate();
    let different = apis.filter(|&(index, api)| !args.apis[..index].contains(api));
    let variables = json!({
        "starters": Vec::from_iter(different.map(|(_, &api)| Starter::of(api))),
        "apis": Vec::from_iter(args.apis.iter().map(<&str>::from)),
        "policy_file": POLICY_FILE,
        "tenant": TENANT,
    });
    let policy = fill(include_str!("policy.j2"), &variables)?;
    File::create_new(POLICY_FILE)
        .and_then(|mut file| file.write_all(policy.as_bytes()))
        .with_context(|| format!("cannot write {POLICY_FILE}"))?;
    Ok(stdout().write_all(fill(include_str!("next_steps.j2"), &variables)?.as_bytes())?)
}

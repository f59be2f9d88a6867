const USAGE_MONTHS: u8 = 13;

#[derive(Clone, clap::Args)]
pub struct AccountsOptions {
    /// How many months of usage to keep beside the current one. With 0, no usage is recorded. A lower
    /// number holds only for later months
    #[arg(long, env = "RAGWEIR_USAGE_MONTHS", value_name = "N", default_value_t = USAGE_MONTHS)]
    pub usage_months: u8,
}

impl Default for AccountsOptions {
    fn default() -> Self {
        Self {
            usage_months: USAGE_MONTHS,
        }
    }
}

//! What a gateway knows of each budget without asking Redis. It keeps that gateway's own calls within the
//! budget whatever has become of Redis.

mod balances;
mod record;

pub use self::balances::{Balances, Claim, OverBudget, Told};
pub use self::record::{BUDGET_SLOTS, GatewayMemory};

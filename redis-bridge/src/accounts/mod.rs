//! The books: budgets, usage, tenants' settings and objects, and their part of the admin API.

mod announced;
mod api;
mod books;
mod calendar;
mod durability;
mod keys;
mod nearly_spent;
mod objects;
mod options;
mod roster;
mod rows;
mod scripts;
mod service;
mod settings;

pub use self::announced::Announced;
pub use self::api::{Exact, in_time, tenant_name};
pub use self::books::Books;
pub use self::calendar::{Month, timestamp};
pub use self::durability::Durability;
pub use self::nearly_spent::NearlySpentCopy;
pub use self::objects::{ObjectBounds, ObjectRecords};
pub use self::options::AccountsOptions;
pub use self::scripts::RunsScripts;
pub(crate) use self::scripts::script;
pub use self::service::Bookkeeper;

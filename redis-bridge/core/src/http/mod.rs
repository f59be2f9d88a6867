//! HTTP on the bridge's two ports.

pub mod admin;
mod browsers;
mod connections;
mod error;
pub mod filters;
mod request;
mod secret;

pub use connections::serve;
pub use error::ApiError;
pub use request::{ApiQuery, read_body};
pub use secret::Secret;

//! The scenario harness: real workers and real bridges, joined in memory on a paused clock by links
//! that delay, drop and reorder.

mod books;
mod gateway;
mod log;
mod queue;
mod relay;
pub mod server;
mod store;
mod weather;
mod world;

pub use books::{Bookkeeper, BooksRedis};
pub use gateway::{BROKEN, Gateway, Got, Question, SharedData};
pub use log::Flaws;
pub use queue::QueueRedis;
pub use store::{MemoryStore, Redis};
pub use weather::{Weather, ms};
pub use world::{Answer, Call, World, run};

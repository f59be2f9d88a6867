//! Batches of embeddings that are cached input by input: the lookup of their vectors, and what becomes of
//! the answer to a call for those that are missing. `items/` knows the APIs' formats.

mod answer;
mod batch;

pub use self::answer::finish;
pub use self::batch::{EmbeddingBatch, Next};

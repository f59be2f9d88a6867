//! Batches of embeddings: a request is split into inputs, an answer into vectors, and vectors are
//! joined into a reply. A vector keeps the backend's spelling.

mod inputs;
mod joined;
mod vector;
mod vectors;

pub use self::inputs::Inputs;
pub use self::joined::{envelope_of_hit, join};
pub use self::vector::{dimensions, has_blank_vector, is_blank, is_plain};
pub use self::vectors::Vectors;

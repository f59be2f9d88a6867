//! Tests of the filter's pure parts. They run natively and, under Node, on wasm32.

mod answers;
mod bodies;
mod buckets;
mod budgets;
mod estimates;
mod keys;
mod long_texts;
mod objects;
mod oracles;
mod policy;
mod properties;
mod providers;
mod replays;
mod requests;
mod shares;

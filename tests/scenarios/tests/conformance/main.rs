//! What a bridge relies on in its store, checked on the in-memory one and on Redis. That is the one at
//! `RAGWEIR_CONFORMANCE_REDIS`, or else a `redis-server` of its own.

mod accounts;
mod cases;
mod messages;
mod objects;
mod released;
mod shares;
mod wire;
mod written;

use ragweir_scenarios::MemoryStore;
use ragweir_scenarios::server::{self, Server};

#[tokio::test(start_paused = true)]
async fn the_memory_store_conforms() {
    cases::all(&MemoryStore::new(0)).await;
}

#[tokio::test]
async fn redis_conforms() {
    let (url, _server) = match std::env::var("RAGWEIR_CONFORMANCE_REDIS") {
        Ok(url) => (url, None),
        Err(_) => {
            let server = Server::start();
            (server.url.clone(), Some(server))
        }
    };
    let store = server::connect(&url).await;
    tokio::join!(
        cases::all(&store),
        accounts::all(&store),
        objects::all(&store)
    );
}

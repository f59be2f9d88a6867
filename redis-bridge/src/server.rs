//! Puts a bridge together from its core and its optional parts.

use std::net::SocketAddr;
use std::sync::Arc;

use ragweir_bridge_core::metrics::Metrics;
use ragweir_bridge_core::{Bridge, BridgeState, Ports, RedisStore};
use ragweir_protocol::SECRET_VARIABLE;

use crate::accounts::Bookkeeper;
use crate::api_keys::ApiKeys;
use crate::backends::Backends;
use crate::erasure::Erasure;
use crate::items::Items;
use crate::options::Options;
use crate::queue::Queues;
use crate::relay::Relay;
use crate::sealing::Keyring;
use crate::similar::SimilarQuestions;
use crate::status_page::StatusPage;
use crate::warnings::Warnings;

const DEFAULT_REDIS: &str = "redis://127.0.0.1:6379";

pub struct Server {
    bridge: Bridge<RedisStore>,
    ports: Ports,
}

impl Server {
    /// Opens both ports. Redis need not be up yet.
    pub async fn bind(
        options: Options,
        listen: SocketAddr,
        admin: SocketAddr,
    ) -> anyhow::Result<Self> {
        let keyring = Keyring::from_variable()?;
        keyring.log_ids();
        let secret = (options.secret.clone())
            .unwrap_or_else(|| std::env::var(SECRET_VARIABLE).unwrap_or_default());
        let ports = Ports::bind(listen, &secret, admin).await?;
        let metrics = Metrics::default();
        let redis = options.redis.as_deref().unwrap_or(DEFAULT_REDIS);
        let store = RedisStore::with_metrics(redis, options.control_redis.as_deref(), &metrics)?;
        let state = Arc::new(BridgeState::new(store, metrics, Box::new(keyring)));
        let is_stopping = options.gateway_is_stopping;
        let warnings = Arc::new(Warnings::new(&options.warnings, state.clone())?);
        let bookkeeper = Bookkeeper::new(
            &options.accounts,
            is_stopping,
            state.clone(),
            warnings.clone(),
        );
        let similar = SimilarQuestions::new(&options.similar, state.clone())?;
        let bridge = Bridge::of(state.clone())
            .with(Arc::new(bookkeeper))
            .with(warnings)
            .with(Arc::new(ApiKeys::new(state.clone())))
            .with(Arc::new(Queues::new(state.clone())))
            .with(Arc::new(Backends(state.clone())))
            .with(Arc::new(Items(state.clone())))
            .with(Arc::new(Relay::new(state.clone(), &secret)))
            .with(Arc::new(similar))
            .with(Arc::new(Erasure::new(state)))
            .with(Arc::new(StatusPage));
        Ok(Self { bridge, ports })
    }

    pub fn listen_address(&self) -> SocketAddr {
        self.ports.listen_address()
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.ports.admin_address()
    }

    /// Serves until `shutdown`, then finishes the requests under way.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        self.ports.serve(self.bridge, shutdown).await;
    }
}

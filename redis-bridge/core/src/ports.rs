//! The bridge's two ports, from their opening to its end.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, ensure};
use futures_util::FutureExt;
use futures_util::future::{join, join_all, join3};
use ragweir_protocol::SECRET_VARIABLE;
use tokio::net::TcpListener;

use crate::batch::Bridge;
use crate::health;
use crate::http::{self, Secret};
use crate::redis::{RedisStore, watch_round_trips};

const ADMIN_TOKEN_VARIABLE: &str = "RAGWEIR_ADMIN_TOKEN";

pub struct Ports {
    filters: OpenPort,
    admin: OpenPort,
}

struct OpenPort {
    listener: TcpListener,
    address: SocketAddr,
    secret: Secret,
}

impl Ports {
    /// `secret` is what filters must present, or empty for none.
    pub async fn bind(listen: SocketAddr, secret: &str, admin: SocketAddr) -> anyhow::Result<Self> {
        let token = std::env::var(ADMIN_TOKEN_VARIABLE).unwrap_or_default();
        let danger = "reads and writes every tenant's cache";
        let filters = OpenPort::bind(listen, secret, SECRET_VARIABLE, danger).await?;
        let danger = "can purge every tenant";
        let admin = OpenPort::bind(admin, &token, ADMIN_TOKEN_VARIABLE, danger).await?;
        Ok(Self { filters, admin })
    }

    pub fn listen_address(&self) -> SocketAddr {
        self.filters.address
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.admin.address
    }

    /// Serves until `shutdown`, then finishes the requests under way.
    pub async fn serve(self, bridge: Bridge<RedisStore>, shutdown: impl Future<Output = ()>) {
        let Self { filters, admin } = self;
        let (bridge, shutdown) = (Arc::new(bridge), shutdown.shared());
        let for_filters = http::filters::router(bridge.clone(), filters.secret);
        let for_admin = http::admin::router(bridge.clone(), admin.secret);
        let ports = join(
            http::serve(filters.listener, for_filters, shutdown.clone()),
            http::serve(admin.listener, for_admin, shutdown),
        );
        let of_parts = join_all(bridge.parts.iter().map(|part| part.background()));
        let state = &bridge.state;
        let round_trips = watch_round_trips(&state.store, &state.metrics);
        tokio::select! {
            _ = ports => {}
            _ = join3(health::follow_log(state), round_trips, of_parts) => {}
        }
    }
}

impl OpenPort {
    async fn bind(
        address: SocketAddr,
        secret: &str,
        variable: &str,
        danger: &str,
    ) -> anyhow::Result<Self> {
        let secret = Secret::new(secret);
        ensure!(
            secret.is_set() || address.ip().to_canonical().is_loopback(),
            "{address} is not a loopback address, and this port {danger}: set {variable}, or \
             listen on 127.0.0.1"
        );
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            secret,
        })
    }
}

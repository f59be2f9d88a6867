//! Chooses listening addresses so that several gateways can start at once on one machine.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub const ANY_LOOPBACK_PORT: SocketAddr = SocketAddr::new(LOOPBACK, 0);

/// Envoy binds with `SO_REUSEPORT`, so two gateways that chose one port would silently share it.
/// Holding the UDP port of the same number marks it as ours before Envoy has bound it.
pub struct ClaimedPort {
    pub address: SocketAddr,
    _mark: Option<UdpSocket>,
    _held: Option<TcpSocket>,
}

impl ClaimedPort {
    /// The address that was asked for, else `default_port` on loopback, else any port there.
    pub fn claim(asked: Option<SocketAddr>, default_port: u16) -> Result<Self> {
        match asked {
            Some(address) => {
                Self::exactly(address).with_context(|| format!("cannot listen on {address}"))
            }
            None => Ok(Self::exactly(SocketAddr::new(LOOPBACK, default_port))
                .or_else(|_| Self::exactly(ANY_LOOPBACK_PORT))?),
        }
    }

    /// Chooses now which port "any" is, since Envoy's config names it. A socket that never listens holds it.
    pub fn for_envoy(asked: Option<SocketAddr>, default_port: u16) -> Result<Self> {
        let claimed = Self::claim(asked, default_port)?;
        if claimed.address.port() != 0 {
            return Ok(claimed);
        }
        let held = if claimed.address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        held.bind(claimed.address)?;
        held.set_reuseport(true)?;
        Ok(Self {
            address: held.local_addr()?,
            _held: Some(held),
            ..claimed
        })
    }

    fn exactly(address: SocketAddr) -> io::Result<Self> {
        let mark = (address.port() != 0)
            .then(|| UdpSocket::bind(address))
            .transpose()?;
        TcpListener::bind(address)?;
        Ok(Self {
            address,
            _mark: mark,
            _held: None,
        })
    }
}

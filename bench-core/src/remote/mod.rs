//! Agents on other hosts: how a supervisor and they meet, and who may ask for what.
//!
//! One end keeps a [`Door`] and the other makes a [`Call`]. After the handshake, the end that is not
//! the supervisor hands the connection to an agent of its own, and holds a [`Session`].

mod call;
mod door;
mod handshake;
mod owner;
mod server;
mod session;
mod terms;
mod token;
mod variables;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use rustix::net::sockopt;

use crate::process::Channel;
pub use call::{Call, CallError};
pub use door::{Door, Stray, Visit, Visitor};
pub use server::{Activity, SERVICE, serve};
pub use session::Session;
pub use terms::Terms;
pub use token::Token;

/// A link that acknowledges nothing for this long is cut.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);

/// A control connection, with the addresses of its two ends.
pub(crate) struct Line {
    pub(crate) channel: Channel,
    pub(crate) near: SocketAddr,
    pub(crate) far: SocketAddr,
}

impl Line {
    fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(SILENCE_LIMIT))?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, SILENCE_LIMIT / 2)?;
        sockopt::set_tcp_keepintvl(&socket, SILENCE_LIMIT / 10)?;
        sockopt::set_tcp_user_timeout(&socket, SILENCE_LIMIT.as_millis() as u32)?;
        let (near, far) = ends(&socket)?;
        let mut channel = Channel::new(socket);
        channel.limit(handshake::LONGEST_MESSAGE);
        Ok(Self { channel, near, far })
    }
}

/// To listen on every interface: the first takes both families, and the second is for a host
/// without IPv6.
pub fn everywhere(port: u16) -> [SocketAddr; 2] {
    [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()]
}

/// This end's address and the other's. A socket for both families gives IPv4 in IPv6's form, which
/// libraries do not take.
pub(crate) fn ends(socket: &TcpStream) -> io::Result<(SocketAddr, SocketAddr)> {
    let plain = |mut address: SocketAddr| {
        address.set_ip(address.ip().to_canonical());
        address
    };
    Ok((plain(socket.local_addr()?), plain(socket.peer_addr()?)))
}

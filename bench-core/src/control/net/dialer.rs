//! The connecting end of a control connection.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::auth_token::AuthToken;
use super::connection::ControlConnection;
use super::handshake::{self, Greeting, Prover, Reply, Request, VERSION, WAIT, printable};
use crate::model::traffic::Rank;
use crate::os::channel::{is_foreign, is_hang_up};

/// The connect timeout for each address, so that an unreachable one does not use up all the time.
const CONNECT_WAIT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Dialer {
    /// The addresses are tried in order.
    addresses: Vec<SocketAddr>,
    service: String,
    token: Option<AuthToken>,
    /// How long to keep trying while nothing listens.
    timeout: Duration,
    caller: u64,
    /// The local address to connect from. By default the route decides.
    source: Option<IpAddr>,
}

/// Why no connection was made. Each variant holds the complete message.
#[derive(Debug)]
pub enum DialError {
    Unreachable(String),
    /// Another program is listening on the port. It sent something other than a greeting, or nothing.
    NotPutget(String),
    /// The other end is putget, but it is another version or command, is busy, or has another token.
    Refused(String),
}

impl std::fmt::Display for DialError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Self::Unreachable(text) | Self::NotPutget(text) | Self::Refused(text)) = self;
        f.write_str(text)
    }
}

impl std::error::Error for DialError {}

impl Dialer {
    /// `service` must match the name that the other end's [`super::listener::Listener`] was created
    /// with. While nothing is listening, the dialer retries for up to `timeout`.
    pub fn new(
        addresses: Vec<SocketAddr>,
        service: &str,
        token: Option<AuthToken>,
        timeout: Duration,
    ) -> crate::Result<Self> {
        Ok(Self {
            addresses,
            service: service.into(),
            token,
            timeout,
            caller: crate::os::random::random()?,
            source: None,
        })
    }

    pub fn with_source(self, source: Option<IpAddr>) -> Self {
        Self { source, ..self }
    }

    fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let Some(source) = self.source else {
            return TcpStream::connect_timeout(&address, CONNECT_WAIT);
        };
        let family = if source.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        net::bind(&socket, &SocketAddr::new(source, 0))?;
        // On Linux, the timeout for sending also limits `connect`.
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(CONNECT_WAIT))?;
        net::connect(&socket, &address)?;
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, None)?;
        Ok(socket.into())
    }

    /// Makes the dialer identify itself as this rank.
    pub(crate) fn from(self, rank: Rank) -> Self {
        Self { caller: rank.into(), ..self }
    }

    /// Whether the other end accepts more than one client, so that reconnecting can work.
    pub(crate) fn may_repeat(&self) -> bool {
        self.service == super::handshake::SERVICE
    }

    /// Reconnects after a connection has broken.
    pub(crate) fn again(&self, interrupted: &AtomicBool) -> Result<ControlConnection, DialError> {
        Self { timeout: Duration::from_secs(1), ..self.clone() }.make(interrupted)
    }

    pub(crate) fn make(&self, interrupted: &AtomicBool) -> Result<ControlConnection, DialError> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let mut errors = Vec::new();
            for &address in &self.addresses {
                match self.try_address(address) {
                    Ok(connection) => return Ok(connection),
                    Err(error) => errors.push(error),
                }
            }
            let answered = errors.iter().position(|e| !matches!(e, DialError::Unreachable(_)));
            if let Some(index) = answered {
                return Err(errors.swap_remove(index));
            }
            if Instant::now() >= deadline || interrupted.load(Ordering::Relaxed) {
                let attempts: Vec<String> = errors.iter().map(DialError::to_string).collect();
                return Err(DialError::Unreachable(format!(
                    "nothing answers at {}; is `{}` running there, and is its port open?",
                    attempts.join(" or "),
                    self.service
                )));
            }
            std::thread::sleep(PAUSE);
        }
    }

    fn try_address(&self, address: SocketAddr) -> Result<ControlConnection, DialError> {
        let unreachable = |error: io::Error| DialError::Unreachable(format!("{address} ({error})"));
        let refused = |why: &str| DialError::Refused(format!("{address} refused: {why}"));
        let mut connection =
            self.connect(address).and_then(ControlConnection::new).map_err(unreachable)?;
        // With nothing listening on a port of this host, the kernel may connect the socket to itself.
        if connection.near == connection.far {
            return Err(unreachable(ErrorKind::ConnectionRefused.into()));
        }
        let greeting: Greeting = connection.channel.receive_within(WAIT).map_err(|error| {
            let not_putget = |how| DialError::NotPutget(format!("the program at {address} {how}"));
            match error.kind() {
                _ if is_foreign(&error) => not_putget("is not putget"),
                ErrorKind::TimedOut => {
                    not_putget("sent no greeting, so it is stopped or is not putget")
                }
                _ if is_hang_up(&error) => unreachable(error),
                _ => refused(&error.to_string()),
            }
        })?;

        let (putget, service) = (VERSION.into(), self.service.clone());
        let nonce = handshake::nonce().map_err(|error| refused(&error.to_string()))?;
        let mut request = Request { putget, service, nonce, caller: self.caller, proof: None };
        let challenge = request.challenge(greeting.nonce, Prover::Caller);
        request.proof = self.token.as_ref().map(|token| token.prove(&challenge));
        connection.channel.send(&request).map_err(unreachable)?;
        if let Some(why) = handshake::mismatch(&greeting, &request) {
            return Err(refused(&why));
        }
        let proof = match connection.channel.receive_within(WAIT).map_err(unreachable)? {
            Reply::Welcome { proof } => proof.unwrap_or_default(),
            Reply::Refused(why) => return Err(refused(&printable(&why))),
        };
        let challenge = request.challenge(greeting.nonce, Prover::Listener);
        if self.token.as_ref().is_some_and(|token| !token.accepts(&challenge, &proof)) {
            return Err(DialError::Refused(format!(
                "{address} does not have the token; give both ends the same --token-file"
            )));
        }
        connection.channel.limit(usize::MAX);
        Ok(connection)
    }
}

//! The two workers' own line for a trial: addresses, keys and steps, never the measured data.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::process::{Channel, is_hang_up};
use crate::{Context, Error, Result, Side, host};

/// How long a connection may take to show the trial's nonce, before it is dropped as a stray.
const GREETING_WAIT: Duration = Duration::from_secs(1);

pub struct Peer {
    channel: Channel<TcpStream>,
    side: Side,
    nonce: u64,
    local: bool,
}

impl Peer {
    /// The target's end.
    pub(crate) fn accept(listener: &TcpListener, nonce: u64) -> Result<Self> {
        Self::greet(accept(listener, nonce)?, Side::Target, nonce)
    }

    /// The initiator's end.
    pub(crate) fn connect(address: SocketAddr, nonce: u64) -> Result<Self> {
        Self::greet(connect(address, nonce)?, Side::Initiator, nonce)
    }

    fn greet(stream: TcpStream, side: Side, nonce: u64) -> Result<Self> {
        let mut peer = Self { channel: Channel::new(stream), side, nonce, local: false };
        let host = host::boot_id();
        peer.local = peer.exchange(&host)? == host;
        Ok(peer)
    }

    /// Whether the other side is on this host.
    pub fn is_local(&self) -> bool {
        self.local
    }

    /// A random number that both sides know, new in each trial.
    pub(crate) fn nonce(&self) -> u64 {
        self.nonce
    }

    /// This side's address, as the other side reaches it.
    pub fn address(&self) -> Result<IpAddr> {
        Ok(self.channel.stream().local_addr().context("reading a socket's address")?.ip())
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        self.channel.send(message).map_err(Error::from_socket)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.channel.receive().map_err(Error::from_socket)
    }

    /// Receives while calling `poll`, for a library that must be kept progressing.
    pub fn receive_polling<T: DeserializeOwned>(
        &mut self,
        mut poll: impl FnMut() -> Result<()>,
    ) -> Result<T> {
        loop {
            match self.channel.try_receive().map_err(Error::from_socket)? {
                Some(message) => return Ok(message),
                None => poll()?,
            }
        }
    }

    /// Sends `mine` and returns the other side's. With `()` it is a barrier.
    pub fn exchange<T: Serialize + DeserializeOwned>(&mut self, mine: &T) -> Result<T> {
        self.send(mine)?;
        self.receive()
    }

    pub fn exchange_polling<T: Serialize + DeserializeOwned>(
        &mut self,
        mine: &T,
        poll: impl FnMut() -> Result<()>,
    ) -> Result<T> {
        self.send(mine)?;
        self.receive_polling(poll)
    }

    /// One more TCP connection between the sides. Both call it.
    pub fn another_stream(&mut self) -> Result<TcpStream> {
        match self.side {
            Side::Initiator => connect(self.receive()?, self.nonce),
            Side::Target => {
                let (listener, address) = listen(self.address()?)?;
                self.send(&address)?;
                accept(&listener, self.nonce)
            }
        }
    }
}

impl AsFd for Peer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // A child that a library forked may hold the socket too; the other side must still hear.
        let _ = self.channel.stream().shutdown(Shutdown::Both);
    }
}

impl Error {
    /// For a socket to the other side: if that has gone, it knows the cause better.
    pub fn from_socket(error: io::Error) -> Self {
        if is_hang_up(&error) {
            return Self::abandoned();
        }
        Self::failed(format!("talking to the other side: {error}"))
    }
}

pub(crate) fn listen(host: IpAddr) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind((host, 0)).context(&format!("listening on {host}"))?;
    let address = listener.local_addr().context("reading a socket's address")?;
    Ok((listener, address))
}

fn connect(address: SocketAddr, nonce: u64) -> Result<TcpStream> {
    let open = || {
        let mut stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.write_all(&nonce.to_le_bytes())?;
        io::Result::Ok(stream)
    };
    open().context(&format!("connecting to the target at {address} (is that interface up?)"))
}

fn accept(listener: &TcpListener, nonce: u64) -> Result<TcpStream> {
    let greeting = |mut stream: &TcpStream| {
        let mut bytes = [0; 8];
        stream.set_read_timeout(Some(GREETING_WAIT))?;
        stream.read_exact(&mut bytes)?;
        stream.set_read_timeout(None)?;
        stream.set_nodelay(true)?;
        io::Result::Ok(u64::from_le_bytes(bytes))
    };
    loop {
        let (stream, _) = listener.accept().context("waiting for the initiator")?;
        if greeting(&stream).is_ok_and(|shown| shown == nonce) {
            return Ok(stream);
        }
    }
}

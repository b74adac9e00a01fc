//! Passes a file descriptor to the other side, over a Unix socket. Unlike `pidfd_getfd`, that needs no
//! permission to trace the other process, which containers seldom give.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use bench_core::measure::oob::OobChannel;
use bench_core::os::random::random;
use bench_core::{Context, Result};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, bind, connect, recvmsg, sendmsg,
};

const TRIED: &str = "passing a file descriptor to the other side";

/// Sends `mine`, if there is one, and returns the other side's. Both sides must call it.
pub fn exchange(mine: Option<BorrowedFd>, peer: &mut OobChannel) -> Result<Option<OwnedFd>> {
    let address =
        |number: u64| SocketAddrUnix::new_abstract_name(format!("putget-{number:x}").as_bytes());
    let (name, secret) = (random()?, random()?);
    let socket = UnixDatagram::unbound().context(TRIED)?;
    address(name).and_then(|address| bind(&socket, &address)).context(TRIED)?;
    let (their_name, their_secret): (u64, u64) = peer.exchange(&(name, secret))?;
    // From now on, the socket takes datagrams only from the other side.
    address(their_name).and_then(|address| connect(&socket, &address)).context(TRIED)?;

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(mine.as_slice()));
    let text = their_secret.to_le_bytes();
    sendmsg(&socket, &[IoSlice::new(&text)], &mut control, SendFlags::DONTWAIT).context(TRIED)?;
    peer.exchange(&())?;
    // Any process could have sent a datagram before the socket was connected, but not the secret.
    loop {
        let (mut text, mut control) = ([0; 8], RecvAncillaryBuffer::new(&mut space));
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        recvmsg(&socket, &mut [IoSliceMut::new(&mut text)], &mut control, flags).context(TRIED)?;
        if text == secret.to_le_bytes() {
            return Ok(control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
                _ => None,
            }));
        }
    }
}

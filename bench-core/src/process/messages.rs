//! What the supervisor, the agents and the workers say to each other.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Phase;
use crate::case::{Case, Settings};
use crate::host::{Facts, Host};
use crate::record::Measurement;
use crate::{Result, Side, Sides};

#[derive(Serialize, Deserialize)]
pub enum ToAgent {
    /// Start a worker, unless one runs, and pass it an order.
    Order { launch: Launch, order: Order, timeout: Duration },
    /// End the worker, if there is one; gently, if it is idle and well.
    Stop { gently: bool },
}

#[derive(Serialize, Deserialize)]
pub enum FromAgent {
    Hello(Host),
    /// The worker has made progress since the last such message.
    Progress,
    Report {
        report: Report,
        log: Vec<String>,
    },
    /// The worker has ended by itself.
    Died,
    /// The answer to `Stop`.
    Stopped(Remains),
}

/// What a worker is started with. It serves every trial that has the same.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Launch {
    pub transport: String,
    pub options: Settings,
    pub env: Settings,
}

impl Launch {
    pub fn of(case: &Case, side: Side) -> Self {
        let (options, env) = (case.options[side].clone(), case.env[side].clone());
        Self { transport: case.transport.clone(), options, env }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Ask(Question),
    Trial { case: Box<Case>, nonce: u64, meeting: Meeting },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Question {
    /// Load the library and say what it is, in the fact [`ABOUT`].
    About,
    /// The same, with all else that the library tells.
    Library,
    /// Load nothing, and describe the machine.
    Machine,
}

pub const ABOUT: &str = "about";

/// How a worker finds the other side, and so which side it is.
#[derive(Serialize, Deserialize)]
pub enum Meeting {
    /// The target.
    Listen(IpAddr),
    /// The initiator.
    Connect(SocketAddr),
    /// Both.
    Alone,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Listening(SocketAddr),
    /// The libraries are set up. The agent answers with `()` when it has noted their segments.
    Connected,
    Found(Result<Facts>),
    Finished(Side, Result<Option<Box<Measurement>>>),
}

/// What is known of a worker that has been stopped.
#[derive(Default, Serialize, Deserialize)]
pub struct Remains {
    /// How it ended, if it did so by itself.
    pub death: Option<String>,
    pub phases: Option<Sides<Phase>>,
    pub log: Vec<String>,
}

//! The server of a drop-in command. Like the original tools, it serves one client, and by default it
//! listens on every interface.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bench_core::control::net::listener::{Incoming, Listener, RejectReason};
use bench_core::control::policy::ServerPolicy;
use bench_core::control::session::Session;
use bench_core::control::supervisor::Supervisor;
use bench_core::model::side::Settings;
use scenarios::perftest::Common;

use super::verdict::Verdict;
use super::{TrialReport, service, token};
use crate::BadInput;

pub struct Server {
    listener: Listener,
    policy: ServerPolicy,
    /// The library's name and version.
    pub library: String,
}

impl Server {
    /// Starts listening. The server runs only these back ends, each with its own options. It needs the
    /// library of the first.
    pub fn listen(
        tool: &str,
        common: &Common,
        backends: &[(&str, Settings)],
    ) -> anyhow::Result<Self> {
        if common.out.is_some() {
            return Err(BadInput("--out is for the client, which has the results".into()).into());
        }
        // Report a missing library or device now, instead of after a client has connected.
        let (transport, options) = &backends[0];
        let library = Supervisor::start(Arc::default())?.probe(transport, options.clone())?;
        let any: IpAddr =
            if common.ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let address = SocketAddr::new(common.address.unwrap_or(any), common.port);
        let listener = TcpListener::bind(address).map_err(|error| {
            let flag =
                if error.kind() == ErrorKind::AddrNotAvailable { "--bind_source_ip" } else { "-p" };
            BadInput(format!("cannot listen on {address}: {error}; choose another {flag}"))
        })?;
        let policy = ServerPolicy {
            only: Some(backends.iter().map(|(name, _)| (*name).into()).collect()),
            options: backends
                .iter()
                .map(|(name, options)| ((*name).into(), options.clone()))
                .collect(),
            cpus: common.cpus.clone(),
            ..ServerPolicy::default()
        };
        Ok(Self { listener: Listener::new(listener, &service(tool), token()?)?, policy, library })
    }

    /// Waits for the first client that is putget, and exchanges command lines with it.
    pub fn accept(mut self, tool: &str, words: &[String]) -> anyhow::Result<ClientSession> {
        let client = loop {
            let (address, why) = match self.listener.next(Duration::from_secs(1))? {
                None => continue,
                Some(Incoming::Client(client)) => break client,
                Some(Incoming::Rejected(address, why)) => (address, why),
            };
            let advice = match why {
                RejectReason::NotPutget => {
                    format!("; both ends must be putget, so run `{}` there", service(tool))
                }
                _ => String::new(),
            };
            crate::output::note(format_args!("putget: turned {address} away: {why}{advice}"));
        };
        drop(self.listener);
        let mut session = Session::open(client, self.policy)?;
        let theirs = session.receive_note()?.context("the client left before it named a test")?;
        session.send_note(&words)?;
        Ok(ClientSession { session, words: theirs })
    }
}

pub struct ClientSession {
    session: Session,
    /// The client's command line.
    pub words: Vec<String>,
}

impl ClientSession {
    pub fn address(&self) -> SocketAddr {
        self.session.address()
    }

    /// Waits for the client's report of the next trial, and adds its outcome to `verdict`.
    pub fn next(&mut self, verdict: &mut Verdict) -> anyhow::Result<TrialReport> {
        let report: TrialReport =
            self.session.receive_note()?.context("the client left before the end")?;
        if let Some((_, _, trial)) = &report {
            verdict.count(&trial.case, trial);
        }
        Ok(report)
    }
}

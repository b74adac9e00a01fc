//! The worker: loads one back end and runs trials on it until its agent hangs up.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread;

use rustix::process::{Signal, set_parent_process_death_signal};

use super::messages::{ABOUT, Launch, Meeting, Order, Question, Report};
use super::{Channel, Phase, Pulse, child};
use crate::backend::{Backend, Descriptor};
use crate::case::Case;
use crate::host::Facts;
use crate::trial::{self, peer};
use crate::{Context, Peer, Result, Side, Sides};

/// A library is loaded at its first use and kept.
type Loaded = Option<Box<dyn Backend>>;

struct Worker {
    registry: &'static [Descriptor],
    launch: Launch,
    agent: Mutex<Channel<UnixStream>>,
    pulse: Pulse,
}

pub fn main(registry: &'static [Descriptor], survey: fn() -> Facts, pulse: &Path) -> Result<()> {
    // If the agent died before this, opening its pulse fails.
    set_parent_process_death_signal(Some(Signal::KILL)).context("tying the worker to its agent")?;
    let pulse = Pulse::open(pulse).context("opening the agent's progress counter")?;
    let mut agent = child::parent_channel(c"putget-worker").context("reaching the agent")?;
    let launch = agent.receive().context("reading the agent's first message")?;
    let worker = Worker { registry, launch, agent: Mutex::new(agent), pulse };

    // A panic on one thread would leave the others spinning until the deadline.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        std::process::abort();
    }));

    let mut loaded = Sides::<Loaded>::default();
    while let Ok(order) = worker.with_agent(Channel::receive) {
        match order {
            Order::Ask(Question::Machine) => worker.report(&Report::Found(Ok(survey())))?,
            Order::Ask(question) => {
                worker.report(&Report::Found(worker.describe(question, &mut loaded.initiator)))?;
            }
            Order::Trial { case, nonce, meeting } => {
                worker.meet(&case, nonce, meeting, &mut loaded)?;
            }
        }
    }
    Ok(())
}

impl Worker {
    fn with_agent<T>(&self, talk: impl FnOnce(&mut Channel<UnixStream>) -> T) -> T {
        talk(&mut self.agent.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn report(&self, report: &Report) -> Result<()> {
        self.with_agent(|agent| agent.send(report)).context("reporting to the agent")
    }

    fn load<'l>(&self, side: Side, loaded: &'l mut Loaded) -> Result<&'l mut Box<dyn Backend>> {
        self.pulse.enter(side, Phase::Loading);
        let open = Descriptor::find(self.registry, &self.launch.transport)?.open;
        let backend = loaded.take().map_or_else(|| open(&self.launch.options), Ok)?;
        Ok(loaded.insert(backend))
    }

    fn describe(&self, question: Question, loaded: &mut Loaded) -> Result<Facts> {
        let backend = self.load(Side::Initiator, loaded)?;
        let mut facts = Facts::from([(ABOUT.into(), backend.about()?)]);
        if matches!(question, Question::Library) {
            facts.extend(backend.facts()?);
        }
        Ok(facts)
    }

    fn meet(
        &self,
        case: &Case,
        nonce: u64,
        meeting: Meeting,
        loaded: &mut Sides<Loaded>,
    ) -> Result<()> {
        let Sides { initiator, target } = loaded;
        let mut lead =
            |address| self.play(case, Side::Initiator, initiator, Peer::connect(address, nonce));
        let mut follow = |listener: Result<TcpListener>| {
            let peer = listener.and_then(|listener| Peer::accept(&listener, nonce));
            self.play(case, Side::Target, target, peer)
        };
        match meeting {
            Meeting::Connect(address) => lead(address),
            Meeting::Listen(host) => follow(peer::listen(host).and_then(|(listener, address)| {
                self.report(&Report::Listening(address)).map(|()| listener)
            })),
            Meeting::Alone => match peer::listen(Ipv4Addr::LOCALHOST.into()) {
                Ok((listener, address)) => thread::scope(|scope| {
                    scope.spawn(|| follow(Ok(listener)));
                    lead(address)
                }),
                Err(error) => follow(Err(error)),
            },
        }
    }

    fn play(&self, case: &Case, side: Side, loaded: &mut Loaded, peer: Result<Peer>) -> Result<()> {
        let connected = || {
            self.with_agent(|agent| agent.send(&Report::Connected).and_then(|()| agent.receive()))
                .context("reporting to the agent")
        };
        let result = peer.and_then(|peer| {
            let backend = self.load(side, loaded)?.as_mut();
            trial::run(case, side, backend, peer, &self.pulse, connected)
        });
        self.report(&Report::Finished(side, result.map(|measurement| measurement.map(Box::new))))
    }
}

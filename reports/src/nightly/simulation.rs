//! A machine in software, to count how often the gate is wrong.
//!
//! Each case has its own noise between launches, from 1% to 20%, and 1% between nights. One launch
//! in twenty is an outlier, up to three times slower. A fifth of the time the whole machine is
//! busy for some launches on end: the canaries are then 30% to 100% slower, and each case by its
//! own share of that.

use bench_core::Result;
use bench_core::case::Case;
use bench_core::record::{Measurement, Trial};
use fastrand::Rng;

use super::history::{Entry, FORMAT, History, Night};
use super::judge::{Rules, Sighting, verdicts};
use super::{Bench, Canaries};
use crate::cost::Unit;
use crate::statistics::extent;
use crate::tests::{case, normal};
use crate::verdict::Verdict;

const REPEATS: usize = 3;
const NIGHT_SIGMA: f64 = 0.01;
const CANARY_SIGMA: f64 = 0.03;
/// The chances, at each launch, that a calm machine gets busy and that a busy one calms down.
const BUSY_CHANCES: (f64, f64) = (0.025, 0.1);
const WAITS: u32 = 240;
/// Marks the baseline stack's cases.
const TWIN_OFFSET: u64 = 1;

#[derive(Clone, Copy)]
struct Nature {
    sigma: f64,
    sensitivity: f64,
    tonight: f64,
}

pub struct Machine {
    random: Rng,
    /// A case's size is its place here, plus one.
    cases: Vec<(Case, String)>,
    natures: Vec<Nature>,
    busy: f64,
    waits: u32,
    /// Each case's slowdown, which the baseline stack does not have.
    pub planted: Vec<f64>,
    /// A slowdown of everything, canaries too, that does not pass.
    pub load: f64,
    pub has_stack: bool,
    pub history: History,
}

impl Machine {
    pub fn new(seed: u64, cases: usize, has_stack: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut nature = |_| Nature {
            sigma: 0.01 * 20f64.powf(random.f64()),
            sensitivity: random.f64(),
            tonight: 1.0,
        };
        Self {
            natures: (0..cases).map(&mut nature).collect(),
            cases: (1..=cases as u64).map(|size| (case(size), case(size).id())).collect(),
            planted: vec![1.0; cases],
            history: History::default(),
            random,
            busy: 1.0,
            waits: 0,
            load: 1.0,
            has_stack,
        }
    }

    /// Makes every case this noisy between launches.
    pub fn with_sigma(mut self, sigma: f64) -> Self {
        self.natures.iter_mut().for_each(|nature| nature.sigma = sigma);
        self
    }

    fn tick(&mut self) {
        let (starts, ends) = BUSY_CHANCES;
        let is_busy = self.busy > 1.0;
        if self.random.f64() < if is_busy { ends } else { starts } {
            self.busy = if is_busy { 1.0 } else { 1.3 + 0.7 * self.random.f64() };
        }
    }

    fn draw(&mut self, case: &Case) -> f64 {
        let place = case.size as usize - 1;
        let (nature, planted) = match case.in_one_process() {
            true => (Nature { sigma: CANARY_SIGMA, sensitivity: 1.0, tonight: 1.0 }, 1.0),
            false if case.offset == TWIN_OFFSET => (self.natures[place], 1.0),
            false => (self.natures[place], self.planted[place]),
        };
        let outlier = if self.random.f64() < 0.05 { 1.0 + 2.0 * self.random.f64() } else { 1.0 };
        let noise = (nature.sigma * normal(&mut self.random)).exp() * outlier * nature.tonight;
        1e6 * planted * noise * self.busy.powf(nature.sensitivity) * self.load
    }

    /// Runs and judges a night, and adds it to the history.
    pub fn night(&mut self, accept: bool) -> Night {
        (0..50).for_each(|_| self.tick());
        self.waits = WAITS;
        for nature in &mut self.natures {
            nature.tonight = (NIGHT_SIGMA * normal(&mut self.random)).exp();
        }
        let (cases, history) = (std::mem::take(&mut self.cases), std::mem::take(&mut self.history));
        let before = Canaries::measure(self).unwrap();
        let repeats = [(); REPEATS].map(|()| {
            self.tick();
            cases.iter().map(|(case, _)| self.draw(case)).collect::<Vec<_>>()
        });
        let after = Canaries::measure(self).unwrap();

        let sightings = cases.iter().enumerate().map(|(place, (case, id))| {
            let (fastest, slowest) = extent(repeats.iter().map(|costs| costs[place]));
            let entry = Entry {
                case: id.clone(),
                verdict: Verdict::New,
                unit: Unit::Ns,
                cost: Some(fastest),
                baseline: None,
                path: "short over sysv/memory".into(),
                note: String::new(),
            };
            Sighting { case, entry, slowest }
        });
        let has_stack = self.has_stack;
        let twin = |case: &Case| has_stack.then(|| Case { offset: TWIN_OFFSET, ..case.clone() });
        let rules = Rules { threshold: 0.05, accept, twin: &twin, seed: self.random.u64(..) };
        let day = jiff::SignedDuration::from_hours(24 * history.nights.len() as i64);
        let night = Night {
            format: FORMAT,
            name: "simulated".into(),
            started: (jiff::Timestamp::UNIX_EPOCH + day).to_string(),
            accepted: accept,
            environment: [("kernel".into(), format!("6.{}", history.nights.len() / 60))].into(),
            canaries: before.worst(after),
            cases: verdicts(&history, sightings.collect(), after, &rules, self).unwrap(),
        };
        (self.cases, self.history) = (cases, history);
        self.history.add(self.history.nights.len() as u32 + 1, night.clone());
        night
    }
}

impl Bench for Machine {
    fn launch(&mut self, cases: &[&Case]) -> Result<Vec<Trial>> {
        self.tick();
        let trial = |case: &&Case| {
            let elapsed_ns = self.draw(case) as u64;
            Trial::measured(
                case,
                0,
                Measurement { operations: 1, elapsed_ns, ..Default::default() },
            )
        };
        Ok(cases.iter().map(trial).collect())
    }

    fn wait(&mut self) -> bool {
        self.waits.checked_sub(1).map(|left| self.waits = left).is_some()
    }
}

/// Of 25 histories of 40 nights with 500 cases, the nights that fail although nothing changed.
#[test]
fn at_most_one_good_night_in_a_hundred_fails() {
    for has_stack in [false, true] {
        let (mut failed, mut screened) = (0, 0);
        for seed in 0..25 {
            let mut machine = Machine::new(seed, 500, has_stack);
            for _ in 0..40 {
                let night = machine.night(false);
                failed += usize::from(!night.is_success());
                screened +=
                    usize::from(night.cases.iter().any(|entry| entry.note.contains("launches")));
            }
        }
        println!(
            "baseline stack {has_stack}: of 1000 nights, {screened} had suspects, {failed} failed"
        );
        assert!(failed <= 10 && screened > 500);
    }
}

/// Of 100 cases slowed by a quarter, ten on each of ten machines with 500 cases, those confirmed.
#[test]
fn a_quarter_slower_is_caught() {
    for (has_stack, sigma, least) in
        [(false, 0.03, 90), (false, 0.1, 0), (true, 0.03, 90), (true, 0.1, 90)]
    {
        let mut caught = 0;
        for seed in 0..10 {
            let mut machine = Machine::new(seed, 500, has_stack).with_sigma(sigma);
            (0..15).for_each(|_| drop(machine.night(false)));
            machine.planted[..10].fill(1.25);
            let night = machine.night(false);
            caught += night.cases[..10].iter().filter(|e| e.verdict == Verdict::Worse).count();
        }
        println!("baseline stack {has_stack}, launch noise {sigma}: {caught} of 100 caught");
        assert!(caught >= least);
    }
}

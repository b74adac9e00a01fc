//! Tests suspects on fresh launches, until each is confirmed or cleared.
//!
//! This is a sequential sign test. Each launch is slower or not, and multiplies its suspect's odds
//! by how much likelier that is with a slowdown than without. Without one, the odds ever reach N
//! with a chance of at most 1/N, however long the test goes on, so their inverse is a p-value.

use bench_core::Result;
use bench_core::case::Case;
use bench_core::record::Trial;

use super::Bench;
use super::baseline::Baseline;
use super::canary::{CALM, Canaries};
use crate::cost::cost;
use crate::statistics::holm;

/// The chance that the test confirms any suspect of a night wrongly.
const RISK: f64 = 0.001;
/// Below these odds, a suspect is cleared.
const CLEARED: f64 = 0.01;
const MOST_LAUNCHES: u32 = 150;

/// The chance of a slower launch without a slowdown, and with one.
#[derive(Clone, Copy)]
struct Chances(f64, f64);

const AGAINST_STACK: Chances = Chances(0.5, 0.85);
/// A baseline is of fastest launches, so most ordinary ones are slower; and a single fast launch
/// shows that the case is still as fast as it was.
const AGAINST_HISTORY: Chances = Chances(0.85, 1.0);

pub enum Ruling {
    Confirmed,
    Cleared,
    /// A launch gave no figures, for this reason.
    Failed(String),
}

pub struct Suspect<'c> {
    case: &'c Case,
    baseline: Option<Baseline>,
    /// The case on the baseline stack, for as long as that runs.
    pub twin: Option<Case>,
    pub twin_failure: Option<String>,
    /// The fastest launch of the night, and the twin's.
    pub cost: f64,
    pub twin_cost: Option<f64>,
    pub tally: Tally,
    /// None if the launches did not decide.
    pub ruling: Option<Ruling>,
}

#[derive(Default)]
pub struct Tally {
    launches: u32,
    /// Those that a disturbance does not explain, and the slower ones among them.
    pub counted: u32,
    pub slower: u32,
    log_odds: f64,
}

/// The trial's cost, or why it has none.
fn outcome(case: &Case, trial: &Trial) -> Result<f64, String> {
    let why = || format!("{}: {}", trial.outcome, trial.reason.as_deref().unwrap_or_default());
    trial.measurement.as_ref().map(|measurement| cost(case, measurement)).ok_or_else(why)
}

impl<'c> Suspect<'c> {
    pub fn new(case: &'c Case, cost: f64, baseline: Option<Baseline>, twin: Option<Case>) -> Self {
        let tally = Tally::default();
        Self {
            case,
            baseline,
            twin,
            twin_failure: None,
            cost,
            twin_cost: None,
            tally,
            ruling: None,
        }
    }

    fn is_open(&self) -> bool {
        self.ruling.is_none() && self.tally.launches < MOST_LAUNCHES
    }

    /// Whether a machine that is this much slower than usual would not explain a cost.
    fn stands_out(&self, cost: f64, excuse: f64) -> bool {
        self.baseline.is_some_and(|baseline| cost > baseline.cost * excuse)
    }

    /// Accounts for a launch, and gives its cost unless it failed.
    fn take(&mut self, trial: &Trial) -> Option<f64> {
        self.tally.launches += 1;
        let cost = outcome(self.case, trial);
        let cost = cost.map_err(|why| self.ruling = Some(Ruling::Failed(why))).ok()?;
        self.cost = self.cost.min(cost);
        Some(cost)
    }

    fn count(&mut self, is_slower: bool, Chances(without, with): Chances) {
        let tally = &mut self.tally;
        tally.counted += 1;
        tally.slower += u32::from(is_slower);
        tally.log_odds +=
            if is_slower { with / without } else { (1.0 - with) / (1.0 - without) }.ln();
        if tally.log_odds < CLEARED.ln() {
            self.ruling = Some(Ruling::Cleared);
        }
    }
}

pub struct Test<'b, B> {
    pub bench: &'b mut B,
    /// One plus the threshold.
    pub factor: f64,
    pub usual: Canaries,
    /// The latest reading.
    pub canaries: Canaries,
    pub random: fastrand::Rng,
}

impl<B: Bench> Test<'_, B> {
    pub fn settle(&mut self, suspects: &mut [Suspect]) -> Result<()> {
        while suspects.iter().any(Suspect::is_open) {
            let open = suspects.iter_mut().filter(|suspect| suspect.is_open());
            let (paired, alone): (Vec<_>, Vec<_>) =
                open.partition(|suspect| suspect.twin.is_some());
            let has_paired = !paired.is_empty();
            if has_paired {
                self.against_stack(paired)?;
            }
            let has_counted = !alone.is_empty() && self.against_history(alone)?;

            let chances: Vec<f64> = suspects.iter().map(|s| (-s.tally.log_odds).exp()).collect();
            for (suspect, is_significant) in suspects.iter_mut().zip(holm(&chances, RISK)) {
                if is_significant {
                    suspect.ruling.get_or_insert(Ruling::Confirmed);
                }
            }
            if !has_paired && !has_counted && !self.bench.wait() {
                break;
            }
        }
        Ok(())
    }

    /// One launch on each stack. A coin picks which goes first, so that drift favours neither.
    fn against_stack(&mut self, suspects: Vec<&mut Suspect>) -> Result<()> {
        let mut stacks: [Vec<&Case>; 2] = [
            suspects.iter().map(|suspect| suspect.case).collect(),
            suspects.iter().flat_map(|suspect| &suspect.twin).collect(),
        ];
        let turn = self.random.usize(..2);
        stacks.rotate_left(turn);
        let mut trials = [self.bench.launch(&stacks[0])?, self.bench.launch(&stacks[1])?];
        trials.rotate_left(turn);
        let [own, twins] = trials;
        for ((suspect, own), twin) in suspects.into_iter().zip(own).zip(twins) {
            let Some(cost) = suspect.take(&own) else { continue };
            match outcome(suspect.case, &twin) {
                Ok(twin) => {
                    suspect.twin_cost = Some(suspect.twin_cost.map_or(twin, |best| best.min(twin)));
                    suspect.count(cost > twin * self.factor, AGAINST_STACK);
                }
                Err(why) => {
                    (suspect.twin, suspect.twin_cost) = (None, None);
                    (suspect.twin_failure, suspect.tally) = (Some(why), Tally::default());
                    if !suspect.baseline.is_some_and(|b| suspect.stands_out(suspect.cost, b.margin))
                    {
                        suspect.ruling = Some(Ruling::Cleared);
                    }
                }
            }
        }
        Ok(())
    }

    /// One launch between two readings of the canaries. Says whether any counted.
    fn against_history(&mut self, mut suspects: Vec<&mut Suspect>) -> Result<bool> {
        let before = self.canaries;
        let disturbance = before.disturbance(self.usual).0;
        // On a busy machine, a launch is worth its time only if it could still stand out.
        suspects.retain(|s| disturbance <= CALM || s.stands_out(s.cost, disturbance * self.factor));
        let cases: Vec<&Case> = suspects.iter().map(|suspect| suspect.case).collect();
        let trials = self.bench.launch(&cases)?;
        self.canaries = Canaries::measure(self.bench)?;
        let excuse = before.worst(self.canaries).disturbance(self.usual).0 * self.factor;

        let mut has_counted = false;
        for (suspect, trial) in suspects.into_iter().zip(trials) {
            let Some((cost, baseline)) = suspect.take(&trial).zip(suspect.baseline) else {
                continue;
            };
            let is_slower = suspect.stands_out(cost, baseline.margin);
            if !is_slower || suspect.stands_out(cost, excuse) {
                suspect.count(is_slower, AGAINST_HISTORY);
                has_counted = true;
            }
        }
        Ok(has_counted)
    }
}

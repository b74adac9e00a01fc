//! What a case is held against: its first nights, and how much it varies by itself.

use super::canary::{CALM, Canaries};
use super::history::{History, Point};
use crate::statistics::{jitter, median, robust_sigma};

/// A baseline stops moving once it has this many nights.
const BASELINE_NIGHTS: usize = 10;
/// The latest nights that tell how much a case varies.
const RECENT_NIGHTS: usize = 30;
const SIGMAS: f64 = 3.0;
/// One night tells nothing of the spread between nights, so its margin is wider by this share,
/// which shrinks with the square of the number of nights.
const FIRST_NIGHT_MARGIN: f64 = 0.45;

/// The nights since a baseline was last accepted.
pub struct Epoch<'h> {
    history: &'h History,
    start: usize,
    pub usual: Canaries,
}

#[derive(Clone, Copy)]
pub struct Baseline {
    pub cost: f64,
    /// Up to this many times the cost, a night is ordinary.
    pub margin: f64,
}

impl<'h> Epoch<'h> {
    pub fn starting(history: &'h History, start: usize) -> Self {
        let first = history.nights[start..].iter().take(BASELINE_NIGHTS);
        Self { history, start, usual: Canaries::usual(first.map(|night| night.canaries)) }
    }

    pub fn current(history: &'h History) -> Self {
        Self::starting(history, history.nights.iter().rposition(|n| n.accepted).unwrap_or(0))
    }

    pub fn is_calm(&self, night: usize) -> bool {
        self.history.nights[night].canaries.disturbance(self.usual).0 <= CALM
    }

    /// The nights on which a case was measured.
    pub fn points(&self, case: &str) -> &'h [Point] {
        let all = self.history.series.get(case).map_or(&[][..], |series| &series.points);
        &all[all.partition_point(|point| point.night < self.start)..]
    }

    pub fn baseline(&self, case: &str, threshold: f64) -> Option<Baseline> {
        let trusted = self.points(case).iter().filter(|point| point.is_trusted());
        let has_calm = trusted.clone().any(|point| self.is_calm(point.night));
        let logs = trusted.filter(|point| !has_calm || self.is_calm(point.night));
        let logs = logs.map(|point| point.cost.ln());
        let first: Vec<f64> = logs.clone().take(BASELINE_NIGHTS).collect();
        let recent: Vec<f64> = logs.rev().take(RECENT_NIGHTS).collect();
        if first.is_empty() {
            return None;
        }
        // The spread around the recent nights' own median would grow with a drift, and hide it.
        let sigma = robust_sigma(&first).max(jitter(&recent));
        let least = 1.0 + threshold + FIRST_NIGHT_MARGIN / first.len().pow(2) as f64;
        Some(Baseline { cost: median(first).exp(), margin: least.max((SIGMAS * sigma).exp()) })
    }
}

//! Draws the results of all pairs of ranks as a heat map.

use std::collections::BTreeMap;

use bench_core::model::traffic::Rank;

use super::{Direction, Pairs};
use crate::chart::{Cell, HeatMap};
use crate::cost::{Unit, format_ratio};
use crate::statistics::extent;

/// With more ranks than this, each cell covers a block of ranks and shows its worst pair.
const MAX_CELLS: Rank = 32;
/// The colour scale spans at least this ratio, so that a uniform cluster looks uniform.
const MIN_RANGE: f64 = 2.0;

impl Pairs<'_> {
    /// Returns `None` if there are no pairs.
    pub fn heat_map(&self, title: String) -> Option<HeatMap> {
        let directions = self.costs.keys().chain(self.gaps.keys());
        let ranks = directions.map(|&(from, to)| from.max(to)).max()?.saturating_add(1);
        let block = ranks.div_ceil(MAX_CELLS);

        // A pair without results counts as the worst.
        let gaps = self.gaps.keys().map(|direction| (direction, &f64::INFINITY));
        let mut worst: BTreeMap<Direction, (Direction, f64)> = BTreeMap::new();
        for (&direction @ (from, to), &cost) in self.costs.iter().chain(gaps) {
            let is_own =
                self.costs.contains_key(&(to, from)) || self.gaps.contains_key(&(to, from));
            let mirrored = (self.is_two_way() && !is_own).then_some((to, from));
            for (row, column) in [direction].into_iter().chain(mirrored) {
                let cell = worst.entry((row / block, column / block)).or_insert((direction, cost));
                if cost > cell.1 {
                    *cell = (direction, cost);
                }
            }
        }

        let (best, slowest) = extent(self.costs.values().copied());
        let unit = Unit::of(self.case);
        // All cells are printed in the unit in which the best result is shown.
        let shown = self.show(best);
        let (number, name) = shown.split_once(' ').unwrap_or_default();
        let scale = 10f64.powf((unit.figure(best) / number.parse().unwrap_or(1.0)).log10().round());
        let last =
            self.costs.iter().find(|(_, cost)| **cost == slowest).filter(|_| self.costs.len() > 1);
        let notes = [
            (best.is_finite() && ranks <= 16).then(|| format!("The numbers are in {name}.")),
            last.map(|(pair, _)| {
                format!("The slowest pair is {}, at {}.", self.describe(*pair), self.show(slowest))
            }),
        ];
        let slowest = slowest.max(best * MIN_RANGE);
        let cell = |((row, column), (direction, cost)): (Direction, (Direction, f64))| {
            let value =
                self.gaps.get(&direction).map(|gap| format!("{}: {}", gap.outcome, gap.reason));
            let among = if block > 1 { "; the worst of its block" } else { "" };
            Cell {
                at: (row as usize, column as usize),
                heat: value.is_none().then(|| (cost / best).ln() / (slowest / best).ln()),
                value: format_ratio(unit.figure(cost) / scale),
                tip: format!(
                    "{}; {}{among}",
                    value.unwrap_or_else(|| self.show(cost)),
                    self.describe(direction)
                ),
            }
        };
        let label = |rank| match self.host(rank) {
            Some(host) if block == 1 => {
                format!("{} {rank}", host.split('.').next().unwrap_or(host))
            }
            _ => rank.to_string(),
        };
        Some(HeatMap {
            title,
            notes: notes.into_iter().flatten().collect(),
            labels: (0..ranks).step_by(block as usize).map(label).collect(),
            cells: worst.into_iter().map(cell).collect(),
            ends: best.is_finite().then(|| [best, slowest].map(|cost| self.show(cost))),
        })
    }
}

//! The results of a traffic pattern for each pair of ranks.

mod csv_files;
mod map;
mod outliers;

use std::collections::BTreeMap;

use bench_core::model::case::{Case, Op};
use bench_core::model::record::Run;
use bench_core::model::traffic::{MissingPairs, Rank, Traffic};
use bench_core::{Side, Sides};

use crate::cost::{Metric, Unit};
use crate::statistics::median;
pub use csv_files::{PAIR_FILES, pair_files};
pub use outliers::{Outlier, usual_cost};

/// The source rank and the destination rank of the data.
type Direction = (Rank, Rank);

fn direction(case: &Case, initiator: Rank, target: Rank) -> Direction {
    if case.op == Op::Get { (target, initiator) } else { (initiator, target) }
}

fn host(run: &Run, rank: Rank) -> Option<&str> {
    run.ranks.get(&rank)?.facts.get("hostname").map(String::as_str)
}

/// The results of each pair of ranks in one case.
pub struct Pairs<'r> {
    run: &'r Run,
    case: &'r Case,
    /// Each pair's median cost over the repeats.
    costs: BTreeMap<Direction, f64>,
    /// For each pair without a cost, the reason why it has none.
    gaps: BTreeMap<Direction, &'r MissingPairs>,
    /// The total bandwidth of all the pairs that run at the same time.
    pub together_bytes_per_s: Option<f64>,
}

impl<'r> Pairs<'r> {
    /// Returns `None` if `repeats` is empty.
    pub fn of(run: &'r Run, case: &'r Case, repeats: &[&'r Traffic]) -> Option<Self> {
        let direction = |initiator, target| direction(case, initiator, target);
        let (mut costs, mut gaps) = (BTreeMap::<Direction, Vec<f64>>::new(), BTreeMap::new());
        let mut together = Vec::new();
        for traffic in repeats {
            let pairs =
                traffic.pairs.iter().filter(|pair| pair.operations > 0 && pair.elapsed_ns > 0);
            for pair in pairs.clone() {
                let Sides { initiator, target } = pair.ranks;
                costs
                    .entry(direction(initiator, target))
                    .or_default()
                    .extend(Metric::Mean.cost_of_pair(case, pair));
            }
            for gap in &traffic.gaps {
                gaps.extend(
                    gap.pairs
                        .iter()
                        .map(|&(initiator, target)| (direction(initiator, target), gap)),
                );
            }
            let bytes = pairs.map(|pair| pair.operations as f64).sum::<f64>() * case.bytes() as f64;
            together.extend(
                (traffic.span_ns > 0 && case.op.moves_data())
                    .then(|| bytes * 1e9 / traffic.span_ns as f64),
            );
        }
        // As with a row, one failed repeat discards all of a pair's results.
        gaps.retain(|direction, gap: &mut &MissingPairs| {
            gap.outcome.is_failure() || !costs.contains_key(direction)
        });
        costs.retain(|direction, _| !gaps.contains_key(direction));
        let costs =
            costs.into_iter().map(|(direction, costs)| (direction, median(costs))).collect();
        let together_bytes_per_s = (!together.is_empty()).then(|| median(together));
        (!repeats.is_empty()).then_some(Self { run, case, costs, gaps, together_bytes_per_s })
    }

    /// Whether each pair's result covers both directions.
    fn is_two_way(&self) -> bool {
        self.case.posts(Side::Target)
    }

    fn host(&self, rank: Rank) -> Option<&'r str> {
        host(self.run, rank)
    }

    /// Names a rank, such as `node2 (rank 2)`.
    fn name(&self, rank: Rank) -> String {
        self.host(rank).map_or(format!("rank {rank}"), |host| format!("{host} (rank {rank})"))
    }

    /// Names a pair's ranks, with the source of the data first.
    pub fn describe_pair(&self, Sides { initiator, target }: Sides<Rank>) -> String {
        self.describe(direction(self.case, initiator, target))
    }

    fn describe(&self, (from, to): Direction) -> String {
        let link = if self.is_two_way() { "and" } else { "to" };
        format!("{} {link} {}", self.name(from), self.name(to))
    }

    fn show(&self, cost: f64) -> String {
        Unit::of(self.case).show(cost)
    }
}

#[cfg(test)]
mod tests;

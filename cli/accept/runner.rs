//! Runs the checks and the soak on the supervisor's ranks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use bench_core::control::supervisor::Supervisor;
use bench_core::control::supervisor::pair_aggregator::PairAggregator;
use bench_core::model::case::{Case, Effort, TrialLength};
use bench_core::model::facts::Facts;
use bench_core::model::record::Record;
use bench_core::model::traffic::Rank;
use bench_core::os::results_file::ResultsWriter;
use reports::accept::{
    AcceptConfig, Check, HostIndex, SEGMENT, SOAK_FILE, Soak, Verdict, Verdicts, judge,
};

use super::plan;
use crate::output;

const TICK: Duration = Duration::from_millis(100);

pub struct Runner<'s> {
    pub supervisor: &'s mut Supervisor,
    pub writer: &'s mut ResultsWriter,
    pub verdicts: &'s mut Verdicts,
    pub config: AcceptConfig,
}

impl Runner<'_> {
    /// Runs the checks, and stores one trial for each case.
    pub fn check(&mut self, checks: &[Check], repeat: u32) -> anyhow::Result<()> {
        let bar = output::progress_bar("checks")?;
        bar.set_length(checks.len() as u64);
        for same_case in checks.chunk_by(|a, b| a.case == b.case) {
            let (case, mut aggregator) = (same_case[0].case, PairAggregator::default());
            if let Some(refusal) = plan::refusal(case) {
                self.verdicts.note(format!("`{}` was skipped: {}", case.id(), refusal.message));
                self.writer.append(Record::Trial(refusal.into_trial(case, repeat).into()))?;
                continue;
            }
            if self.supervisor.is_interrupted() {
                break;
            }
            for check in same_case {
                bar.set_message(check.name());
                let mut measure = |pairs: &[_]| self.supervisor.turn(case, pairs, &mut aggregator);
                judge(check, &self.config, &mut measure, self.verdicts)?;
                self.supervisor.retire_workers();
                bar.inc(1);
            }
            let trial = self.supervisor.trial_of(aggregator, case, repeat)?;
            self.writer.append(Record::Trial(trial.into()))?;
        }
        bar.finish_and_clear();
        Ok(())
    }

    /// Soaks the hosts that have not failed, with the first group of checks that works on the most of
    /// them. It then runs those checks again, to find a host that has become slow under load.
    pub fn soak(
        &mut self,
        groups: &[Vec<Check>],
        length: Duration,
        folder: &Path,
    ) -> anyhow::Result<()> {
        let hosts_of = |checks: &[Check]| -> BTreeSet<HostIndex> {
            checks.iter().flat_map(|check| &check.members).map(|(host, _)| *host).collect()
        };
        let usable = groups.iter().map(|group| self.usable(group.clone()));
        let widest = usable.min_by_key(|group| Reverse(hosts_of(group).len()));
        let checks = widest.unwrap_or_default();
        self.verdicts.begin_soak(&hosts_of(&checks));
        if checks.is_empty() {
            return Ok(());
        }
        self.run_segments(checks.clone(), length, &folder.join(SOAK_FILE))?;
        self.check(&checks, 1)
    }

    /// Leaves out the cases that gave no results, and the hosts that have failed.
    fn usable<'c>(&self, mut checks: Vec<Check<'c>>) -> Vec<Check<'c>> {
        checks.retain(|check| self.verdicts.has_measured(&check.case.id()));
        for check in &mut checks {
            check.members.retain(|&(host, _)| self.verdicts.hosts[host].verdict() != Verdict::Fail);
        }
        self.drop_lost_ranks(&mut checks);
        checks
    }

    fn run_segments(
        &mut self,
        mut rings: Vec<Check>,
        length: Duration,
        path: &Path,
    ) -> anyhow::Result<()> {
        let writing = || format!("writing {}", path.display());
        let (mut soak, titles) = Soak::new(length, self.error_counters(&rings))?;
        let mut file = File::create_new(path).with_context(writing)?;
        file.write_all(&titles).with_context(writing)?;
        output::note(format_args!("The soak has begun. {} grows as it runs.", path.display()));
        let segments = length.div_duration_f64(SEGMENT).ceil() as u32;
        let each = length / segments;
        for _ in 0..segments {
            if self.drop_lost_ranks(&mut rings) {
                self.supervisor.retire_workers();
            }
            if rings.is_empty() || self.supervisor.is_interrupted() {
                break;
            }
            let lengthened = |ring: &Check| {
                let (length, warmup) =
                    (TrialLength::Duration(each), Some(TrialLength::Duration(TICK)));
                Case { effort: Effort { length, warmup, ..ring.case.effort }, ..ring.case.clone() }
            };
            let cases: Vec<Case> = rings.iter().map(lengthened).collect();
            let own = rings.iter().zip(&cases).map(|(ring, case)| Check { case, ..ring.clone() });
            let (own, start): (Vec<Check>, _) = (own.collect(), Instant::now());
            let progress = self.supervisor.soak(&Soak::jobs(&own))?;
            // If every pair has failed, the segment ends early, and the fault may need time to pass.
            while start.elapsed() < each && !self.supervisor.is_interrupted() {
                std::thread::sleep(TICK);
            }
            let (ended, counters) = (SystemTime::now(), self.error_counters(&own));
            let rows = soak.add_segment(&own, &progress, counters, ended, self.verdicts)?;
            file.write_all(&rows).with_context(writing)?;
        }
        Ok(())
    }

    /// Returns whether any rank was lost.
    fn drop_lost_ranks(&self, rings: &mut Vec<Check>) -> bool {
        let is_lost = |&(_, rank): &(HostIndex, Rank)| self.supervisor.loss(rank).is_some();
        let has_lost = rings.iter().flat_map(|ring| &ring.members).any(is_lost);
        rings.iter_mut().for_each(|ring| ring.members.retain(|member| !is_lost(member)));
        rings.retain(|ring| ring.members.len() > 1);
        has_lost
    }

    fn error_counters(&mut self, rings: &[Check]) -> BTreeMap<HostIndex, Facts> {
        let members = rings.iter().flat_map(|ring| ring.members.iter().copied());
        let (hosts, ranks): (Vec<_>, Vec<_>) = BTreeMap::from_iter(members).into_iter().unzip();
        let answers = hosts.into_iter().zip(self.supervisor.error_counters(&ranks));
        answers.filter_map(|(host, counters)| Some((host, counters.ok()?))).collect()
    }
}

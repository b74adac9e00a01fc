//! Draws a comparison as the speed-up against size, with its intervals.

use std::collections::HashMap;

use super::{Comparison, MatchedRows};
use crate::axes::group;
use crate::chart::{Chart, Line, Mark, Rule, Scale, Style};
use crate::cost::{format_change, format_ratio};
use crate::plots::{Section, pack};
use crate::row::Row;

impl<'s> Comparison<'s> {
    /// `numbers` gives the number by which the page's filters know each row.
    pub(crate) fn sections(&self, numbers: &HashMap<*const Row<'s>, usize>) -> Vec<Section> {
        let mut pairs: Vec<&MatchedRows> =
            self.pairs.iter().filter(|pair| pair.ratio.is_some()).collect();
        let number = |row: &Row<'s>| numbers[&std::ptr::from_ref(row)];
        pairs.sort_by_key(|pair| number(pair.new));
        let name = |pair: &&MatchedRows| {
            let size = bench_core::model::units::format_size(pair.new.case.size);
            pair.key.split(' ').filter(|word| *word != size).collect::<Vec<_>>().join(" ")
        };
        let line = |(look, (name, mut pairs)): (usize, (String, Vec<&MatchedRows<'s>>))| {
            pairs.sort_by_key(|pair| pair.new.case.size);
            let (mut marks, mut band) = (Vec::new(), Vec::new());
            for (pair, ratio) in pairs.iter().filter_map(|pair| Some((pair, pair.ratio.as_ref()?)))
            {
                let (size, mut tip) = (pair.new.case.size as f64, format_change(ratio.value()));
                if let Some((low, high)) = ratio.interval() {
                    band.push((size, 1.0 / high, 1.0 / low));
                    tip += &format!(
                        " ({} to {} times as fast)",
                        format_ratio(1.0 / high),
                        format_ratio(1.0 / low)
                    );
                }
                let tip = format!("{tip}; {}; {}", pair.key, pair.verdict);
                marks.push(Mark { at: (size, 1.0 / ratio.value()), tip, case: number(pair.new) });
            }
            Line { band, ..Line::through(&name, Style { look, ..Style::default() }, marks) }
        };
        let section = |series: Vec<(String, Vec<&MatchedRows<'s>>)>| {
            let names: Vec<String> = series.iter().map(|(name, _)| name.clone()).collect();
            let lines = series.into_iter().enumerate().map(line).collect();
            let title = format!("Speed of {} as a multiple of {}", self.new.name, self.base.name);
            let mut chart = Chart::new(title, (Scale::Size, Scale::Speedup), lines)?;
            chart.rules.push(Rule::Level { y: 1.0, label: "the same speed".into() });
            Section::of_charts("speed-up against size", &names, vec![chart])
        };
        let related = |(_, pairs): &(String, Vec<&MatchedRows>)| {
            (pairs[0].new.case.transport.clone(), pairs[0].new.case.memory)
        };
        pack(group(pairs, name), related).into_iter().filter_map(section).collect()
    }
}

//! Formats a comparison as sentences and tables.

use super::{Comparison, Design, MatchedRows, SameStack};
use crate::cost::{Metric, Unit, format_change, format_ratio};
use crate::environment;
use crate::gate::{Ratio, Verdict};
use crate::html::frame::Headline;
use crate::row::Row;
use crate::terminal::{Terminal, Tone};
use crate::text::{Column, Table, count, tally};

impl MatchedRows<'_> {
    pub(super) fn note(&self, metric: Metric) -> String {
        let (base, new) = match (&self.base.stats, &self.new.stats) {
            (Some(base), Some(new)) => (base, new),
            (None, Some(_)) => return format!("was {}", self.base.outcome_and_reason()),
            (_, None) => return self.new.outcome_and_reason(),
        };
        let is_percentile = metric.percent(self.new.case).is_some();
        let notes = [
            (base.path != new.path).then(|| format!("path: {}; was {}", new.path, base.path)),
            self.ratio.is_none().then(|| format!("one side has no {metric}")),
            (is_percentile && (base.has_local_times() || new.has_local_times()))
                .then(|| "local times".into()),
        ];
        notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }

    /// Returns a sentence such as `shm put ... is 2.00 times slower, 5.00 GB/s against 10.0 GB/s`.
    fn sentence(&self, verb: &str, metric: Metric) -> Option<String> {
        let (ratio, unit) = (self.ratio.as_ref()?, metric.unit(self.new.case));
        let how = if ratio.value() > 1.0 { "slower" } else { "faster" };
        let times = format_ratio(ratio.value().max(1.0 / ratio.value()));
        let (new, base) = (unit.show(ratio.new), unit.show(ratio.base));
        Some(format!("{} {verb} {times} times {how}, {new} against {base}.", self.key))
    }
}

impl Comparison<'_> {
    pub(crate) fn title(&self) -> String {
        format!("{} against {}", self.new.name, self.base.name)
    }

    /// The two sides' names. Along an axis they are the two values, because the title names the axis.
    fn column_names(&self) -> [String; 2] {
        let is_axis = matches!(self.design, Design::Interleaved);
        [&self.base.name, &self.new.name].map(|name| {
            name.split_once('=').filter(|_| is_axis).map_or(name.clone(), |(_, value)| value.into())
        })
    }

    pub(crate) fn headline(&self) -> Headline {
        let verdicts = tally(self.pairs.iter().map(|pair| pair.verdict));
        Headline { text: format!("{}: {verdicts}", self.title()), status: self.status() }
    }

    pub(crate) fn table(&self) -> Table {
        let (pairs, metric) = (self.pairs.iter(), self.rules.metric);
        let [base, new] = self.column_names();
        let figure = |title: &str, cell: fn(&Ratio, Unit) -> Option<String>| {
            let cell = |pair: &MatchedRows| cell(pair.ratio.as_ref()?, metric.unit(pair.new.case));
            Column::numeric(title, pairs.clone().map(|pair| cell(pair).unwrap_or_default()))
        };
        let paired = pairs.clone().filter(|_| matches!(self.design, Design::Paired));
        Table::new([
            Column::words("verdict", pairs.clone().map(|pair| pair.verdict.to_string())),
            Column::words("case", pairs.clone().map(|pair| pair.key.clone())),
            figure(&base, |ratio, unit| Some(unit.show(ratio.base))),
            figure(&new, |ratio, unit| Some(unit.show(ratio.new))),
            figure("change", |ratio, _| Some(format_change(ratio.value()))),
            figure("95% interval", |ratio, _| {
                // The interval is that of the factor in the column before it.
                let (low, high) = ratio.interval()?;
                let (low, high) =
                    if ratio.value() > 1.0 { (low, high) } else { (1.0 / high, 1.0 / low) };
                Some(format!("{} to {}", format_ratio(low), format_ratio(high)))
            }),
            Column::numeric("pairs", paired.map(|pair| pair.new.trials.len().to_string())),
            Column::words("note", pairs.clone().map(|pair| pair.note(metric))),
        ])
    }

    /// Describes the largest confirmed slowdown, the largest confirmed gain, and what is still
    /// undecided.
    pub(crate) fn conclusions(&self) -> Vec<String> {
        let sentence = |lead, verb, is_meant: &dyn Fn(&MatchedRows) -> bool| {
            let pair = self.pairs.iter().find(|pair| is_meant(pair))?;
            Some(format!("{lead}: {}", pair.sentence(verb, self.rules.metric)?))
        };
        let sentences = [
            self.same_stack().describe(self.pairs.iter().any(|pair| pair.verdict.has_moved())),
            sentence("Worst", "is", &|pair| pair.verdict == Verdict::Worse),
            sentence("Best", "is", &|pair| pair.verdict == Verdict::Better),
            sentence("Undecided", "looks", &|pair| self.is_suspicious(pair)),
            self.advice(),
        ];
        sentences.into_iter().flatten().collect()
    }

    fn same_stack(&self) -> SameStack {
        let mut same = SameStack::default();
        let pairs = self.pairs.iter().filter(|_| matches!(self.design, Design::Paired));
        for MatchedRows { base, new, .. } in pairs.filter(|pair| pair.ratio.is_some()) {
            same.observe([base.case, new.case], [base.trials[0], new.trials[0]]);
        }
        same
    }

    /// Advice on how to decide the inconclusive cases.
    fn advice(&self) -> Option<String> {
        let open = self.pairs.iter().filter(|pair| pair.verdict == Verdict::Inconclusive);
        let is_single =
            |pair: &MatchedRows| pair.ratio.as_ref().is_some_and(|r| r.interval().is_none());
        let remedy = match self.design {
            Design::Paired => "raise --budget, or select fewer cases",
            _ if open.clone().any(is_single) => "raise `repeats`, because one repeat is not enough",
            Design::Apart(Some(drift)) if drift.describe().is_some() => {
                "use `putget ab`, or repeat both runs while the machine is calm"
            }
            _ => "raise `repeats`, or use `putget ab`",
        };
        let cases = open.count();
        (cases > 0)
            .then(|| format!("To decide the {}, {remedy}.", count(cases, "inconclusive case")))
    }

    /// Notes on how to read the table.
    pub(crate) fn notes(&self) -> Vec<String> {
        let Comparison { rules, base, new, .. } = self;
        let has = |is: fn(&Row) -> bool| self.pairs.iter().any(|pair| is(pair.new));
        let mut notes = vec![format!(
            "A case is better or worse if it differs by more than {}%, \
             allowing for the number of cases. It is the same if its interval is within that limit.",
            (1e6 * rules.threshold).round() / 1e4
        )];
        if rules.metric != Metric::Mean {
            notes.push(format!("Each result is the median of the launches' {}.", rules.metric));
        } else if has(|row| row.case.rate.is_some()) {
            notes.push("With a rate, the result is the median of the launches' p50.".into());
        }
        if has(|row| row.case.pattern.is_some()) {
            notes.push("With a pattern, the result is that of each launch's slowest pair.".into());
        }
        notes.extend(
            self.setting
                .iter()
                .map(|axis| format!("Cases were matched although they differ in {axis}.")),
        );
        for side in [base, new] {
            if let Some(first) = side.unmatched.first() {
                let cases = count(side.unmatched.len(), "case");
                notes.push(format!("Only in {}: {cases}, such as {}.", side.name, first.id));
            }
            if side.summary.is_cut_short() {
                notes.push(format!("The run of {} was cut short.", side.name));
            }
        }
        notes.extend(match self.design {
            Design::Apart(Some(drift)) => drift.describe().map(|how| {
                format!(
                    "The machine differed between the runs: in {}, {how}. The intervals allow for that.",
                    new.name
                )
            }),
            Design::Apart(None) => Some(
                "One of the runs has no canaries, so a difference may come from the machine.".into(),
            ),
            Design::Paired | Design::Interleaved => None,
        });
        notes
    }

    pub(crate) fn differences(&self) -> Table {
        let [base, new] = self.column_names();
        environment::differences(&[(&base, &self.base.environment), (&new, &self.new.environment)])
    }

    /// Formats the comparison for a terminal, with the verdict on the last line.
    pub fn text(&self, terminal: Terminal) -> String {
        let differences = self.differences();
        let differences = match differences.is_empty() {
            true => "The environments are the same.".into(),
            false => differences.wrapped(terminal.columns),
        };
        let lines =
            [self.notes(), self.conclusions(), vec![self.headline().for_terminal()]].concat();
        let lines: Vec<String> =
            lines.iter().map(|line| terminal.line(Tone::Plain, line)).collect();
        [self.table().wrapped(terminal.columns), differences, lines.join("\n")].join("\n\n")
    }
}

//! trend.html: the latest verdict, the nights on which something changed, and each case over time.

use maud::{Markup, html};

use super::baseline::Epoch;
use super::changes::{self, Change};
use super::history::{Entry, Heading, History, Night, Point};
use super::store::night_folder;
use super::summary;
use crate::axes::{self, Axes};
use crate::chart::{Chart, Line, Mark, Rule, Scale, Style};
use crate::cost::{Unit, format_ratio};
use crate::html::frame::{self, Headline};
use crate::text::{count, numbers};
use crate::verdict::Verdict;

/// The latest nights get markers. For all of them, the page would be too heavy to scroll.
const MARKED_NIGHTS: usize = 30;
const LISTED_NIGHTS: usize = 30;

struct Trend<'h> {
    /// What the page's filters know it by.
    number: usize,
    entry: &'h Entry,
    points: &'h [Point],
    changes: Vec<Change>,
}

fn date(night: &Heading) -> &str {
    night.started.split('T').next().unwrap_or_default()
}

fn describe(change: &Change, unit: Unit) -> String {
    let (from, to, ratio) = (unit.show(change.from), unit.show(change.to), change.to / change.from);
    let how = if ratio > 1.0 { "slower" } else { "faster" };
    format!("{from} to {to}, {} times {how}", format_ratio(ratio.max(1.0 / ratio)))
}

pub fn page(history: &History, night: &Night) -> String {
    // A disturbed night says nothing of a level, unless fresh launches bore it out.
    let mut epoch = Epoch::starting(history, 0);
    let mut is_calm = Vec::new();
    for (place, night) in history.nights.iter().enumerate() {
        if night.accepted {
            epoch = Epoch::starting(history, place);
        }
        is_calm.push(epoch.is_calm(place));
    }
    let trend = |(number, entry): (usize, _)| {
        let entry: &Entry = entry;
        let points = history.series.get(&entry.case).map_or(&[][..], |series| &series.points);
        // The night before a confirmed slowdown stays too, so that there is a level to rise from.
        let is_worse = |at: usize| points.get(at).is_some_and(|p| p.verdict == Verdict::Worse);
        let tells = |&at: &usize| is_calm[points[at].night] || is_worse(at) || is_worse(at + 1);
        let telling: Vec<Point> = (0..points.len()).filter(tells).map(|at| points[at]).collect();
        let changes = changes::find(&telling);
        Trend { number, entry, points, changes }
    };
    let mut trends: Vec<Trend> = night.cases.iter().enumerate().map(trend).collect();
    trends.sort_by_key(|trend| {
        let latest = trend.changes.last().map(|change| change.night);
        (trend.entry.verdict.min(Verdict::Same), std::cmp::Reverse(latest))
    });

    let notable = night.notable();
    let headline = Headline { text: history.headline(), is_good: night.is_success() };
    let body = html! {
        (headline)
        p.note { "Started " (night.started) ". The history has " (count(history.nights.len(), "night")) "." }
        @if !notable.is_empty() {
            div.tall { (summary::table(&notable).html(|row| (notable[row].verdict.class(), None))) }
        }
        (frame::filters(&night.cases.iter().map(case_axes).collect::<Vec<_>>()))
        h2 { "Changes" }
        (events(history, &trends))
        h2 { "Cases by night" }
        p.note {
            "Each point is a night's fastest launch. Upright dashes are change points, and \
             triangles are nights that failed. The cases that changed last come first."
        }
        div.charts { @for trend in &trends {
            @if let Some(chart) = chart(history, trend) { (chart.drawing().figure(None)) }
        } }
        h2 { "Latest nights" }
        ul { @for (night, is_calm) in history.nights.iter().zip(is_calm).rev().take(LISTED_NIGHTS) {
            li.bad[!night.is_success] {
                (link(night)) ": " (night.tally) @if !is_calm { "; the machine was busy" }
            }
        } }
        h2 { "Environment" }
        (frame::facts(&night.environment))
    };
    frame::page(&night.name, body)
}

/// An id starts with the first axes; the search box finds the rest.
fn case_axes(entry: &Entry) -> (String, Axes) {
    let first = axes::FIRST.into_iter().zip(entry.case.split(' '));
    let mut axes: Axes = first.map(|(name, value)| (name.into(), value.into())).collect();
    axes.push(("verdict".into(), entry.verdict.to_string()));
    (entry.case.clone(), axes)
}

fn link(night: &Heading) -> Markup {
    html! {
        a href={ (night_folder(night.number)) "/report.html" } { "night " (night.number) }
        ", " (date(night))
    }
}

/// The nights on which cases or the environment changed, the latest first.
fn events(history: &History, trends: &[Trend]) -> Markup {
    let mut moved: Vec<Vec<(&Trend, &Change)>> = vec![Vec::new(); history.nights.len()];
    for trend in trends {
        trend.changes.iter().for_each(|change| moved[change.night].push((trend, change)));
    }
    let mut events: Vec<_> = history.nights.iter().zip(moved).rev().collect();
    events
        .retain(|(night, moved)| night.accepted || !night.changes.is_empty() || !moved.is_empty());
    html! {
        @if events.is_empty() { p.note { "No case has changed its level, nor has the environment." } }
        div.tall { @for (night, moved) in events {
            details.problem.bad[moved.iter().any(|(_, change)| change.to > change.from)] {
                summary {
                    b { (link(night)) } ": " (count(moved.len(), "case")) " changed"
                    @if night.accepted { "; a new baseline was accepted" }
                    @if night.changes.is_empty() { "; the environment did not" }
                    @for change in &night.changes { "; " code { (change) } }
                }
                ul { @for (trend, change) in moved {
                    li data-cases=(numbers([trend.number])) {
                        code { (trend.entry.case) } ": " (describe(change, trend.entry.unit))
                    }
                } }
            }
        } }
    }
}

fn chart(history: &History, trend: &Trend) -> Option<Chart> {
    let Trend { number, entry, points, changes } = trend;
    let at =
        |point: &Point| (history.nights[point.night].number.into(), entry.unit.figure(point.cost));
    let mark = |point: &Point| {
        let (night, figure) = (&history.nights[point.night], entry.unit.show(point.cost));
        let tip = format!("night {}, {}: {figure}, {}", night.number, date(night), point.verdict);
        Mark { at: at(point), tip, case: *number }
    };
    let (older, latest) = points.split_at(points.len().saturating_sub(MARKED_NIGHTS));
    let has_failed = |point: &&Point| point.verdict.is_failure();
    let streaks = older.chunk_by(|a, b| a.verdict == b.verdict).map(|streak| &streak[0]);
    let is_crowded = older.len() > MARKED_NIGHTS;
    let passed = latest.iter().rev().take(if is_crowded { 1 } else { MARKED_NIGHTS });
    let lines = vec![
        Line {
            cases: vec![*number],
            strokes: vec![points.iter().map(at).collect()],
            marks: passed.filter(|point| !has_failed(point)).map(mark).collect(),
            ..Line::default()
        },
        Line {
            style: Style { look: 1, ..Style::default() },
            cases: vec![*number],
            marks: streaks.chain(latest).filter(has_failed).map(mark).collect(),
            ..Line::default()
        },
    ];
    let scale = if entry.unit == Unit::Ns { Scale::Time } else { Scale::Bandwidth };
    let mut chart = Chart::new(entry.case.clone(), (Scale::Night, scale), lines)?;
    let level = |cost| Rule::Level { y: entry.unit.figure(cost), label: "baseline".into() };
    chart.rules.extend(entry.baseline.map(level));
    chart.rules.extend(changes.iter().map(|change| {
        let night = &history.nights[change.night];
        let what =
            format!("night {}, {}: {}", night.number, date(night), describe(change, entry.unit));
        Rule::Moment {
            x: night.number.into(),
            tip: [&[what], &night.changes[..]].concat().join("; "),
        }
    }));
    Some(chart)
}

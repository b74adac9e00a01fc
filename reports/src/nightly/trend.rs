//! Generates trend.html, which shows the latest verdict, the nights on which something changed, and
//! each case over time.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

use maud::{Markup, html};

use super::baseline::Epoch;
use super::events::{self, Event};
use super::history::{Heading, History, Point, Series};
use super::night::{Entry, Night};
use super::store::night_folder;
use super::summary;
use crate::axes::{self, Axes};
use crate::chart::{Chart, Line, Mark, Rule, Scale, Style};
use crate::cost::Unit;
use crate::gate::{Status, Verdict};
use crate::html::frame::{self, Headline, PageCase};
use crate::text::{count, numbers, with_code};

/// Only this many recent nights get markers. With a marker for every night, the page would scroll
/// slowly.
const MARKED_NIGHTS: usize = 30;
const LISTED_NIGHTS: usize = 30;
/// The marker styles for a night that failed with a result, and for one that failed without a result.
const FAILURE_LOOK: usize = 1;
const OUTAGE_LOOK: usize = 3;

struct Trend<'h> {
    /// The number that identifies the case to the page's filters.
    number: usize,
    case: &'h str,
    /// `None` if the latest night does not have the case.
    entry: Option<&'h Entry>,
    series: &'h Series,
    events: Vec<Event>,
}

/// A night's date, followed by its labels.
fn date(night: &Heading) -> String {
    let date = night.started.split('T').take(1);
    date.chain(night.labels.iter().map(String::as_str)).collect::<Vec<_>>().join(", ")
}

pub fn page(history: &History, headline: &Headline, folder: &Path) -> String {
    let Some(night) = &history.latest else { return frame::page("nightly", html! { (headline) }) };
    let mut epoch = Epoch::starting(history, 0);
    let mut is_calm = Vec::new();
    for (place, night) in history.nights.iter().enumerate() {
        if night.accepted {
            epoch = Epoch::starting(history, place);
        }
        is_calm.push(epoch.is_calm(place));
    }
    let mut trends = trends(history, night, &is_calm);
    let cases: Vec<_> = trends.iter().map(|trend| page_case(trend, night)).collect();
    let filters = frame::filters(&cases, night.environment.get("hostname").map_or("", |name| name));
    let number_of: HashMap<&str, usize> =
        trends.iter().map(|trend| (trend.case, trend.number)).collect();
    trends.sort_by_key(|trend| {
        let verdict = trend.entry.map_or(Verdict::New, |entry| entry.verdict.min(Verdict::Same));
        (verdict, Reverse(trend.events.last().map(|event| event.night)))
    });

    let notable = night.notable();
    let body = html! {
        (headline)
        p.note {
            "The history has " (count(history.nights.len(), "night")) ". The latest of them started "
            (night.started) "."
        }
        @for remark in night.remarks() { p.note { (with_code(&remark)) } }
        (filters)
        @if !notable.is_empty() {
            @let about = |row: usize| (notable[row].verdict.class(), Some(numbers([number_of[&*notable[row].case]])));
            div.group { (summary::table(&notable).html(about)) }
        }
        h2 { "Changes" }
        (changes(history, &trends, folder))
        h2 { "Cases by night" }
        p.note {
            "Each point is a night's median launch. Vertical dashed lines mark changes, and \
             triangles mark nights that failed. The line has a gap where a night has no result, and \
             a diamond if the case was broken or had vanished. The cases that changed most recently \
             come first."
        }
        div.charts { @for trend in &trends {
            @if let Some(chart) = chart(history, trend) { (chart.drawing().figure(None)) }
        } }
        h2 { "Latest nights" }
        (latest_nights(history, &is_calm, folder))
        h2 { "Environment" }
        (frame::facts(&night.environment))
    };
    frame::page(&night.name, body)
}

/// The latest night's cases, and then those that only earlier nights have.
fn trends<'h>(history: &'h History, night: &'h Night, is_calm: &[bool]) -> Vec<Trend<'h>> {
    let entries: HashMap<&String, _> = night
        .cases
        .iter()
        .enumerate()
        .map(|(place, entry)| (&entry.case, (place, entry)))
        .collect();
    let mut all: Vec<(&String, &Series)> = history.series.iter().collect();
    all.sort_by_cached_key(|(case, _)| (entries.get(case).map_or(usize::MAX, |one| one.0), *case));
    let trend = |(number, (case, series)): (usize, (&'h String, &'h Series))| {
        let entry = entries.get(case).map(|(_, entry)| *entry);
        Trend { number, case, entry, series, events: events::of(series, is_calm) }
    };
    all.into_iter().enumerate().map(trend).collect()
}

/// Takes the [`axes::FIRST`] axes from the start of the case id. The search box covers the rest of
/// the id.
fn page_case(trend: &Trend, night: &Night) -> PageCase {
    let first = axes::FIRST.into_iter().zip(trend.case.split(' '));
    let mut axes: Axes = first.map(|(name, value)| (name.into(), value.into())).collect();
    let verdict = trend.entry.map_or("no longer run".into(), |entry| entry.verdict.to_string());
    let words = format!("{} {verdict} {}", trend.case, trend.entry.map_or("", |entry| &entry.path));
    let library = axes
        .first()
        .and_then(|(_, transport)| night.environment.get(&format!("{transport} library")));
    let stack = library.into_iter().chain(night.environment.get("devices")).cloned().collect();
    axes.push(("verdict".into(), verdict));
    PageCase { words, axes, stack, ..PageCase::default() }
}

fn link(night: &Heading, folder: &Path) -> Markup {
    let page = format!("{}/report.html", night_folder(night.number));
    html! {
        @if folder.join(&page).exists() { a href=(page) { "night " (night.number) } } @else { "night " (night.number) }
        ", " (date(night))
    }
}

fn latest_nights(history: &History, is_calm: &[bool], folder: &Path) -> Markup {
    let finished =
        history.nights.iter().zip(is_calm).rev().take(LISTED_NIGHTS).map(|(night, is_calm)| {
            let item = html! {
                li.bad[night.status > Status::NothingWorse] {
                    (link(night, folder)) ": " (night.tally) @if !is_calm { "; the machine was busy" }
                }
            };
            (night.number, item)
        });
    let unfinished = history.unfinished.iter();
    let unfinished = unfinished
        .map(|&number| (number, html! { li.bad { "night " (number) " has not finished" } }));
    let mut items: Vec<_> = finished.chain(unfinished).collect();
    items.sort_by_key(|(number, _)| Reverse(*number));
    html! { ul { @for (_, item) in items.iter().take(LISTED_NIGHTS) { (item) } } }
}

/// The nights on which cases or the environment changed, the latest first.
fn changes(history: &History, trends: &[Trend], folder: &Path) -> Markup {
    let mut by_night: Vec<Vec<(&Trend, &Event)>> = vec![Vec::new(); history.nights.len()];
    for trend in trends {
        trend.events.iter().for_each(|event| by_night[event.night].push((trend, event)));
    }
    let mut nights: Vec<_> = history.nights.iter().zip(by_night).rev().collect();
    nights.retain(|(night, events)| {
        night.accepted || !night.changes.is_empty() || !events.is_empty()
    });
    html! {
        @if nights.is_empty() { p.note { "No case has changed, nor has the environment." } }
        div.tall { @for (night, events) in nights {
            @let cases = events.chunk_by(|a, b| a.0.number == b.0.number).count();
            details.problem.bad[night.status == Status::Failed || events.iter().any(|(_, event)| event.is_bad)]
                data-cases=[(cases > 0).then(|| numbers(events.iter().map(|(trend, _)| trend.number)))] {
                summary {
                    b { (link(night, folder)) } ": " (count(cases, "case")) " changed"
                    @if night.status == Status::Failed { "; the night failed with " (night.tally) }
                    @if night.accepted { "; a new baseline was accepted" }
                    @if night.changes.is_empty() { "; the environment did not change" }
                    @for change in &night.changes { "; " code { (change) } }
                }
                ul { @for (trend, event) in events {
                    li data-cases=(numbers([trend.number])) { code { (trend.case) } ": " (event.text) }
                } }
            }
        } }
    }
}

fn chart(history: &History, trend: &Trend) -> Option<Chart> {
    let Trend { number, series: Series { points, outages, .. }, .. } = *trend;
    let unit = trend.series.unit?;
    let night_number = |point: &Point| history.nights[point.night].number;
    let at = |point: &Point| (night_number(point).into(), unit.figure(point.cost));
    let tip = |night: usize, what: &str| {
        let night = &history.nights[night];
        format!("night {}, {}: {what}", night.number, date(night))
    };
    let mark = |point: &Point| {
        let tip = tip(point.night, &format!("{}, {}", unit.show(point.cost), point.verdict));
        Mark { at: at(point), tip, case: number }
    };
    // A night without a result is marked at the height of the previous result.
    let outage = |&(night, verdict): &(usize, Verdict)| {
        let before = points[points.partition_point(|point| point.night < night).saturating_sub(1)];
        let tip = tip(night, &format!("{verdict}, with no result"));
        Mark { at: at(&Point { night, ..before }), tip, case: number }
    };

    let strokes = || points.chunk_by(|a, b| night_number(a) + 1 == night_number(b));
    let (older, latest) = points.split_at(points.len().saturating_sub(MARKED_NIGHTS));
    let has_failed = |point: &&Point| point.verdict.is_failure();
    let streaks = older.chunk_by(|a, b| a.verdict == b.verdict).map(|streak| &streak[0]);
    let marked = if older.len() > MARKED_NIGHTS { &latest[latest.len() - 1..] } else { latest };
    let lone = strokes().filter(|stroke| stroke.len() == 1).flatten();
    let passed = lone.filter(|point| point.night < marked[0].night).chain(marked);
    let markers = |look, marks| Line {
        style: Style { look, ..Style::default() },
        cases: vec![number],
        marks,
        ..Line::default()
    };
    let lines = vec![
        Line {
            strokes: strokes().map(|stroke| stroke.iter().map(at).collect()).collect(),
            ..markers(0, passed.filter(|point| !has_failed(point)).map(mark).collect())
        },
        markers(FAILURE_LOOK, streaks.chain(latest).filter(has_failed).map(mark).collect()),
        markers(OUTAGE_LOOK, outages.iter().rev().take(MARKED_NIGHTS).map(outage).collect()),
    ];
    let scale = if unit == Unit::Ns { Scale::Time } else { Scale::Bandwidth };
    let mut chart = Chart::new(trend.case.into(), (Scale::Night, scale), lines)?;
    let level = |cost| Rule::Level { y: unit.figure(cost), label: "baseline".into() };
    chart.rules.extend(trend.entry.and_then(|entry| entry.baseline).map(level));
    let is_drawn = |event: &&Event| event.night >= points[0].night;
    chart.rules.extend(trend.events.iter().filter(is_drawn).map(|event| {
        let night = &history.nights[event.night];
        let tip = [&[tip(event.night, &event.text)], &night.changes[..]].concat().join("; ");
        Rule::Moment { x: night.number.into(), tip }
    }));
    Some(chart)
}

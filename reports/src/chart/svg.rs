//! Draws a chart.

use std::fmt::Write;

use maud::{Markup, html};

use super::axis::Axis;
use super::frame::{Drawing, WIDTH};
use super::{Chart, Line, Point, Rule};
use crate::statistics::extent;
use crate::text::{numbers, plain};

const HEIGHT: f64 = 270.0;
/// The edges of the plotted area.
const LEFT: f64 = 68.0;
const RIGHT: f64 = WIDTH - 18.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = HEIGHT - 24.0;

struct Area {
    x: Axis,
    y: Axis,
}

impl Area {
    fn x(&self, value: f64) -> f64 {
        (10.0 * (LEFT + self.x.share(value) * (RIGHT - LEFT))).round() / 10.0
    }

    fn y(&self, value: f64) -> f64 {
        (10.0 * (BOTTOM - self.y.share(value) * (BOTTOM - TOP))).round() / 10.0
    }

    fn path(&self, points: impl Iterator<Item = Point>) -> String {
        let mut path = String::new();
        for (x, y) in points {
            let lead = if path.is_empty() { 'M' } else { ' ' };
            let _ = write!(path, "{lead}{} {}", self.x(x), self.y(y));
        }
        path
    }

    fn grid(&self) -> Markup {
        let upright = self.x.ticks.iter().map(|&x| format!("M{} {TOP}V{BOTTOM}", self.x(x)));
        let level = self.y.ticks.iter().map(|&y| format!("M{LEFT} {}H{RIGHT}", self.y(y)));
        html! {
            path d=(upright.chain(level).collect::<String>()) stroke="#e4e4e4" {}
            path d=(format!("M{LEFT} {TOP}V{BOTTOM}H{RIGHT}")) stroke="#999" fill="none" {}
            g text-anchor="middle" { @for &x in &self.x.ticks {
                text x=(self.x(x)) y=(BOTTOM + 16.0) { (self.x.label(x)) }
            } }
            g text-anchor="end" { @for &y in &self.y.ticks {
                text x=(LEFT - 5.0) y=(self.y(y).round() + 4.0) { (self.y.label(y)) }
            } }
        }
    }

    fn rule(&self, rule: &Rule) -> Markup {
        let stroke = |path: String| html! { path d=(path) stroke="#555" stroke-dasharray="4 3" pointer-events="none" {} };
        match rule {
            Rule::Level { y, label } => html! {
                (stroke(format!("M{LEFT} {}H{RIGHT}", self.y(*y))))
                text x=(LEFT + 4.0) y=(self.y(*y).round() - 4.0) font-size="11" stroke="#fff"
                    stroke-width="3" paint-order="stroke" pointer-events="none" { (plain(label)) }
            },
            Rule::Moment { x, tip } => html! {
                g.mark {
                    title { (plain(tip)) }
                    (stroke(format!("M{} {TOP}V{BOTTOM}", self.x(*x))))
                    path d=(format!("M{} {TOP}V{BOTTOM}", self.x(*x))) stroke="#555"
                        stroke-width="7" stroke-opacity="0.08" {}
                }
            },
        }
    }

    fn line(&self, line: &Line) -> Markup {
        let lower = line.band.iter().map(|&(x, low, _)| (x, low));
        let band = self.path(lower.chain(line.band.iter().rev().map(|&(x, _, high)| (x, high))));
        let strokes = line.strokes.iter().map(|stroke| self.path(stroke.iter().copied()));
        let colour = line.style.colour();
        html! {
            g.line data-cases=(numbers(line.cases.iter().copied())) fill=(colour) {
                // The outline keeps the band of a lone point visible.
                @if !band.is_empty() {
                    path.band d=(band) opacity="0.17" stroke=(colour)
                        stroke-width=(if line.band.len() == 1 { 7 } else { 0 }) {}
                }
                (line.style.stroke(&strokes.collect::<String>()))
                @for mark in &line.marks {
                    @let at = (self.x(mark.at.0), self.y(mark.at.1));
                    path.mark d=(line.style.marker(at)) data-cases=(mark.case) {
                        title { (plain(&mark.tip)) }
                    }
                }
            }
        }
    }
}

impl Chart {
    pub fn drawing(&self) -> Drawing {
        let points = self.lines.iter().flat_map(Line::points);
        // A level's label stands above it.
        let levels = self.rules.iter().flat_map(|rule| match rule {
            Rule::Level { y, .. } => vec![*y, y * 1.05],
            Rule::Moment { .. } => Vec::new(),
        });
        let area = Area {
            x: Axis::covering(self.x, extent(points.clone().map(|at| at.0))),
            y: Axis::covering(self.y, extent(points.map(|at| at.1).chain(levels))),
        };
        // A marker must stay within the pointer's reach, and a label must stay readable.
        let (moments, labelled): (Vec<_>, Vec<_>) =
            self.rules.iter().partition(|rule| matches!(rule, Rule::Moment { .. }));
        let body = html! {
            g font-size="12" fill="#444" {
                (area.grid())
                @for rule in moments { (area.rule(rule)) }
                @for line in &self.lines { (area.line(line)) }
                @for rule in labelled { (area.rule(rule)) }
            }
        };
        let legend = self.lines.iter().map(|line| (line.name.clone(), line.style)).collect();
        Drawing { title: self.title.clone(), height: HEIGHT, body, legend }
    }
}

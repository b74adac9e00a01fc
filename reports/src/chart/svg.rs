//! Draws a chart.

use std::fmt::Write;

use maud::{Markup, html};

use super::axis::Axis;
use super::{Chart, Line, Point, Rule};
use crate::statistics::extent;
use crate::text::{numbers, plain};

const WIDTH: f64 = 420.0;
const HEIGHT: f64 = 270.0;
/// The edges of the plotted area.
const LEFT: f64 = 68.0;
const RIGHT: f64 = WIDTH - 18.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = HEIGHT - 24.0;
/// Of the text around a chart in a file of its own.
const LINE_HEIGHT: f64 = 16.0;
const LETTERS_PER_LINE: usize = 50;

struct Frame {
    x: Axis,
    y: Axis,
}

impl Frame {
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
        let stroke = |path: String| html! { path d=(path) stroke="#555" stroke-dasharray="4 3" {} };
        match rule {
            Rule::Level { y, label } => html! {
                (stroke(format!("M{LEFT} {}H{RIGHT}", self.y(*y))))
                text x=(LEFT + 4.0) y=(self.y(*y).round() - 4.0) font-size="11" { (plain(label)) }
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

/// SVG does not wrap text.
fn wrap(text: &str) -> Vec<String> {
    let letters: Vec<char> = plain(text).chars().collect();
    let (mut rest, mut lines) = (&letters[..], Vec::new());
    while rest.len() > LETTERS_PER_LINE {
        let space = rest[..LETTERS_PER_LINE].iter().rposition(|&letter| letter == ' ');
        let (line, after) = rest.split_at(space.map_or(LETTERS_PER_LINE, |space| space + 1));
        lines.push(line.iter().collect());
        rest = after;
    }
    lines.push(rest.iter().collect());
    lines
}

impl Chart {
    fn drawing(&self) -> Markup {
        let points = self.lines.iter().flat_map(Line::points);
        // A level's label stands above it.
        let levels = self.rules.iter().flat_map(|rule| match rule {
            Rule::Level { y, .. } => vec![*y, y * 1.05],
            Rule::Moment { .. } => Vec::new(),
        });
        let frame = Frame {
            x: Axis::covering(self.x, extent(points.clone().map(|at| at.0))),
            y: Axis::covering(self.y, extent(points.map(|at| at.1).chain(levels))),
        };
        html! {
            g font-size="12" fill="#444" {
                (frame.grid())
                @for rule in &self.rules { (frame.rule(rule)) }
                @for line in &self.lines { (frame.line(line)) }
            }
        }
    }

    /// For a page, which has the legend.
    pub fn figure(&self) -> Markup {
        html! {
            figure.group {
                figcaption { (self.title) }
                svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label=(self.title) {
                    (self.drawing())
                }
            }
        }
    }

    /// A whole SVG file, with its titles and its legend.
    pub fn file(&self, heading: &str) -> String {
        let titles = [wrap(heading), wrap(&self.title)].concat();
        let mut legend = Vec::new();
        for line in &self.lines {
            let mut style = Some(line.style);
            legend.extend(wrap(&line.name).into_iter().map(|text| (style.take(), text)));
        }
        let down = |lines: usize| LINE_HEIGHT * lines as f64 + 4.0;
        let top = down(titles.len()) + 4.0;
        let height = top + HEIGHT + down(legend.len()) + 4.0;
        let file = html! {
            svg xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(height)
                viewBox=(format!("0 0 {WIDTH} {height}")) font-size="12" fill="#222"
                font-family="DejaVu Sans, sans-serif" {
                desc { "Drawn by putget" }
                rect width="100%" height="100%" fill="#fff" {}
                @for (number, title) in (1..).zip(&titles) {
                    text x="8" y=(down(number)) font-size="13" { (title) }
                }
                g transform=(format!("translate(0 {top})")) { (self.drawing()) }
                @for (number, (style, text)) in legend.iter().enumerate() {
                    g transform=(format!("translate(8 {})", top + HEIGHT + down(number))) {
                        @if let Some(style) = style { (style.sample()) }
                        text x="34" y="10" { (text) }
                    }
                }
            }
        };
        file.into_string()
    }
}

//! Draws a chart.

use std::fmt::Write;

use bench_core::os::text::plain;
use maud::{Markup, PreEscaped, html};
use plotters::prelude::{
    ChartBuilder, IntoDrawingArea, IntoFont, RGBColor, SVGBackend, TRANSPARENT,
};

use super::axis::Axis;
use super::frame::{Drawing, WIDTH};
use super::{Chart, Line, Point, Rule, Scale};
use crate::statistics::extent;
use crate::text::numbers;

const HEIGHT: f64 = 270.0;
/// The edges of the plotted area.
const LEFT: f64 = 76.0;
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

    /// The axes with their labels, without the `svg` element around them.
    fn grid(&self) -> Markup {
        let mut svg = String::new();
        self.draw_grid(&mut svg).expect("drawing into a string cannot fail");
        let inside = svg.split_once('>').and_then(|(_, rest)| rest.rsplit_once("</svg>"));
        PreEscaped(inside.unwrap_or_default().0.replace('\n', ""))
    }

    fn draw_grid(&self, svg: &mut String) -> Result<(), Box<dyn std::error::Error>> {
        let area = SVGBackend::with_string(svg, (WIDTH as u32, HEIGHT as u32)).into_drawing_area();
        ChartBuilder::on(&area)
            .margin_top(TOP)
            .margin_right(WIDTH - RIGHT - 1.0)
            .x_label_area_size(HEIGHT - BOTTOM - 1.0)
            .y_label_area_size(LEFT)
            .build_cartesian_2d(self.x.clone(), self.y.clone())?
            .configure_mesh()
            .max_light_lines(0)
            .light_line_style(TRANSPARENT)
            .bold_line_style(RGBColor(0xe4, 0xe4, 0xe4))
            .axis_style(RGBColor(0x99, 0x99, 0x99))
            .set_all_tick_mark_size(3)
            .label_style(("sans-serif", 15).into_font().color(&RGBColor(0x44, 0x44, 0x44)))
            .draw()?;
        Ok(area.present()?)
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

    /// The heading of a tip about all lines at this place, unless their own tips name the place.
    fn heading(&self, x: f64) -> Option<String> {
        matches!(self.x.scale, Scale::Size | Scale::Rate).then(|| self.x.label(x))
    }

    fn line(&self, line: &Line) -> Markup {
        let lower = line.band.iter().map(|&(x, low, _)| (x, low));
        let band = self.path(lower.chain(line.band.iter().rev().map(|&(x, _, high)| (x, high))));
        let strokes = line.strokes.iter().map(|stroke| self.path(stroke.iter().copied()));
        let colour = line.style.colour();
        html! {
            g.line data-cases=(numbers(line.cases.iter().copied())) data-name=(plain(&line.name)) fill=(colour) {
                // The outline keeps the band visible when it has only one point.
                @if !band.is_empty() {
                    path.band d=(band) opacity="0.17" stroke=(colour)
                        stroke-width=(if line.band.len() == 1 { 7 } else { 0 }) {}
                }
                (line.style.stroke(&strokes.collect::<String>()))
                @for mark in &line.marks {
                    @let at = (self.x(mark.at.0), self.y(mark.at.1));
                    path.mark d=(line.style.marker(at)) data-cases=(mark.case) data-x=[self.heading(mark.at.0)] {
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
        // A level's label is drawn above its line, so the axis needs some room there.
        let levels = self.rules.iter().flat_map(|rule| match rule {
            Rule::Level { y, .. } => vec![*y, y * 1.05],
            Rule::Moment { .. } => Vec::new(),
        });
        let area = Area {
            x: Axis::covering(self.x, extent(points.clone().map(|at| at.0))),
            y: Axis::covering(self.y, extent(points.map(|at| at.1).chain(levels))),
        };
        // Vertical rules are drawn under the lines, so that the pointer can still reach the markers.
        // Labelled rules are drawn on top, so that their labels stay readable.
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
        let cases = self.lines.iter().flat_map(|line| line.cases.iter().copied()).collect();
        Drawing { title: self.title.clone(), height: HEIGHT, body, legend, cases }
    }
}

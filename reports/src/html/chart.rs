//! One chart, as SVG.

use bench_core::case::Mode;
use bench_core::{Context, Result};
use plotters::prelude::*;

use super::axis::{Axis, Scale};

const SIZE: (u32, u32) = (440, 300);
/// Okabe and Ito's palette, which people with any common colour blindness can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x33, 0x33, 0x33),
];

/// The series' number picks the colour and, once those are used up, the marker.
#[derive(Clone, Copy, PartialEq)]
pub struct Style {
    pub series: usize,
    pub mode: Mode,
}

impl Style {
    fn colour(self) -> RGBColor {
        COLOURS[self.series % COLOURS.len()]
    }

    fn marker(self) -> usize {
        self.series / COLOURS.len() % 3
    }

    /// The marker for a legend in HTML, and its colour.
    pub fn swatch(self) -> (char, String) {
        let RGBColor(red, green, blue) = self.colour();
        (['●', '▲', '✕'][self.marker()], format!("#{red:02x}{green:02x}{blue:02x}"))
    }
}

pub struct Line {
    pub style: Style,
    pub points: Vec<(f64, f64)>,
}

/// `None` if there is no point to draw.
pub fn chart(x: Scale, y: Scale, lines: &[Line]) -> Result<Option<String>> {
    let points = || lines.iter().flat_map(|line| &line.points);
    if points().next().is_none() {
        return Ok(None);
    }
    let axes = (Axis::covering(x, points().map(|p| p.0)), Axis::covering(y, points().map(|p| p.1)));
    let mut svg = String::new();
    draw(&mut svg, axes, lines, matches!(x, Scale::Percentile)).context("drawing a chart")?;
    Ok(Some(svg))
}

fn draw(
    svg: &mut String,
    (x, y): (Axis, Axis),
    lines: &[Line],
    smooth: bool,
) -> Result<(), Box<dyn std::error::Error>> {
    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin_top(8)
        .margin_right(22)
        .x_label_area_size(26)
        .y_label_area_size(74)
        .build_cartesian_2d(x, y)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .light_line_style(TRANSPARENT)
        .bold_line_style(RGBColor(0xe4, 0xe4, 0xe4))
        .axis_style(RGBColor(0x99, 0x99, 0x99))
        .label_style(("sans-serif", 15).into_font().color(&RGBColor(0x44, 0x44, 0x44)))
        .draw()?;
    for Line { style, points } in lines {
        let (stroke, fill) = (style.colour().stroke_width(2), style.colour().filled());
        let path = points.iter().copied();
        match style.mode {
            Mode::Completion => chart.draw_series(DashedLineSeries::new(path, 7, 4, stroke))?,
            Mode::Bandwidth if smooth => {
                chart.draw_series(DashedLineSeries::new(path, 2, 4, stroke))?
            }
            _ => chart.draw_series(LineSeries::new(path, stroke))?,
        };
        let marked =
            points[if smooth { points.len().saturating_sub(1) } else { 0 }..].iter().copied();
        match style.marker() {
            0 => chart.draw_series(marked.map(|point| Circle::new(point, 3, fill)))?,
            1 => chart.draw_series(marked.map(|point| TriangleMarker::new(point, 5, fill)))?,
            _ => chart.draw_series(marked.map(|point| Cross::new(point, 4, stroke)))?,
        };
    }
    Ok(area.present()?)
}

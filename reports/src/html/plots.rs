//! The charts: one section for each operation and pair of memory kinds.

use bench_core::Result;
use bench_core::case::Mode;
use bench_core::units::format_size;
use maud::{Markup, PreEscaped, html};

use super::axis::Scale;
use super::chart::{Line, Style, chart};
use crate::summary::{Figures, Summary, own_details};

struct Point<'s> {
    style: Style,
    size: u64,
    figures: &'s Figures<'s>,
}

/// The place of `item` in `known`, which gets it if it is new.
fn place<T: PartialEq>(known: &mut Vec<T>, item: T) -> usize {
    known.iter().position(|other| *other == item).unwrap_or_else(|| {
        known.push(item);
        known.len() - 1
    })
}

pub fn sections(summary: &Summary) -> Result<Markup> {
    let common = summary.common_details();
    // A series keeps its colour in every section.
    let (mut titles, mut series) = (Vec::new(), Vec::new());
    let mut sections: Vec<Vec<Point>> = Vec::new();
    for (row, figures) in summary.measured() {
        let case = row.case;
        let title = format!("{}, {} to {}", case.op, case.memory.source, case.memory.destination);
        let name = [vec![case.transport.clone()], own_details(case, &common)].concat().join(" ");
        let style = Style { series: place(&mut series, name), mode: case.mode };
        let section = place(&mut titles, title);
        sections.resize_with(titles.len(), Vec::new);
        sections[section].push(Point { style, size: case.size, figures });
    }
    let drawn = titles.iter().zip(sections).map(|(title, points)| section(title, points, &series));
    Ok(html! { @for section in drawn.collect::<Result<Vec<_>>>()? { (section) } })
}

fn section(title: &str, mut points: Vec<Point>, series: &[String]) -> Result<Markup> {
    points.sort_by_key(|point| (point.style.series, point.style.mode as u8, point.size));
    let against_size = |caption: &str, scale, is_bandwidth: bool, value: fn(&Figures) -> f64| {
        let line = |points: &[Point]| Line {
            style: points[0].style,
            points: points.iter().map(|point| (point.size as f64, value(point.figures))).collect(),
        };
        let lines = points.chunk_by(|a, b| a.style == b.style).map(line);
        let lines: Vec<Line> =
            lines.filter(|line| (line.style.mode == Mode::Bandwidth) == is_bandwidth).collect();
        figure(caption, Scale::Size, scale, &lines)
    };
    // In an open loop the mean is set by the rate, so the median says more.
    let typical =
        |figures: &Figures| figures.percentiles.p50.map_or(figures.mean_ns, |p50| p50 as f64);
    let latency = against_size("Median latency against size", Scale::Time, false, typical)?;
    let bandwidth =
        against_size("Bandwidth against size", Scale::Bandwidth, true, |f| f.bytes_per_s)?;

    let mut sizes: Vec<u64> = points.iter().map(|point| point.size).collect();
    sizes.sort_unstable();
    sizes.dedup();
    let curves =
        sizes.iter().map(|&size| percentiles(&points, size)).collect::<Result<Vec<_>>>()?;
    Ok(html! {
        section {
            h3 { (title) }
            p.legend {
                @for same in points.chunk_by(|a, b| a.style.series == b.style.series) {
                    @let (marker, colour) = same[0].style.swatch();
                    span { b style={ "color:" (colour) } { (marker) } " " (series[same[0].style.series]) }
                }
            }
            div.charts { (latency) (bandwidth) (curves[0]) }
            @if curves.len() > 1 {
                details {
                    summary { "Percentiles at the other sizes" }
                    div.charts { @for curve in &curves[1..] { (curve) } }
                }
            }
        }
    })
}

fn percentiles(points: &[Point], size: u64) -> Result<Markup> {
    let curve = |point: &Point| Line {
        style: point.style,
        points: point
            .figures
            .percentiles
            .curve
            .iter()
            .map(|&(one_in, ns)| (one_in, ns as f64))
            .collect(),
    };
    let lines: Vec<Line> = points.iter().filter(|point| point.size == size).map(curve).collect();
    figure(
        &format!("Time by percentile at {}", format_size(size)),
        Scale::Percentile,
        Scale::Time,
        &lines,
    )
}

fn figure(caption: &str, x: Scale, y: Scale, lines: &[Line]) -> Result<Markup> {
    // The SVG holds only numbers and units; names are in the legend, where they are escaped.
    Ok(html! {
        @if let Some(svg) = chart(x, y, lines)? {
            figure { figcaption { (caption) } (PreEscaped(svg)) }
        }
    })
}

//! A heat map: a square grid whose cells are coloured by how slow they are.

use bench_core::os::text::plain;
use maud::{Markup, html};

use super::frame::{Drawing, WIDTH, wrap};

/// ColorBrewer's YlOrBr palette. It runs from pale to dark, so the order is also visible in
/// greyscale.
const SHADES: [&str; 8] =
    ["#fff7bc", "#fee391", "#fec44f", "#fe9929", "#ec7014", "#cc4c02", "#993404", "#662506"];
const LEFT: f64 = 100.0;
const TOP: f64 = 20.0;
const SIDE: f64 = WIDTH - LEFT - 20.0;
const MAX_LABELS: usize = 16;
const LABEL_LETTERS: usize = 14;

pub struct HeatMap {
    pub title: String,
    /// The row labels. Each column is labelled with the last word of the corresponding row label.
    pub labels: Vec<String>,
    pub cells: Vec<Cell>,
    /// What the palest and the darkest colour stand for.
    pub ends: Option<[String; 2]>,
    /// The lines below the map.
    pub notes: Vec<String>,
}

pub struct Cell {
    /// The row and the column.
    pub at: (usize, usize),
    /// The shade, from 0 to 1. `None` draws a cross instead.
    pub heat: Option<f64>,
    /// The number that is printed in the cell, if the cells are large enough.
    pub value: String,
    pub tip: String,
}

/// Keeps the end of a long label, because that is where host names differ.
fn shorten(label: &str) -> String {
    let letters: Vec<char> = plain(label).chars().collect();
    match letters.len().checked_sub(LABEL_LETTERS) {
        Some(extra @ 1..) => ['…'].iter().chain(&letters[extra + 1..]).collect(),
        _ => letters.iter().collect(),
    }
}

impl HeatMap {
    fn cell(&self, cell: &Cell) -> Markup {
        let side = (10.0 * SIDE / self.labels.len() as f64).floor() / 10.0;
        let place = |start: f64, index: usize| format!("{:.1}", start + side * index as f64);
        let (x, y) = (place(LEFT, cell.at.1), place(TOP, cell.at.0));
        let shade =
            |heat: f64| SHADES[((heat * SHADES.len() as f64) as usize).min(SHADES.len() - 1)];
        html! {
            rect.mark x=(x) y=(y) width=(side) height=(side) fill=(cell.heat.map_or("#ddd", shade)) {
                title { (plain(&cell.tip)) }
            }
            @if let Some(heat) = cell.heat.filter(|_| self.labels.len() <= MAX_LABELS) {
                @let size = (side * 1.5 / cell.value.len().max(3) as f64).min(12.0);
                text x=(place(LEFT + side / 2.0, cell.at.1)) y=(place(TOP + (side + 0.7 * size) / 2.0, cell.at.0))
                    font-size=(format!("{size:.1}")) text-anchor="middle" stroke="none" pointer-events="none"
                    fill=(if heat < 0.55 { "#222" } else { "#fff" }) { (cell.value) }
            }
            @if cell.heat.is_none() {
                path d=(format!("M{x} {y}l{side} {side}m0-{side}-{side} {side}")) stroke="#222"
                    pointer-events="none" {}
            }
        }
    }

    pub fn drawing(&self) -> Drawing {
        let middle =
            |index: usize| (SIDE * (index as f64 + 0.5) / self.labels.len() as f64).round();
        let digits =
            self.labels.last().and_then(|label| label.rsplit(' ').next()).map_or(1, str::len);
        let every =
            self.labels.len().div_ceil(if digits > 2 { MAX_LABELS / 2 } else { MAX_LABELS });
        let key = TOP + SIDE + 10.0;
        let notes: Vec<String> = self.notes.iter().flat_map(|note| wrap(note)).collect();
        let body = html! {
            g font-size="11" fill="#444" {
                text x=(LEFT - 5.0) y=(TOP - 6.0) text-anchor="end" { "from ↓  to →" }
                @for (index, label) in self.labels.iter().enumerate().step_by(every) {
                    text x=(LEFT - 5.0) y=(TOP + middle(index) + 4.0) text-anchor="end" { (shorten(label)) }
                    text x=(LEFT + middle(index)) y=(TOP - 6.0) text-anchor="middle" {
                        (label.rsplit(' ').next().unwrap_or_default())
                    }
                }
                g stroke="#fff" stroke-width="0.6" { @for cell in &self.cells { (self.cell(cell)) } }
                @if let Some([best, worst]) = &self.ends {
                    @let width = SIDE / SHADES.len() as f64;
                    @for (index, shade) in SHADES.iter().enumerate() {
                        rect x=(LEFT + width * index as f64) y=(key) width=(width) height="10" fill=(shade) {}
                    }
                    text x=(LEFT) y=(key + 23.0) { (best) }
                    text x=(LEFT + SIDE) y=(key + 23.0) text-anchor="end" { (worst) }
                }
                @for (index, note) in notes.iter().enumerate() {
                    text x="8" y=(key + 40.0 + 14.0 * index as f64) { (note) }
                }
            }
        };
        Drawing {
            title: self.title.clone(),
            height: key + 32.0 + 14.0 * notes.len() as f64,
            body,
            legend: Vec::new(),
            cases: Vec::new(),
        }
    }
}

//! Adds the title and the legend around a drawing, either for an HTML page or for a standalone SVG
//! file.

use bench_core::os::text::plain;
use maud::{Markup, html};

use super::Style;

pub(super) const WIDTH: f64 = 420.0;
/// The line height of the titles and the legend in a standalone SVG file.
const LINE_HEIGHT: f64 = 16.0;
const LETTERS_PER_LINE: usize = 50;

pub struct Drawing {
    pub title: String,
    /// The cases that the body names.
    pub cases: Vec<usize>,
    pub(super) height: f64,
    pub(super) body: Markup,
    pub(super) legend: Vec<(String, Style)>,
}

/// Breaks text into lines, because SVG does not wrap text itself.
pub(super) fn wrap(text: &str) -> Vec<String> {
    textwrap::wrap(&plain(text), LETTERS_PER_LINE).into_iter().map(String::from).collect()
}

impl Drawing {
    /// Renders an HTML `figure` without a legend, which the page shows separately. `cases` is for the
    /// page's filters, and is needed only if the body names no cases itself.
    pub fn figure(&self, cases: Option<String>) -> Markup {
        html! {
            figure.group data-cases=[cases] {
                figcaption { (self.title) }
                svg viewBox=(format!("0 0 {WIDTH} {}", self.height)) role="img" tabindex="0" aria-label=(self.title) {
                    (self.body)
                }
            }
        }
    }

    /// Renders a standalone SVG file, with its titles, its legend, and what it was measured with.
    pub fn file(&self, heading: &str, footer: &[&str]) -> String {
        let titles = [wrap(heading), wrap(&self.title)].concat();
        let mut legend = Vec::new();
        for (name, style) in &self.legend {
            let mut style = Some(*style);
            legend.extend(wrap(name).into_iter().map(|text| (style.take(), text)));
        }
        legend.extend(footer.iter().flat_map(|text| wrap(text)).map(|text| (None, text)));
        let down = |lines: usize| LINE_HEIGHT * lines as f64 + 4.0;
        let top = down(titles.len()) + 4.0;
        let height = top + self.height + down(legend.len()) + 4.0;
        let file = html! {
            svg xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(height)
                viewBox=(format!("0 0 {WIDTH} {height}")) font-size="12" fill="#222"
                font-family="DejaVu Sans, sans-serif" {
                desc { "Drawn by putget" }
                rect width="100%" height="100%" fill="#fff" {}
                @for (number, title) in (1..).zip(&titles) {
                    text x="8" y=(down(number)) font-size="13" { (title) }
                }
                g transform=(format!("translate(0 {top})")) { (self.body) }
                @for (number, (style, text)) in legend.iter().enumerate() {
                    g transform=(format!("translate(8 {})", top + self.height + down(number))) {
                        @if let Some(style) = style { (style.sample()) }
                        text x="34" y="10" { (text) }
                    }
                }
            }
        };
        file.into_string()
    }
}

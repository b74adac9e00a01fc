//! Draws charts as SVG, either inside a page or as standalone files.
//!
//! plotters draws the axes and the grid. The lines and markers must carry their cases for the page's
//! filters and their values for tooltips. plotters cannot attach data to a shape, so this module
//! draws them on top of the grid itself.

mod axis;
mod frame;
mod heat;
mod png;
mod style;
mod svg;

pub use axis::Scale;
pub use frame::Drawing;
pub use heat::{Cell, HeatMap};
pub use png::png;
pub use style::{Dash, Style};

pub type Point = (f64, f64);

pub struct Chart {
    pub title: String,
    pub x: Scale,
    pub y: Scale,
    pub lines: Vec<Line>,
    pub rules: Vec<Rule>,
}

#[derive(Default)]
pub struct Line {
    pub name: String,
    pub style: Style,
    /// The numbers that identify the line's cases to the page's filters.
    pub cases: Vec<usize>,
    /// The connected segments of the line. A gap is left between one segment and the next.
    pub strokes: Vec<Vec<Point>>,
    /// For each x, two values of y between which to shade.
    pub band: Vec<(f64, f64, f64)>,
    pub marks: Vec<Mark>,
}

pub struct Mark {
    pub at: Point,
    /// The text of the tooltip.
    pub tip: String,
    pub case: usize,
}

/// A horizontal or vertical reference line across the whole chart.
pub enum Rule {
    Level { y: f64, label: String },
    Moment { x: f64, tip: String },
}

impl Chart {
    /// Drops the points that cannot be plotted on these scales. Returns `None` if no point remains.
    pub fn new(title: String, (x, y): (Scale, Scale), mut lines: Vec<Line>) -> Option<Self> {
        let holds = |at: &Point| x.holds(at.0) && y.holds(at.1);
        for line in &mut lines {
            line.strokes.iter_mut().for_each(|stroke| stroke.retain(holds));
            line.band.retain(|&(x, low, high)| holds(&(x, low)) && y.holds(high));
            line.marks.retain(|mark| holds(&mark.at));
        }
        lines.retain(|line| line.points().next().is_some());
        (!lines.is_empty()).then_some(Self { title, x, y, lines, rules: Vec::new() })
    }
}

impl Line {
    /// A line that joins its marks.
    pub fn through(name: &str, style: Style, marks: Vec<Mark>) -> Self {
        let (cases, stroke) = marks.iter().map(|mark| (mark.case, mark.at)).unzip();
        Self { name: name.into(), style, cases, strokes: vec![stroke], band: Vec::new(), marks }
    }

    fn points(&self) -> impl Iterator<Item = Point> + Clone {
        let edges = self.band.iter().flat_map(|&(x, low, high)| [(x, low), (x, high)]);
        let marks = self.marks.iter().map(|mark| mark.at);
        self.strokes.iter().flatten().copied().chain(edges).chain(marks)
    }
}

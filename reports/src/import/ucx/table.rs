//! What is known about one of ucx_perftest's tables.

use bench_core::model::case::Mode;

use super::test::Test;

#[derive(Default)]
pub struct Table {
    pub test: Test,
    pub layout: Layout,
    /// The mode that the title suggests. In a batch, the title says "overhead" for every test.
    pub titled: Option<Mode>,
    pub rank: Option<f64>,
    /// The labels from the separator line that precedes each test of a batch.
    pub labels: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Layout {
    /// The last row of a test starts with `Final:`.
    #[default]
    Stages,
    /// With -f, only the final row of each test is printed.
    Finals,
    /// Before UCX 1.9, nothing marks the last row of a test.
    Unmarked,
    /// With -v, the output is CSV. The fields are the separator, the number of labels, and the
    /// positions of the [`super::COLUMNS`].
    Csv(char, usize, [usize; 8]),
}

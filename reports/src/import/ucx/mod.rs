//! Reads ucx_perftest's tables and CSV. Its MB is 2^20 bytes, and only its "overall" columns cover
//! the whole run.

mod row;
mod table;
mod test;

use bench_core::model::case::Mode;

use super::builder::{CUT_OFF, ImportBuilder, Reader};
use super::figure::number;
use row::Row;
use table::{Layout, Table};
use test::Test;

const SEPARATORS: [char; 3] = [',', ';', '\t'];
/// The suffixes of the CSV's column names.
const COLUMNS: [&str; 8] = [
    "iterations",
    "_percentile_lat",
    "avg_lat",
    "overall_lat",
    "avg_bw",
    "overall_bw",
    "avg_mr",
    "overall_mr",
];

#[derive(Default)]
pub struct Ucx {
    /// What is known so far about the test of the next table.
    coming: Test,
    /// The lines of a banner. It belongs to the next row, whether a header comes between them or not.
    banner: Vec<String>,
    table: Table,
    has_title: bool,
    /// The labels and the iteration count of the previous row.
    previous: Option<(Vec<String>, u64)>,
    /// The index in `left_out` of the note about a test that has not had its final row yet.
    unfinished: Option<usize>,
}

fn is_csv_header(line: &str) -> bool {
    line.to_lowercase().contains("overall_lat")
}

fn cells(line: &str, separator: char) -> Vec<&str> {
    let mut is_quoted = false;
    let cells = line.split(move |c| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    });
    let mut cells: Vec<&str> = cells.map(|cell| cell.trim_matches([' ', '"'])).collect();
    cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
    cells
}

impl Reader for Ucx {
    fn claims(&self, line: &str) -> bool {
        let is_boxed = |word| line.starts_with('|') && line.contains(word);
        ["API:", "Test:", "(usec)", "# iterations"].into_iter().any(is_boxed)
            || line.starts_with("Final:")
            || line.contains("ucx_perftest")
            || is_csv_header(line)
    }

    fn read(&mut self, line: &str, builder: &mut ImportBuilder) -> Result<(), String> {
        if line.contains("ucx_perftest") {
            self.coming.read_command(line);
        } else if is_csv_header(line) {
            self.read_csv_header(line, builder);
        } else if line.starts_with('|') {
            self.read_box(line, builder);
        } else if let Some(ruler) = line.strip_prefix('+') {
            let labels = ruler.split("--").next().unwrap_or_default().trim_end_matches(['-', '+']);
            if !labels.is_empty() {
                self.table.labels = labels.split('/').map(String::from).collect();
                self.unfinished = None;
            }
        } else {
            return self.read_row(line, builder);
        }
        Ok(())
    }
}

impl Ucx {
    fn start_table(&mut self, builder: &mut ImportBuilder) {
        builder.commands.begin_table();
        let (test, banner) = (std::mem::take(&mut self.coming), std::mem::take(&mut self.banner));
        *self = Self { table: Table { test, ..Table::default() }, banner, ..Self::default() };
    }

    fn read_box(&mut self, line: &str, builder: &mut ImportBuilder) {
        if line.contains("(usec)") {
            self.start_table(builder);
            self.table.titled =
                Some(if line.contains("latency") { Mode::Latency } else { Mode::Bandwidth });
            self.has_title = true;
        } else if line.contains("# iterations") {
            if !std::mem::take(&mut self.has_title) {
                self.start_table(builder);
            }
            let cells = cells(line, '|');
            self.table.layout = match () {
                () if cells.contains(&"Test") => Layout::Finals,
                () if cells.contains(&"Stage") => Layout::Stages,
                () => Layout::Unmarked,
            };
            let rank = |cell: &&str| match *cell {
                "typical" => Some(50.0),
                _ => number(&cell.strip_suffix("%ile")?.replace(',', ".")),
            };
            self.table.rank = cells.iter().find_map(rank);
        } else {
            if line.contains("API:") {
                self.banner.clear();
            }
            self.banner.push(line.into());
        }
    }

    fn read_csv_header(&mut self, line: &str, builder: &mut ImportBuilder) {
        self.start_table(builder);
        let line = line.to_lowercase();
        for separator in SEPARATORS {
            let names = cells(&line, separator);
            let places =
                COLUMNS.iter().flat_map(|end| names.iter().position(|name| name.ends_with(end)));
            if let Ok(places) = <[usize; 8]>::try_from(places.collect::<Vec<_>>()) {
                let labels = places.into_iter().min().unwrap_or_default();
                self.table.layout = Layout::Csv(separator, labels, places);
                self.table.rank = names[places[1]].strip_suffix(COLUMNS[1]).and_then(number);
                return;
            }
        }
        // A line of prose that merely mentions `overall_lat` is not a header.
        if line.contains("overall_bw") {
            builder
                .leave_out(&format!("ucx_perftest's CSV needs the columns {}", COLUMNS.join(",")));
        }
    }

    fn read_row(&mut self, line: &str, builder: &mut ImportBuilder) -> Result<(), String> {
        let is_figure = |word: &&str| number(&word.replace([',', '.'], "")).is_some();
        let words: Vec<&str> = line.split_whitespace().collect();
        // Without OpenMP, a table's interim rows have no mark.
        let is_unmarked =
            self.table.layout == Layout::Stages && words.len() == 8 && words.iter().all(is_figure);
        let (labels, values): (Vec<String>, Vec<&str>) = match (self.table.layout, &words[..]) {
            (_, ["Final:", values @ ..]) if values.iter().all(is_figure) => {
                (self.table.labels.clone(), values.into())
            }
            _ if is_unmarked || line.contains("[thread ") => {
                builder.understood = builder.line;
                if self.unfinished.is_none() {
                    self.unfinished = Some(builder.left_out.len());
                    builder.leave_out("the test has interim rows but no final one");
                }
                return Ok(());
            }
            (Layout::Finals | Layout::Unmarked, [first, rest @ ..])
                if !rest.is_empty() && rest.iter().all(is_figure) =>
            {
                // A label may be a number, so only the number of words shows whether there is one.
                match is_figure(first) && ![4, 8].contains(&rest.len()) {
                    true => (self.table.labels.clone(), words),
                    false => (first.split('/').map(String::from).collect(), rest.into()),
                }
            }
            (Layout::Csv(separator, labels, places), _) => {
                let cells = cells(line, separator);
                let (labels, rest) = cells.split_at(labels.min(cells.len()));
                if rest.len() < 2
                    || 2 * rest.iter().copied().filter(is_figure).count() <= rest.len()
                {
                    return Ok(());
                }
                // The row of a multi-threaded test has fewer cells than its header.
                let placed: Option<Vec<&str>> =
                    places.iter().map(|&at| cells.get(at).copied()).collect();
                (
                    labels.iter().map(|label| label.to_string()).collect(),
                    placed.unwrap_or(rest.into()),
                )
            }
            _ => return Ok(()),
        };
        if let Some(note) = self.unfinished.take().filter(|&note| note < builder.left_out.len()) {
            builder.left_out.remove(note);
        }
        let row = match Row::read(&values) {
            Some(Ok(row)) => row,
            failure => {
                builder.leave_out(failure.and_then(Result::err).unwrap_or(CUT_OFF));
                return Ok(());
            }
        };
        self.banner.drain(..).for_each(|line| self.table.test.read_banner(&line));
        let Some(imported) = row.imported_row(&self.table, &labels, builder)? else {
            builder.leave_out("the output has no size, and it cannot be inferred from bandwidth and rate; give --size");
            return Ok(());
        };
        // An interim row of an older table has no mark, and nor has one of the CSV without OpenMP. It
        // is recognised only when the next row of the same test has a higher iteration count.
        let previous = self.previous.replace((labels.clone(), imported.iterations));
        if matches!(self.table.layout, Layout::Csv(..) | Layout::Unmarked)
            && previous
                .is_some_and(|(before, count)| before == labels && count < imported.iterations)
            && builder.imported_rows.last().is_some_and(|last| last.case == imported.case)
        {
            builder.imported_rows.pop();
        }
        builder.add(imported, Ok(row.time));
        Ok(())
    }
}

//! Escapes user-supplied text, and renders tables for the terminal, Markdown and HTML.

use bench_core::os::text::plain;
use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, presets};
use maud::{Markup, html};

/// Escapes text for use inside a Markdown line or table cell.
pub fn markdown(text: &str) -> String {
    let escape = |c| r"\`*_[]<>&|~#$".contains(c).then_some('\\').into_iter().chain([c]);
    plain(text).chars().flat_map(escape).collect()
}

/// Renders a Markdown list. An item that starts with a list marker would become a nested list, so
/// that marker is escaped.
pub fn bullets(items: &[String]) -> String {
    let item = |text: &String| {
        let text = markdown(text.trim_start());
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
        let escape = if rest.starts_with(['-', '+', '.', ')']) { "\\" } else { "" };
        format!("- {digits}{escape}{rest}")
    };
    items.iter().map(item).collect::<Vec<_>>().join("\n")
}

/// Renders a sentence for a page, with the parts between backticks as code.
pub fn with_code(text: &str) -> Markup {
    let is_balanced = text.matches('`').count().is_multiple_of(2);
    html! { @for (index, part) in text.splitn(if is_balanced { usize::MAX } else { 1 }, '`').enumerate() {
        @if index % 2 == 1 { code { (part) } } @else { (part) }
    } }
}

/// Formats a count with its noun, such as `1 case` or `2 cases`.
pub fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// Joins items as a sentence does, such as `a, b and c`.
pub fn and_list(items: &[String]) -> String {
    match items {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => items.concat(),
    }
}

/// Counts equal values and lists them in sorted order, such as `2 worse, 54 same`.
pub fn tally<T: Ord + std::fmt::Display>(things: impl Iterator<Item = T>) -> String {
    let mut things: Vec<T> = things.collect();
    things.sort_unstable();
    let parts = things.chunk_by(T::eq).map(|same| format!("{} {}", same.len(), same[0]));
    parts.collect::<Vec<_>>().join(", ")
}

/// The value of an element's `data-cases` attribute: the numbers of the cases that the element shows.
/// The page's filters read it.
pub fn numbers(cases: impl IntoIterator<Item = usize>) -> String {
    cases.into_iter().map(|case| case.to_string()).collect::<Vec<_>>().join(" ")
}

pub struct Column {
    title: String,
    is_number: bool,
    cells: Vec<String>,
}

impl Column {
    pub fn words(title: &str, cells: impl IntoIterator<Item = String>) -> Self {
        Self { title: title.into(), is_number: false, cells: cells.into_iter().collect() }
    }

    pub fn numeric(title: &str, cells: impl IntoIterator<Item = String>) -> Self {
        Self { is_number: true, ..Self::words(title, cells) }
    }

    pub fn title(&self) -> &str {
        &self.title
    }
}

pub struct Table(Vec<Column>);

impl Table {
    /// Columns whose cells are all empty are left out.
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        let is_used = |column: &Column| column.cells.iter().any(|cell| !cell.is_empty());
        Self(columns.into_iter().filter(is_used).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn rows(&self) -> std::ops::Range<usize> {
        0..self.0.first().map_or(0, |column| column.cells.len())
    }

    pub fn terminal(&self) -> String {
        self.for_terminal().trim_fmt()
    }

    /// Wraps the cells of words so that the table fits this width. A number is never broken.
    pub fn wrapped(&self, width: Option<usize>) -> String {
        let mut table = self.for_terminal();
        if let Some(width) = width {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width as u16);
            for (_, shown) in
                self.0.iter().zip(table.column_iter_mut()).filter(|(column, _)| column.is_number)
            {
                shown.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        table.trim_fmt()
    }

    fn for_terminal(&self) -> comfy_table::Table {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(self.0.iter().map(|c| plain(&c.title)));
        for row in self.rows() {
            table.add_row(self.0.iter().map(|column| plain(&column.cells[row])));
        }
        for (column, shown) in self.0.iter().zip(table.column_iter_mut()) {
            let side = if column.is_number { CellAlignment::Right } else { CellAlignment::Left };
            shown.set_padding((0, 2)).set_cell_alignment(side);
        }
        table
    }

    pub fn markdown(&self) -> String {
        if self.is_empty() {
            return String::new();
        }
        let line = |cell: &dyn Fn(&Column) -> String| {
            format!("| {} |", self.0.iter().map(cell).collect::<Vec<_>>().join(" | "))
        };
        let mut lines = vec![
            line(&|column| markdown(&column.title)),
            line(&|column| if column.is_number { "--:" } else { "---" }.into()),
        ];
        lines.extend(self.rows().map(|row| line(&|column| markdown(&column.cells[row]))));
        lines.join("\n")
    }

    /// `about` returns a row's CSS class and, if the filters apply to the row, its `data-cases`.
    pub fn html(&self, about: impl Fn(usize) -> (Option<&'static str>, Option<String>)) -> Markup {
        html! {
            div.wide { table {
                thead { tr {
                    @for column in &self.0 { th.number[column.is_number] { (column.title) } }
                } }
                tbody { @for row in self.rows() {
                    @let (class, cases) = about(row);
                    tr class=[class] data-cases=[cases] { @for column in &self.0 {
                        td class=[column.is_number.then_some("number")] { (column.cells[row]) }
                    } }
                } }
            } }
        }
    }
}

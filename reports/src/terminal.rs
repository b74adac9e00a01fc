//! What the terminal can show: its width, and whether it has colours.

use bench_core::os::text::plain;

/// The width of tables that go to a file or a pipe.
const USUAL_WIDTH: usize = 120;
const NO_BREAK: &str = "\u{a0}";

#[derive(Clone, Copy, Default)]
pub struct Terminal {
    /// It is `None` for a file or a pipe, where sentences are not wrapped.
    pub columns: Option<usize>,
    pub has_colour: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Tone {
    Plain = 0,
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Warning = 33,
}

/// Joins each number to its unit, so that no line ends between them.
fn bind_units(text: &str) -> String {
    let mut bound = String::new();
    for (index, word) in text.split(' ').enumerate() {
        let unit = word.trim_end_matches([',', ';', '.', ')']);
        let is_unit = unit.ends_with("/s") || ["ns", "us", "ms", "s"].contains(&unit);
        let space =
            if is_unit && bound.ends_with(|c: char| c.is_ascii_digit()) { NO_BREAK } else { " " };
        bound.extend([if index == 0 { "" } else { space }, word]);
    }
    bound
}

impl Terminal {
    pub(crate) fn width(self) -> usize {
        self.columns.unwrap_or(USUAL_WIDTH)
    }

    /// Removes control characters from a line, wraps it between words, and colours it.
    pub(crate) fn line(self, tone: Tone, text: &str) -> String {
        let text = plain(text);
        let indent = " ".repeat(text.len() - text.trim_start().len() + 2);
        let options = |width| {
            let options =
                textwrap::Options::new(width).subsequent_indent(&indent).break_words(false);
            options.word_splitter(textwrap::WordSplitter::NoHyphenation)
        };
        let wrapped =
            |width| textwrap::fill(&bind_units(&text), options(width)).replace(NO_BREAK, " ");
        self.paint(tone, self.columns.map_or(text.clone(), wrapped))
    }

    pub(crate) fn paint(self, tone: Tone, text: String) -> String {
        match tone as u8 {
            code @ 1.. if self.has_colour => format!("\x1b[{code}m{text}\x1b[0m"),
            _ => text,
        }
    }
}

//! Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use reports::Terminal;

/// Prints a line on stdout. It is not an error if the reader, such as `head`, has closed the pipe.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("writing to stdout"),
    }
}

/// Describes stdout. `COLUMNS` overrides its width, and `NO_COLOR` turns its colours off.
pub fn terminal() -> Terminal {
    let stated = std::env::var("COLUMNS").ok().and_then(|text| text.parse().ok());
    let stdout = console::Term::stdout();
    let measured =
        || stdout.size_checked().filter(|_| stdout.is_term()).map(|(_, columns)| columns);
    let columns = stated.filter(|&columns: &u16| columns > 0).or_else(measured);
    Terminal { columns: columns.map(usize::from), has_colour: console::colors_enabled() }
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Creates a progress bar. It draws only on a terminal, and only when it is updated, so that it never
/// disturbs a trial.
pub fn progress_bar(steps: &str) -> anyhow::Result<ProgressBar> {
    let template = format!("{{bar:24}} {{pos}}/{{len}} {steps}, {{elapsed}}  {{wide_msg}}");
    Ok(ProgressBar::no_length().with_style(ProgressStyle::with_template(&template)?))
}

/// Prints an error. It may quote the user's file, which can contain anything, so control characters
/// are replaced and very long lines are shortened.
pub fn error(error: &anyhow::Error) {
    const KEPT: usize = 500;
    for line in format!("putget: error: {error:#}").lines() {
        let mut letters: Vec<char> = bench_core::os::text::plain(line).chars().collect();
        if letters.len() > 3 * KEPT {
            letters.splice(KEPT..letters.len() - KEPT, " ... ".chars());
        }
        note(String::from_iter(letters));
    }
}

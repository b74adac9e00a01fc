//! Prints the trials' warnings and errors on stderr, and derives the exit status from them.

use std::fmt::Display;
use std::process::ExitCode;

use bench_core::model::outcome::Outcome;
use bench_core::model::record::TrialRecord;
use scenarios::perftest::Phrases;

use crate::{FAILED, output};

/// An endless test may have a new line of its library's log in every trial.
const MAX_WARNINGS: usize = 1000;

pub struct Verdict {
    phrases: Phrases,
    quiet: bool,
    measured: bool,
    failed: bool,
    /// They are printed when the verdict is dropped. A script that merges stderr with stdout expects
    /// the row right after the heading.
    warnings: Vec<String>,
}

impl Drop for Verdict {
    fn drop(&mut self) {
        self.warnings.iter().for_each(|warning| self.note("warning", warning));
    }
}

impl Verdict {
    pub fn new(phrases: Phrases, quiet: bool) -> Self {
        Self { phrases, quiet, measured: false, failed: false, warnings: Vec::new() }
    }

    /// Prints a message that names the command's own flags. It drops control characters, because the
    /// text may come from another host.
    fn note(&self, kind: &str, text: impl Display) {
        let text = bench_core::os::text::plain(&text.to_string());
        let text = self
            .phrases
            .iter()
            .fold(text.to_string(), |text, (of_run, own)| text.replace(of_run, own));
        output::note(format_args!("putget: {kind}: {text}"));
    }

    /// Adds a warning, unless `-q` was given or it is there already.
    pub fn warn(&mut self, warning: &str) {
        let is_new = self.warnings.len() < MAX_WARNINGS
            && self.warnings.iter().all(|known| known != warning);
        if !self.quiet && is_new {
            self.warnings.push(warning.into());
        }
    }

    pub fn fail(&mut self, why: impl Display) {
        self.failed = true;
        self.note("error", why);
    }

    pub fn count(&mut self, name: &str, trial: &TrialRecord) {
        let reason = trial.reason.as_deref().unwrap_or_default();
        match trial.outcome {
            Outcome::Measured => self.measured = true,
            Outcome::Skipped => self.note("skipped", format_args!("{name}: {reason}")),
            outcome => self.fail(format_args!("{name}: {outcome}: {reason}")),
        }
    }

    pub fn status(&self) -> ExitCode {
        if self.measured && !self.failed { ExitCode::SUCCESS } else { ExitCode::from(FAILED) }
    }
}

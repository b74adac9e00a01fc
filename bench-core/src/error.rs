//! Why a trial gave no figures.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// One pointer wide, so that the loops' results travel in registers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error(Box<(ErrorKind, String)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// This machine or library cannot do it. The message names the remedy.
    Unsupported,
    Failed,
    /// The wrong bytes arrived.
    Corrupt,
    /// A consequence: the other side, or another thread, stopped first and knows why.
    Abandoned,
}

impl Error {
    #[cold]
    fn new(kind: ErrorKind, message: String) -> Self {
        Self(Box::new((kind, message)))
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message.into())
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message.into())
    }

    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Corrupt, message.into())
    }

    pub fn abandoned() -> Self {
        Self::new(ErrorKind::Abandoned, "the other side left".into())
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// Of two errors in one trial, the one that is not a mere consequence.
    pub(crate) fn or_cause(self, other: Self) -> Self {
        if self.kind() == ErrorKind::Abandoned { other } else { self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

/// Turns any error into a failure that says what was tried.
pub trait Context<T> {
    fn context(self, tried: &str) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn context(self, tried: &str) -> Result<T> {
        self.map_err(|error| Error::failed(format!("{tried}: {error}")))
    }
}

//! A value as the user wrote it, with the place where it was written.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub enum SourceLocation {
    Line { file: Arc<str>, line: usize },
    File(Arc<str>),
    Flag(String),
    CommandLine,
}

/// An error in the input. It says where the error is, what is wrong and what to write instead.
#[derive(Debug, PartialEq)]
pub struct ScenarioError {
    location: SourceLocation,
    message: String,
}

impl SourceLocation {
    /// The folder at which a relative path in a value starts.
    pub fn folder(&self) -> &Path {
        let Self::Line { file, .. } = self else { return Path::new("") };
        Path::new(&**file).parent().unwrap_or(Path::new(""))
    }

    pub fn error(&self, message: impl Into<String>) -> ScenarioError {
        ScenarioError { location: self.clone(), message: message.into() }
    }
}

impl fmt::Display for ScenarioError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.location {
            SourceLocation::Line { file, line } => write!(f, "{file}:{line}: ")?,
            SourceLocation::File(file) => write!(f, "{file}: ")?,
            SourceLocation::Flag(flag) => write!(f, "--{flag}: ")?,
            SourceLocation::CommandLine => {}
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for ScenarioError {}

#[derive(Clone, Debug)]
pub struct Entry {
    pub location: SourceLocation,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Numbers and booleans are also stored as text, so that a file and a flag are read by the same
    /// code.
    Text(String),
    List(Vec<Entry>),
    Table(Vec<(String, Entry)>),
}

impl Entry {
    pub fn text(&self) -> Result<&str, ScenarioError> {
        match &self.value {
            Value::Text(text) => Ok(text),
            Value::List(_) => Err(self.location.error("one value is expected here, not a list")),
            Value::Table(_) => Err(self.location.error("a value is expected here, not a table")),
        }
    }

    pub fn table(&self, what: &str) -> Result<&[(String, Entry)], ScenarioError> {
        match &self.value {
            Value::Table(fields) => Ok(fields),
            _ => Err(self.location.error(format!("`{what}` must be a table of keys and values"))),
        }
    }

    /// Returns the items of a list, or the entry itself if it is not a list.
    pub fn items(&self) -> Result<&[Entry], ScenarioError> {
        match &self.value {
            Value::List(items) if items.is_empty() => {
                Err(self.location.error("the list is empty; give a value or leave the key out"))
            }
            Value::List(items) => Ok(items),
            _ => Ok(std::slice::from_ref(self)),
        }
    }

    /// Reads the value of a key that is not an axis. If a flag is given twice, the last value is
    /// used.
    pub fn one<T>(&self, read: impl Fn(&str) -> Result<T, String>) -> Result<T, ScenarioError> {
        let entry = match (&self.location, self.items()?) {
            (SourceLocation::Flag(_), [.., last]) | (_, [last]) => last,
            _ => self,
        };
        read(entry.text()?).map_err(|message| entry.location.error(message))
    }

    /// Reads the values of an axis in which a comma is part of the value.
    pub fn whole<T>(
        &self,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, ScenarioError> {
        let read =
            |item: &Entry| read(item.text()?).map_err(|message| item.location.error(message));
        self.items()?.iter().map(read).collect()
    }

    /// Reads the values of an axis, given as a list or as comma-separated text.
    pub fn axis<T>(
        &self,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, ScenarioError> {
        let split = |text: &str| {
            let parts: Vec<&str> =
                text.split(',').map(str::trim).filter(|part| !part.is_empty()).collect();
            let is_digit_group =
                |part: &&str| matches!(part.as_bytes(), [b'0', b'0'..=b'9', b'0'..=b'9', ..]);
            if parts.is_empty() {
                Err("the value is empty".into())
            } else if parts[1..].iter().any(is_digit_group) {
                Err(format!("a comma separates values, so write `{}`", parts.concat()))
            } else {
                parts.into_iter().map(&read).collect::<Result<Vec<T>, String>>()
            }
        };
        Ok(self.whole(split)?.into_iter().flatten().collect())
    }
}

//! junit.xml: one test for each case.

use maud::{PreEscaped, html};

use super::night::{Entry, Night};
use crate::gate::{Status, Verdict};
use crate::html::frame::Headline;
use crate::text::plain;

#[derive(PartialEq)]
enum Result {
    Passed,
    Skipped,
    /// With the failure's type.
    Failed(String),
}

struct Test {
    name: String,
    result: Result,
    message: String,
}

fn test(entry: &Entry) -> Test {
    let result = match entry.verdict {
        verdict if verdict.is_failure() || entry.blocks => Result::Failed(verdict.to_string()),
        Verdict::Inconclusive | Verdict::Unmeasured => Result::Skipped,
        _ => Result::Passed,
    };
    Test { name: entry.case.clone(), result, message: entry.describe() }
}

fn failure(name: &str, message: &str) -> Test {
    Test { name: name.into(), result: Result::Failed("failed".into()), message: message.into() }
}

pub fn xml(night: &Night) -> String {
    let mut tests: Vec<Test> = night.cases.iter().map(test).collect();
    // A night in which nothing was measured fails, though no one case does.
    if night.status() == Status::Failed && tests.iter().all(|test| test.result == Result::Skipped) {
        tests.push(failure("something is measured", "no case could be measured"));
    }
    suite(&night.name, Some(night.started.trim_end_matches('Z')), &tests, &night.notes)
}

pub fn unfinished(headline: &Headline) -> String {
    suite("putget", None, &[failure("the night finishes", &headline.text)], &[])
}

fn suite(name: &str, timestamp: Option<&str>, tests: &[Test], notes: &[String]) -> String {
    let failures = tests.iter().filter(|test| matches!(test.result, Result::Failed(_))).count();
    let skipped = tests.iter().filter(|test| test.result == Result::Skipped).count();
    let name = plain(name);
    let file = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites name="putget" tests=(tests.len()) failures=(failures) {
            testsuite name=(name) tests=(tests.len()) failures=(failures) errors="0" skipped=(skipped)
                timestamp=[timestamp.map(plain)] {
                @for test in tests {
                    @let message = plain(&test.message);
                    "\n"
                    testcase classname=(name) name=(plain(&test.name)) {
                        @match &test.result {
                            Result::Failed(kind) => { failure type=(kind) message=(message) { (message) } }
                            Result::Skipped => { skipped message=(message) {} }
                            Result::Passed => { system-out { (message) } }
                        }
                    }
                }
                @if !notes.is_empty() { system-out { (plain(&notes.join(" "))) } }
            }
        }
        "\n"
    };
    file.into_string()
}

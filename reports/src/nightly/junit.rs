//! junit.xml: one test for each case.

use maud::{PreEscaped, html};

use super::history::{Entry, Night};
use crate::text::plain;
use crate::verdict::Verdict;

fn is_skipped(entry: &Entry) -> bool {
    matches!(entry.verdict, Verdict::Inconclusive | Verdict::Unmeasured)
}

pub fn xml(night: &Night) -> String {
    let failures = night.cases.iter().filter(|entry| entry.verdict.is_failure()).count();
    // A night in which nothing was measured fails, though no one case does.
    let is_void = failures == 0 && !night.is_success();
    let (tests, failures) =
        (night.cases.len() + usize::from(is_void), failures + usize::from(is_void));
    let skipped = night.cases.iter().filter(|entry| is_skipped(entry)).count();
    let name = plain(&night.name);
    let file = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites name="putget" tests=(tests) failures=(failures) {
            testsuite name=(name) tests=(tests) failures=(failures) errors="0" skipped=(skipped)
                timestamp=(plain(night.started.trim_end_matches('Z'))) {
                @for entry in &night.cases {
                    @let message = plain(&entry.describe());
                    "\n"
                    testcase classname=(name) name=(plain(&entry.case)) {
                        @if entry.verdict.is_failure() {
                            failure type=(entry.verdict) message=(message) { (message) }
                        } @else if is_skipped(entry) {
                            skipped message=(message) {}
                        } @else {
                            system-out { (message) }
                        }
                    }
                }
                @if is_void {
                    testcase classname=(name) name="something is measured" {
                        failure message="no case could be measured" {}
                    }
                }
            }
        }
        "\n"
    };
    file.into_string()
}

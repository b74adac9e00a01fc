//! Every later release must be able to read all that an earlier release stored. Never change the
//! files in `FORMAT_1`. A new format gets a folder of its own.

use std::path::Path;

use bench_core::model::record::{Record, Run};
use serde_json::Value;

use crate::report::{read, then};
use crate::support::{Row, assert_contains, putget, tests};

tests![stored_runs_give_their_stored_rows, no_stored_field_is_dropped, a_stored_history_goes_on];

const FORMAT_1: &str = "tests/data/format-1";

/// Returns the folder of each stored run, with its number of rows.
fn runs() -> Vec<(String, usize)> {
    let frozen = [("run", 10), ("pattern", 2), ("imported", 4), ("history/nights/000001", 2)];
    let frozen = frozen.map(|(name, rows)| (format!("{FORMAT_1}/{name}"), rows));
    frozen.into_iter().chain([("docs/example".into(), 116)]).collect()
}

fn stored_runs_give_their_stored_rows() {
    for (folder, count) in runs() {
        let record = read(format!("{folder}/results.jsonl"));
        let report = putget("report out --out out").with_file("out/results.jsonl", record);
        let rows = report.exits(0).rows();
        let stored = Row::all_in(format!("{folder}/results.csv"));
        assert_eq!((rows.len(), stored.len()), (count, count), "{folder}");
        for (row, stored) in rows.iter().zip(stored) {
            // For a missed limit, format 1's CSV quoted the median repeat instead of the worst. With
            // a rate, it had the time between operations instead of the latency.
            let is_paced = stored["case"].contains("rate=");
            let has_changed =
                |column| column == "missed" || is_paced && ["mean_ns", "spread"].contains(&column);
            for (column, cell) in stored.cells().filter(|(column, _)| !has_changed(column.as_str()))
            {
                assert_eq!(&row[column], cell, "{column} in {folder}");
            }
            assert_eq!(row["missed"].is_empty(), stored["missed"].is_empty());
            if is_paced {
                assert!(
                    (row.number("min_ns")..row.number("max_ns")).contains(&row.number("mean_ns"))
                );
            }
        }
    }
}

/// Whether `new` contains everything in `old`. Objects may have gained fields.
fn holds(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            old.iter().all(|(key, old)| holds(&new[key], old))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
        }
        _ => new == old,
    }
}

fn no_stored_field_is_dropped() {
    for (folder, _) in runs() {
        let Run { trials, .. } = bench_core::os::results_file::read(Path::new(&folder)).unwrap();
        let text = read(format!("{folder}/results.jsonl"));
        assert_eq!(trials.len(), text.matches(r#"{"record":"trial""#).count(), "{folder}");
        for line in text.lines() {
            let record: Record = serde_json::from_str(line).unwrap();
            let (new, old) = (serde_json::to_value(record), serde_json::from_str(line));
            assert!(holds(&new.unwrap(), &old.unwrap()), "{line}");
        }
    }
}

fn a_stored_history_goes_on() {
    let nights = (1..=3).map(|night| format!("history/nights/{night:06}/night.json"));
    let report = nights.fold(putget("report history --out out"), |report, file| {
        report.with_file(&file, read(format!("{FORMAT_1}/{file}")))
    });
    let home = report.exits(0);
    assert_contains(&read(home.path("out/trend.html")), "The history has 3 nights");
    // The threshold is so high that the night passes on a machine of any speed.
    let night = "nightly --history history --threshold 100000% --transport shm \
                 --mode latency,bandwidth --size 8 --duration 1ms --repeats 1";
    assert_contains(&then(&home, night).exits(0).stdout, "night 4 passed: 2 same");
}

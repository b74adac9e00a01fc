use bench_core::model::case::{Case, Mode, Op, TrialLength};
use bench_core::model::histogram::{Encoded, Histogram};
use bench_core::model::record::{Interval, Measurement};

use super::{ib, ucx};

/// Times of 1 to 100 us.
fn histogram() -> Encoded {
    let mut histogram = Histogram::default();
    (1..=100).for_each(|us| histogram.record(us * 1000));
    histogram.encode()
}

fn measurement(iterations: u64, operations: u64, elapsed_ns: u64) -> Measurement {
    let histogram = Some(histogram());
    Measurement { iterations, operations, elapsed_ns, histogram, ..Default::default() }
}

fn last_row(style: ucx::Style, labels: &[&str], case: &Case, result: &Measurement) -> String {
    let labels: Vec<String> = labels.iter().map(ToString::to_string).collect();
    let mut rows = ucx::Rows::new(style, &labels, case, 1.0);
    rows.add(result).unwrap();
    rows.last("eager")
}

#[test]
fn ucx_averages_cover_the_time_since_the_last_row() {
    let case = Case::new("ucx", Op::Send, Mode::Bandwidth, 1 << 20);
    let mut rows = ucx::Rows::new(ucx::Style::default(), &[], &case, 1.0);
    let first = Interval { operations: 8000, elapsed_ns: 1_000_000_000 };
    assert_eq!(
        rows.interim(first, &histogram()).unwrap().unwrap(),
        "[thread 0]              8000      1.000   125.000   125.000     8000.00    8000.00        8000        8000"
    );
    rows.add(&measurement(10_000, 10_000, 2_000_000_000)).unwrap();
    assert_eq!(
        rows.last(""),
        "Final:                 10000      1.000   500.000   200.000     2000.00    5000.00        2000        5000"
    );
}

#[test]
fn ucx_halves_a_ping_pong_and_sums_threads() {
    let csv = ucx::Style { csv: true, ..Default::default() };
    let mut case = Case::new("ucx", Op::Send, Mode::Latency, 1024);
    let result = measurement(200, 400, 400_000);
    assert_eq!(
        last_row(csv, &[], &case, &result),
        " 200,1.000,1.000,1.000,976.56,976.56,1000000,1000000"
    );
    case.threads = 2;
    assert_eq!(
        last_row(csv, &["a,\"b", "=1"], &case, &result),
        "\"a,\"\"b\",'=1, 100,2.000,976.56,1000000"
    );
    let style = ucx::Style { groups_digits: true, names_path: true, ..Default::default() };
    assert!(
        last_row(style, &[], &case, &result).ends_with(" 976.56                1,000,000  eager")
    );
}

#[test]
fn a_ruler_takes_a_label_of_any_length() {
    let ruler = |label: String| ucx::Style::default().ruler(&[label, "é".into()]).unwrap();
    assert!(ruler("a".into()).starts_with("+a/é-----------+--"));
    assert_eq!(ruler("x".repeat(300)).chars().count(), 303);
}

fn row_text(style: ib::Style, case: &Case, result: &Measurement) -> String {
    style.row(case, result).unwrap().text().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn perftest_bandwidth_has_its_units_and_sums_both_directions() {
    let case =
        Case { bidirectional: true, ..Case::new("verbs", Op::Put, Mode::Bandwidth, 1 << 20) };
    let mut result = measurement(2000, 2000, 1_000_000_000);
    result.intervals = vec![Interval { operations: 1000, elapsed_ns: 250_000_000 }];
    let style = ib::Style::default();
    assert_eq!(row_text(style, &case, &result), "1048576 1000 4000.00 2000.00 0.002000");
    let gigabits = ib::Style { gigabits: true, hides_peak: true, only: None, ..Default::default() };
    assert_eq!(row_text(gigabits, &case, &result), "1048576 1000 0.00 16.78 0.002000");
    assert_eq!(
        row_text(ib::Style { only: Some("message_rate"), ..style }, &case, &result),
        "0.002000"
    );

    let row = gigabits.row(&case, &result).unwrap();
    assert_eq!(row.shortfall(16.0, 0.001), None);
    assert!(row.shortfall(17.0, 0.0).unwrap().contains("Gb/sec is below"));
    assert!(row.shortfall(0.0, 0.003).unwrap().contains("Mpps is below"));
}

#[test]
fn perftest_latency_keeps_every_sample() {
    let mut case = Case::new("verbs", Op::Send, Mode::Latency, 2);
    let result = measurement(100, 200, 10_100_000);
    assert_eq!(row_text(ib::Style::default(), &case, &result), "2 100 50.50 9900.99");
    case.effort.length = TrialLength::Iterations(100);
    let row = row_text(ib::Style::default(), &case, &result);
    let whole: Vec<f64> = row.split(' ').map(|text| text.parse::<f64>().unwrap().floor()).collect();
    assert_eq!(whole, [2.0, 100.0, 1.0, 100.0, 50.0, 50.0, 28.0, 99.0, 100.0]);
}

#[test]
fn each_port_has_the_rate_of_its_thread() {
    let style = ib::Style { gigabits: true, reports_ports: true, ..Default::default() };
    let case = Case { threads: 2, ..Case::new("verbs", Op::Put, Mode::Bandwidth, 1250) };
    let thread_ops_per_s = vec![3e6, 1e6];
    let result = Measurement { thread_ops_per_s, ..measurement(2000, 2000, 1_000_000) };
    let row = style.row(&case, &result).unwrap().text();
    assert_eq!(
        Vec::from_iter(row.split_whitespace()).join(" "),
        "1250 2000 20.00 20.00 2.000000 30.00 3.000000 10.00 1.000000"
    );
    assert!(style.heading(&case).ends_with("   BW Port2[Gb/sec]   MsgRate Port2[Mpps]"));
    assert_eq!([style.rule().len(), ib::Style::default().rule().len()], [163, 87]);
}

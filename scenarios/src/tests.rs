use std::time::Duration;

use bench_core::measure::backend::{Descriptor, Refusal};
use bench_core::model::case::{Case, Expectation, Op, TrialLength};
use bench_core::model::options::{OptionSpec, Values};
use proptest::prelude::*;

use crate::plan::{combine, flag_key_set};
use crate::{ScenarioError, file};

const fn backend(name: &'static str, options: &'static [OptionSpec]) -> Descriptor {
    Descriptor {
        name,
        summary: "",
        ops: &[Op::Put, Op::Get, Op::Add],
        options,
        default_memory: |_| "host",
        by_default: true,
        check_case: |_| None,
        without_effect: |_| Vec::new(),
        variable_prefixes: &[],
        worker_env: |_| &[],
        open: |_| unreachable!("planning loads nothing"),
    }
}

const ENGINE: OptionSpec = OptionSpec {
    name: "engine",
    help: "",
    values: Values::OneOf(&["copy", "sm"]),
    per_side: false,
    is_size: false,
};

static REGISTRY: &[Descriptor] = &[
    Descriptor {
        check_case: |case| {
            case.memory.on_device().then(|| Refusal::new("memory", "use host memory"))
        },
        ..backend("cpu", &[])
    },
    backend("gpu", &[ENGINE]),
];

/// `flags` are words of the form `key=value`.
fn cases(text: &str, flags: &str) -> Result<Vec<Case>, ScenarioError> {
    let flags = flags.split_whitespace().filter_map(|flag| flag.split_once('='));
    let flags: Vec<_> = flags.map(|(key, value)| (key, vec![value.to_owned()])).collect();
    let scenario = file::parse("s.toml", text, REGISTRY)?;
    Ok(combine(&[scenario], &flag_key_set(&flags, REGISTRY)?, REGISTRY)?.cases)
}

const DEFAULTS: &str = "[defaults]\ntransport = 'cpu'\nmode = 'latency'\nsize = 8\n[[test]]\n";

/// Returns the case ids of a test. Its `[[test]]` header is on line 5, so its keys start on line 6.
fn ids(test: &str, flags: &str) -> Vec<String> {
    cases(&format!("{DEFAULTS}{test}"), flags).unwrap().iter().map(Case::id).collect()
}

fn error(test: &str) -> String {
    cases(&format!("{DEFAULTS}{test}"), "").unwrap_err().to_string()
}

#[test]
fn a_test_is_the_product_of_its_axes() {
    assert_eq!(
        ids("op = 'put, get'\nsize = [40, '1k..3000']", ""),
        ["put", "get"]
            .map(|op| ["40B", "1KiB", "2KiB", "3000B"]
                .map(|size| format!("cpu {op} latency host:host {size}")))
            .concat()
    );
}

#[test]
fn a_window_matters_only_in_bandwidth_mode() {
    let ids = ids("mode = ['latency', 'bandwidth']\nwindow = [4, 8]", "");
    assert_eq!(ids.len(), 3);
    assert_eq!(ids[2], "cpu put bandwidth host:host 8B window=8");
}

#[test]
fn an_option_applies_to_the_back_ends_that_have_it() {
    let test = "transport = ['cpu', 'gpu']\noption = { Engine = ['copy', 'SM'] }";
    let details: Vec<_> =
        ids(test, "").iter().map(|id| id.replace(" put latency host:host 8B", "")).collect();
    assert_eq!(details, ["cpu", "gpu engine=copy", "gpu engine=sm"]);
    assert_eq!(ids(test, "transport=cpu").len(), 1);
}

#[test]
fn flags_override_tests_and_tests_override_defaults() {
    assert_eq!(ids("size = 16", "op=get"), ["cpu get latency host:host 16B"]);
    let case = &cases(&format!("{DEFAULTS}iterations = 1e3"), "duration=2s").unwrap()[0];
    assert_eq!(case.effort.length, TrialLength::Duration(Duration::from_secs(2)));
}

#[test]
fn a_variable_may_differ_by_side_and_keeps_its_commas() {
    let test = "env = { A = 'x,y', B = 1.20 }\ntarget-env = ['A=']";
    assert!(ids(test, "")[0].ends_with("initiator.env.A=x,y env.B=1.20 target.env.A="));
    assert!(ids(test, "env=A=z")[0].ends_with("8B env.A=z env.B=1.20"));
}

#[test]
fn cpus_read_as_people_write_them() {
    assert_eq!(ids("cpus = [0, 1]", ""), ids("cpus = '0,1'", ""));
    assert_eq!(ids("cpus = ['0,1', '0-1,4+6']", "").len(), 2);
}

#[test]
fn a_repeated_case_runs_once_and_keeps_every_expectation() {
    let text = format!(
        "{DEFAULTS}expect.path = 'a'\n[[test]]\nsize = '8B'\nexpect.min-bandwidth = '8Gbit/s'"
    );
    let [case] = &cases(&text, "").unwrap()[..] else { panic!("not one case") };
    assert_eq!(case.expect, [Expectation::Path("a".into()), Expectation::MinBandwidth(1e9)]);
}

#[test]
fn impossible_cases_are_refused_only_when_there_are_no_others() {
    assert_eq!(ids("memory = ['host', 'cuda']", "").len(), 2);
    assert_eq!(
        error("\nmemory = 'cuda'"),
        "s.toml:7: no case of this test can run: use host memory"
    );
    let unnamed = cases("[[test]]\nmemory = 'cuda'", "").unwrap();
    assert!(unnamed.iter().all(|case| case.transport == "gpu"));
    assert_eq!(ids("[[test]]\ntransport = 'gpu'\nmemory = 'cuda'", "transport=cpu").len(), 2);
}

#[test]
fn an_error_has_its_line_and_a_remedy() {
    for (test, line, remedy) in [
        ("windw = 3", 6, "did you mean `window`?"),
        ("size = [\n  8,\n  '4 KiBB',\n]", 8, "did you mean `KiB`?"),
        ("size = 4KiB", 6, "straight quotes"),
        ("size = '1,024'", 6, "write `1024`"),
        ("size\u{a0}= 8", 6, "no-break space"),
        ("size = []", 6, "the list is empty"),
        ("size = 0", 6, "at least 1 byte"),
        ("size = '4k..8'", 6, "smaller end first"),
        ("size = 1\nSize = 2", 7, "set twice"),
        ("window = 0", 6, "from 1 to 65536"),
        ("repeats = [1, 2]", 6, "not a list"),
        ("op = 'add'\nsize = 16", 7, "use size 4 or 8"),
        ("op = 'add'\noffset = 3", 7, "multiple of 8"),
        ("bidirectional = true", 6, "use completion or bandwidth"),
        ("working-set = '1GiB'", 6, "use 8MiB or less"),
        ("option.engine = 'sm'", 6, "unknown option `engine`"),
        ("transport = 'gpu'\ntarget-option.engine = 'sm'", 7, "use `option`"),
        ("env = 'A'", 6, "write NAME=VALUE"),
        ("expect = { max-p9 = '1us' }", 6, "did you mean `max-p99`?"),
        ("[[tests]]", 6, "did you mean `test`?"),
    ] {
        let message = error(test);
        assert!(
            message.starts_with(&format!("s.toml:{line}: ")) && message.contains(remedy),
            "{message}"
        );
    }
    assert!(
        cases("size = 8", "")
            .unwrap_err()
            .to_string()
            .contains("put [[test]] or [defaults] above it")
    );
    assert!(cases("", "").unwrap_err().to_string().contains("there is no test"));
}

#[test]
fn a_huge_plan_is_refused_before_it_is_made() {
    let list: Vec<u32> = (1..=200).collect();
    let test = ["size", "window", "threads", "offset", "rate"]
        .map(|key| format!("{key} = {list:?}\n"))
        .concat();
    assert!(error(&test).starts_with("s.toml:5: this makes up to 320000000000 cases"));

    let many = format!("size = {list:?}\noffset = {list:?}\n");
    assert!(error(&format!("{many}repeats = 26")).contains("up to 1040000 trials"));
    let long = format!("{many}env.A = '{}'", "a".repeat(2000));
    assert!(error(&long).contains("come to more than 64MiB"));
    assert!(error(&"[[test]]\n".repeat(10_000)).contains("at most 10000 tests"));
    assert!(error(&format!("size = {}", "[".repeat(100_000))).contains("recurs"));
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = "[[test]]\ntransport = 'gpu'\nop = ['put', 'get']\nworking-set = '1MiB'\n";
    let saved = "\u{feff}# é\r\n\r\n[[ Test ]]  \r\n\tTransport = ' GPU '\r\nOP = 'Put, GET,'\r\nworking_set = '1 mib'";
    let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(cases(&bench_core::os::text::decode(&utf16), ""), cases(clean, ""));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn any_value_gives_distinct_cases_or_a_located_error(
        key in proptest::sample::select(crate::keys::names()),
        value in r#"'[0-9a-zé.,:@=x+ -]{0,9}'|\[?[0-9]{1,20}(, [0-9]{1,3})?\]?|\{ ?[a-z]* = \PC{0,5} ?\}|\PC{0,6}"#,
    ) {
        match cases(&format!("{DEFAULTS}{key} = {value}"), "") {
            Ok(cases) => {
                let ids: std::collections::HashSet<_> = cases.iter().map(Case::id).collect();
                prop_assert!(!cases.is_empty() && ids.len() == cases.len());
            }
            Err(error) => prop_assert!(error.to_string().starts_with("s.toml:6: "), "{}", error),
        }
    }
}

//! Tests of `putget report`.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Output, Putget, assert_contains, putget, tests};

tests![
    a_run_writes_the_page_that_report_does,
    the_example_page_has_the_finding_with_its_fix,
    the_automatic_working_set_keeps_no_memory_pairs_from_matching,
    the_page_filters_and_hovers_in_a_browser[Program("chromium")],
    exports_are_files_of_their_formats[Program("xmllint")],
    bad_input_to_report_loses_nothing,
    only_an_unchanged_report_of_putgets_is_replaced,
];

/// Builds a command that runs in the folder of an earlier one.
pub fn then(earlier: &Output, arguments: &str) -> Putget {
    let mut next = putget(arguments);
    next.command.current_dir(earlier.path(""));
    next
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

/// Builds a command whose folder has the stored example run in `example`.
fn with_example(arguments: &str) -> Putget {
    putget(arguments).with_file("example/results.jsonl", read("docs/example/results.jsonl"))
}

fn a_run_writes_the_page_that_report_does() {
    let ran = putget(
        "run --transport shm,tcp --op eager,rendezvous --size 8,64KiB --iterations 300 --repeats 2",
    )
    .exits(0);
    then(&ran, "report out --out again").exits(0);
    let page = read(ran.path("again/report.html"));
    assert!(page == read(ran.path("out/report.html")));
    assert_contains(&page, "eager against rendezvous");

    // A run that was killed has only its results.jsonl.
    let rows = read(ran.path("out/results.csv"));
    fs::remove_file(ran.path("out/results.csv")).unwrap();
    then(&ran, "report out --out out").exits(0);
    assert_eq!(read(ran.path("out/results.csv")), rows);
}

fn the_example_page_has_the_finding_with_its_fix() {
    // The fix is found again in a run that was stored without findings.
    let stored = read("docs/example/results.jsonl");
    let bare: String = stored
        .split_inclusive('\n')
        .filter(|line| !line.contains(r#""record":"finding""#))
        .collect();
    let again = putget("report bare --out out").with_file("bare/results.jsonl", bare).exits(0);
    assert_contains(&again.stdout, "Fix: `export UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on`");
    let page = read("docs/example/report.html");
    assert_contains(&page, "[ucx-get-emulated]");
    assert_contains(&page, "export UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on");
}

fn the_automatic_working_set_keeps_no_memory_pairs_from_matching() {
    let compared = with_example("compare example --by memory").output().stdout;
    assert_contains(&compared, "memory=cuda:cuda against memory=host:cuda");
    // Only the two atomics and the six cases with engine=auto have no counterpart.
    assert_contains(&compared, "Only in memory=cuda:cuda: 8 cases,");
    assert!(!compared.contains("Only in memory=host:cuda"), "{compared}");
}

fn the_page_filters_and_hovers_in_a_browser() {
    let made = with_example("report example --out out").exits(0);
    let script = format!("<script>{}</script></body>", read("tests/data/drive_page.js"));
    fs::write(
        made.path("driven.html"),
        read(made.path("out/report.html")).replace("</body>", &script),
    )
    .unwrap();
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--window-size=600,900",
        "--dump-dom",
        "--virtual-time-budget=5000",
    ]);
    // Without these flags, the browser would contact its vendor's servers.
    browser.args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    browser.arg(format!("--user-data-dir={}", made.path("profile").display()));
    browser.arg(format!("file://{}#transport=ucxx", made.path("driven.html").display()));
    let seen = String::from_utf8(browser.output().unwrap().stdout).unwrap();
    let seen = seen.split_once("<body>").expect("the browser prints the page").1;
    for wanted in [
        "linked: 0 of ",
        "The address asks for transport=ucxx, which no case here has.\n",
        // Only UCX's gets are left, and none of them reaches 1 GB/s.
        " MB/s; ✓ 6 measured up to ",
        " MB/s\nanswers: Held back: ",
        "&lt;code&gt;export UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on&lt;/code&gt;",
        " cases, 5 rows\naddress: #op=get&amp;search=CUDA%3ACUDA+2mib\n",
        "by path: 18 of ",
        "by a part of a word: 0 of ",
        "key: 2MiB\nTIME  ucx, latency\nTIME  cuda, latency\npointer: 40B\n",
        "saved: get, host to cuda Latency against size cuda, latency ucx, latency CUDA driver",
        " UCX 1.22.0 ",
        "sorted: GB/s to MB/s\n",
        "picture: data:image/png",
        "fetched: 0\noverflows: false",
    ] {
        assert_contains(seen, wanted);
    }
}

fn exports_are_files_of_their_formats() {
    let flags = "--transport shm --mode latency --size 8,64 --iterations 300 --env A=<&\"|>";
    let ran = putget(&format!("run {flags} --env A=b")).exits(0);
    then(&ran, "report out --by A --out more --export all").exits(0);
    assert_contains(&read(ran.path("more/report.md")), r#"| 8B | "\<\&\\"\|\>" |"#);
    assert_eq!(read(ran.path("more/histograms.hlog")).matches("\nTag=shm_put_latency").count(), 12);

    let chart = ran.path("more/plots/put-host-to-host-latency-against-size.svg");
    let mut legend = Command::new("xmllint");
    let legend = legend.args(["--xpath", "string(/)"]).arg(&chart).output().unwrap().stdout;
    assert_contains(&String::from_utf8(legend).unwrap(), r#"shm env.A="<&\"|>", latency"#);
    let picture = fs::read(chart.with_extension("png")).unwrap();
    assert!(picture.starts_with(b"\x89PNG") && picture[16..20] == 1050u32.to_be_bytes());
}

fn bad_input_to_report_loses_nothing() {
    for (arguments, message) in [
        ("nowhere", "reading nowhere/results.jsonl"),
        ("mine", "mine has no results.jsonl"),
        ("mine/report.html", "`putget import` another tool's output"),
        ("example --export pdf", "the choices are svg, png, md, hlog, all"),
        ("example --out mine", "mine/report.html is not putget's to replace"),
        ("example example --out example", "example holds a run"),
        ("example example --by op", "name one folder"),
    ] {
        let refused = with_example(&format!("report {arguments}"))
            .with_file("mine/report.html", "mine\n")
            .exits(2);
        assert_contains(&refused.stderr, message);
        assert_eq!(read(refused.path("mine/report.html")), "mine\n");
        assert!(!refused.path("putget-runs").exists());
    }
}

fn only_an_unchanged_report_of_putgets_is_replaced() {
    let export = "report example --out notes --export md";
    for name in ["notes/report.md", "notes/report.html"] {
        let mine = "# putget: what I found\n<title>putget: mine</title>\n";
        let refused = with_example(export).with_file(name, mine).exits(2);
        assert_eq!(read(refused.path(name)), mine);

        let written = with_example(export).exits(0);
        then(&written, export).exits(0);
        let edited = read(written.path(name)).replacen("putget", "putget, with my notes", 1);
        fs::write(written.path(name), &edited).unwrap();
        assert_contains(&then(&written, export).exits(2).stderr, "is not putget's to replace");
        assert_eq!(read(written.path(name)), edited);
    }
    let mine = "# putget: nights to remember\n";
    let night =
        putget("nightly --history h --transport shm").with_file("h/summary.md", mine).exits(2);
    assert_eq!(read(night.path("h/summary.md")), mine);
}

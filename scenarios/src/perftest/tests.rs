use std::time::Duration;

use bench_core::measure::backend::Descriptor;
use bench_core::model::case::{Case, TrialLength};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{Request, ib, ucx};
use crate::ScenarioError;

fn backend(name: &str) -> &'static Descriptor {
    Descriptor::find(transports::REGISTRY, name).unwrap()
}

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}

fn command<T>(request: Result<Request<T>, ScenarioError>) -> Result<T, String> {
    match request.map_err(|error| error.to_string())? {
        Request::Run(command) => Ok(command),
        Request::Print(text) => Err(text),
    }
}

/// Returns the tests as `labels: case`, followed by the warnings.
fn ucx(line: &str, files: &[&str]) -> Result<Vec<String>, String> {
    let command = command(ucx::Command::parse(&words(line)))?;
    let files: Result<Vec<_>, _> = files.iter().map(|text| ucx::batch::parse("f", text)).collect();
    let product = files.and_then(|files| command.product(&files));
    let (tests, warnings) = product.map_err(|error| error.to_string())?;
    let test = |test: &ucx::Test| format!("{}: {}", test.labels.join("/"), test.case.id());
    Ok(tests.iter().map(test).chain(warnings).collect())
}

fn ib(line: &str) -> Result<ib::Command, String> {
    let words = words(line);
    command(ib::Command::parse(&words[0], &words[1..], backend("verbs")))
}

fn ib_cases(client: &str, server: &str) -> Vec<Case> {
    ib(client).unwrap().cases(&ib(server).unwrap())
}

#[test]
fn ucx_flags_become_a_case() {
    for (line, case) in [
        ("node -t tag_bw -s 4k", "send bandwidth host:host 4KiB window=32"),
        (
            "-CUt tag_sync_lat node -s16",
            "send latency host:host 16B receive=probe sync=on wildcard=on",
        ),
        ("-t ucp_get -m cuda,host -O 8", "get bandwidth host:cuda 8B window=8"),
        (
            "-t ucp_put_lat -m cuda,host -oz",
            "put latency cuda:host 8B memory-handle=on progress=own",
        ),
        ("-t ucp_am_lat -H 16", "am latency host:host 8B am-header=16 receive=in-place"),
        ("-t ucp_am_lat -y -E sleep -E poll", "am latency host:host 8B receive=post"),
        (
            "-t stream_bw -r recv_data -T 2",
            "stream bandwidth host:host 8B window=1 threads=2 receive=in-place",
        ),
        (
            "-t tag_lat -D iov -s 3,5 -i 64",
            "send latency host:host 8B layout=iov:contig segments=3+5 stride=64",
        ),
        (
            "-t tag_lat -D contig,iov -s 1k:4",
            "send latency host:host 4KiB layout=contig:iov segments=4",
        ),
        (
            "-t tag_lat -s 3,5 -e -M multi",
            "send latency host:host 8B error-handling=peer thread-mode=multi",
        ),
        ("-t tag_lat -l -c 2,5", "send latency host:host 8B cpus=2,5 processes=1"),
    ] {
        assert_eq!(ucx(line, &[]).unwrap(), [format!(": ucx {case}")]);
    }
}

#[test]
fn a_ucx_flag_without_effect_is_named() {
    let said = ucx("-t ucp_put_lat -C -O 4 -d mlx5_0:1 -i 64", &[]).unwrap();
    assert_eq!(said[0], ": ucx put latency host:host 8B");
    let flags: Vec<&str> = said[1..].iter().map(|warning| &warning[..2]).collect();
    assert_eq!(flags, ["-C", "-O", "-d", "-i"]);
}

#[test]
fn batch_files_nest_and_later_ones_win() {
    let files = ["# sizes\n8 -s 8\n\n8 -s 1k # -s 5", "lat -t tag_lat\nbig -t TAG_LAT -s 2M"];
    let cases = ["8/lat: 8B", "8/big: 2MiB", "8/lat: 1KiB", "8/big: 2MiB"];
    assert_eq!(
        ucx("-s 77", &files).unwrap(),
        cases.map(|case| case.replace(": ", ": ucx send latency host:host "))
    );
}

#[test]
fn ucx_mistakes_say_where_and_what_to_write() {
    for (line, file, message) in [
        ("-t put_bw", "a", "put_bw is a UCT test, which needs a transport and a device"),
        ("-t tag_bw -a cuda", "a", "putget lacks -a; for copies by a GPU kernel"),
        ("-t tag_bw -s -1", "a", "-s -1: `-1` is negative"),
        ("-t tag_bw -m ze-device", "a", "unknown memory kind `ze-device`"),
        ("-t tag_bw -n", "a", "-n needs a value"),
        ("-l node", "a", "leave it or the host"),
        ("one two", "a", "only one is the host"),
        ("", "a -s 8", "f:1: no test is named"),
        ("-t tag_bw", "a\nb -t tag_bww", "f:2: -t tag_bww: unknown test `tag_bww`; did you mean"),
        ("-t tag_bw", "two words -s 8", "f:1: \"words\" is not a flag"),
        ("-t tag_bw", "-s 8", "f:1: a line starts with a label"),
        ("-t tag_bw", "a -p 9", "f:1: -p belongs on the command line"),
        ("-t tag_bw", "# nothing", "f: there is no test"),
    ] {
        let error = ucx(line, &[file]).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn perftest_flags_become_a_case() {
    for (client, server, case) in [
        ("ib_write_bw node", "", "put bandwidth host:host 64KiB window=128 cq-moderation=1"),
        (
            "ib_send_bw -s 4M node --it=20 -q2",
            "",
            "send bandwidth host:host 4MiB window=40 cq-moderation=1 qps=2",
        ),
        (
            "ib_atomic_bw -A CMP_AND_SWAP",
            "",
            "compare-swap bandwidth host:host 8B window=128 cq-moderation=100",
        ),
        (
            "ib_write_bw -bl 4",
            "",
            "put bandwidth host:host 64KiB window=128 bidirectional cq-moderation=4 post-list=4",
        ),
        (
            "ib_read_lat --tclass 0x68",
            "-d b",
            "get latency host:host 2B initiator.traffic-class=104 target.device=b",
        ),
        ("ib_send_lat -r 8", "-r 16", "send latency host:host 2B receives=16"),
        (
            "ib_read_lat --use_cuda 1 node",
            "",
            "get latency host:cuda@1 2B initiator.gpu-registration=peermem",
        ),
        (
            "ib_write_lat --use_cuda node --use_cuda_dm",
            "",
            "put latency cuda:host 2B initiator.gpu-registration=dmabuf initiator.own-memory=cuda \
             target.own-memory=host",
        ),
    ] {
        let server = format!("{} {server}", &words(client)[0]);
        assert_eq!(ib_cases(client, &server)[0].id(), format!("verbs {case}"));
    }
}

#[test]
fn perftest_counts_for_each_queue_pair_and_keeps_its_duration() {
    let effort = |line| ib_cases(line, line)[0].effort;
    assert_eq!(effort("ib_write_bw -q 3").length, TrialLength::Iterations(15_000));
    let seconds = |count| TrialLength::Duration(Duration::from_secs(count));
    let timed = effort("ib_write_bw -D 8");
    assert_eq!((timed.warmup, timed.length), (Some(seconds(2)), seconds(6)));
    assert_eq!(effort("ib_write_bw -D 8 --run_inf").length, seconds(8));
    let sizes: Vec<u64> = ib_cases("ib_read_bw -a", "ib_read_bw").iter().map(|c| c.size).collect();
    assert_eq!((sizes.len(), sizes[0], sizes[22]), (23, 2, 8 << 20));
}

#[test]
fn perftest_mistakes_say_what_to_write() {
    for (line, message) in [
        ("ib_write_bw --re", "--re may mean --reversed, --recv_post_list"),
        ("ib_write_bw --report_gbit_s", "did you mean `--report_gbits`?"),
        ("ib_write_bw --report_gbits=1", "unexpected argument for option '--report_gbits'"),
        ("ib_write_bw --use_oo", "putget lacks --use_ooo; it needs a feature"),
        ("ib_read_bw -c UC", "only writes and sends"),
        ("ib_write_bw -W ../../x", "name files of the port's folder"),
        ("ib_write_bw -c DC", "putget lacks -c DC"),
        ("ib_write_bw -c UD", "only sends"),
        ("ib_write_lat -b", "-b is only for bandwidth tests"),
        ("ib_atomic_bw -s 64", "atomics are 8 bytes"),
        ("ib_write_bw -q 1000", "-t times -q is at most 65536"),
        ("ib_write_bw --use_cuda_dmabuf", "needs --use_cuda"),
        ("ib_write_lat --output bandwidth", "the choices are latency"),
    ] {
        let error = ib(line).err().unwrap();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_server_names_the_flags_that_its_client_overrules() {
    let [server, client] =
        ["ib_read_bw -d a -s 8 -n 9", "ib_read_bw node -n 9"].map(|l| ib(l).unwrap());
    let warning = server.common.overruled_by(&client.common).unwrap();
    assert!(warning.ends_with("here -s 8 has no effect"), "{warning}");
    assert_eq!(client.common.overruled_by(&client.common), None);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn any_words_give_tests_or_a_message(
        words in vec("-[stnqlQDfabOTHcr] ?([0-9]{1,20}[kM,:]?){0,2}|-[a-zA-Z]? \\PC{0,4}", 0..5),
    ) {
        let line = words.join(" ");
        for tests in [ucx(&format!("-t tag_bw {line}"), &[]), ucx("-t ucp_am_lat", &[&format!("a {line}")])] {
            prop_assert!(tests.map_or_else(|message| !message.is_empty(), |tests| !tests.is_empty()));
        }
        let known = |word: &&String| "stnqlQDfabcr".contains(&word[1..2]);
        let line = words.iter().filter(known).fold("ib_send_bw".into(), |a: String, b| a + " " + b);
        if let Ok(command) = ib(&line) {
            prop_assert!(command.cases(&command).iter().all(|case| case.size > 0 && case.window > 0));
        }
    }
}

#[test]
fn every_option_that_a_flag_sets_is_one_of_the_back_end() {
    let ucx_lines = [
        "-t tag_sync_bw -C -U -z -B -I -E sleep -M multi -epeer -D iov -s 8,16 -i 64",
        "-t ucp_am_bw -H 8 -D iov,contig -l",
        "-t ucp_am_bw -y",
        "-t stream_bw -r recv_data",
        "-t ucp_get -o -M single",
    ];
    let ucx_cases = ucx_lines.into_iter().flat_map(|line| {
        let (tests, _) = command(ucx::Command::parse(&words(line))).unwrap().tests().unwrap();
        tests.into_iter().map(|test| test.case)
    });
    let ib_lines = [
        "ib_write_bw -d d -i 1 -x 1 -m 1024 -S 1 --tclass 1 -q 2 -l 2 -Q 2 -I 8 -R -e --write_with_imm",
        "ib_read_bw -o 2 -u 9 --retry_count 1 --odp --disable_pcie_relaxed --use_cuda=0 --use_cuda_dmabuf",
        "ib_send_lat -c UD -r 8 --use_cuda=0",
    ];
    let mut names = std::collections::BTreeSet::new();
    for case in ucx_cases.chain(ib_lines.into_iter().flat_map(|line| ib_cases(line, line))) {
        for (name, value) in case.options.initiator.into_iter().chain(case.options.target) {
            backend(&case.transport).check_option(&name, &value).unwrap();
            names.insert(name);
        }
    }
    assert!(names.len() >= 30, "{names:?}");
}

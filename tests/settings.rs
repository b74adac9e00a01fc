//! Either a setting takes effect, or the user is told so before the results and no row claims it.

use std::fs;

use crate::support::{Need, Output, assert_contains, preload, putget, tests};
use crate::two_hosts::server::Server;

tests![
    only_gpu_cases_of_verbs_get_workers_without_scatter_to_cqe[Compiler],
    a_misspelt_variable_is_named_with_the_right_name[UcxOld, UcxNew, FabricNew],
    a_list_for_one_threshold_is_refused,
    a_variable_that_putget_overrides_is_not_in_the_id[UcxOld],
    a_row_has_the_servers_value_where_that_wins[UcxOld],
    two_tests_of_one_case_keep_the_effort_of_both,
    a_placeholder_is_never_taken_as_text,
    a_library_goes_to_the_back_end_that_is_named[UcxNew, FabricOld],
    a_secret_reaches_the_workers_and_no_output,
];

const SHORT: &str = "--mode latency --size 8 --iterations 20 --repeats 1";

fn run(flags: &str, status: i32) -> Output {
    putget(&format!("run {SHORT} {flags}")).exits(status)
}

/// Asserts that the note is both on stderr and in the HTML report.
#[track_caller]
fn assert_noted(output: &Output, note: &str) {
    assert_contains(&output.stderr, note);
    let page = fs::read_to_string(output.path("out/report.html")).unwrap();
    assert_contains(&page.replace("<code>", "`").replace("</code>", "`"), note);
}

fn a_misspelt_variable_is_named_with_the_right_name() {
    for (transport, library, wrong, right) in [
        ("ucx", Need::UcxOld, "UCX_RNDV_TRESH", "UCX_RNDV_THRESH"),
        ("ucx", Need::UcxNew, "UCX_RNDV_TRESH", "UCX_RNDV_THRESH"),
        ("fabric", Need::FabricNew, "FI_SHM_TX_SIZ", "FI_SHM_TX_SIZE"),
    ] {
        let flags = format!("--transport {transport} --op send {}", library.option());
        let misspelt = run(&format!("{flags} --env {wrong}=1024"), 0);
        assert_noted(&misspelt, &format!("{wrong} has no effect"));
        assert_noted(&misspelt, &format!("did you mean {right}?"));
        assert!(!misspelt.only_row()["case"].contains(wrong));

        let sound = run(&format!("{flags} --env {right}=1024"), 0);
        assert!(!sound.stderr.contains("no effect"), "{}", sound.stderr);
        assert_contains(&sound.only_row()["case"], right);
    }
}

fn a_list_for_one_threshold_is_refused() {
    let plan =
        |value| putget(&format!("plan --transport ucx --op send --env UCX_RNDV_THRESH={value}"));
    let advice = "repeat the flag, as in --env UCX_RNDV_THRESH=1k --env UCX_RNDV_THRESH=8k";
    assert_contains(&plan("1k,8k").exits(2).stderr, advice);
    plan("intra:1k,inter:8k").exits(0);
}

fn a_variable_that_putget_overrides_is_not_in_the_id() {
    let output = run("--transport ucx --op eager,send --env UCX_RNDV_THRESH=1k", 0);
    assert_noted(&output, "this operation sets the threshold itself");
    let claims = output.rows().into_iter().map(|row| row["case"].contains("UCX_RNDV_THRESH"));
    assert_eq!(Vec::from_iter(claims), [false, true]);
}

fn a_row_has_the_servers_value_where_that_wins() {
    let server = Server::on_loopback("--env UCX_TLS=tcp");
    let output = server.client("--transport ucx --op send --target-env UCX_TLS=sm").exits(0);
    assert_noted(&output, "the server sets UCX_TLS=tcp for itself");
    let row = output.only_row();
    assert!(row["case"].ends_with("UCX_TLS=tcp") && row["path"].contains("tcp"), "{row:#?}");
    assert_eq!(output.record().hosts.target.env["UCX_TLS"], "tcp");
}

fn two_tests_of_one_case_keep_the_effort_of_both() {
    let scenario = "[defaults]\ntransport = 'shm'\nmode = 'latency'\nsize = 8\n\
                    [[test]]\nrepeats = 1\n[[test]]\niterations = 77\nrepeats = 2";
    let output = putget("run twice.toml").with_file("twice.toml", scenario).exits(0);
    let iterations = output.measurements().into_iter().map(|trial| trial.iterations);
    assert_eq!(Vec::from_iter(iterations), [77, 77]);
    assert_noted(&output, "two tests have the same case with a different `repeats`");
}

fn a_placeholder_is_never_taken_as_text() {
    let plan = |value| putget(&format!("plan --transport tcp {SHORT} --env DEVICE={value}"));
    assert_eq!(plan("{local_rank}").exits(0).stdout, plan("{local-rank}").exits(0).stdout);
    assert_contains(&plan("{world_rank}").exits(2).stderr, "{local-rank}");
}

fn a_library_goes_to_the_back_end_that_is_named() {
    let library = Need::UcxNew.library();
    let output = run(&format!("--transport ucx,fabric,tcp --option ucx.library={library}"), 0);
    let [ucx, fabric, _] = output.measurements().try_into().unwrap();
    assert_contains(&ucx.sides.target.library, "UCX 1.22");
    assert_contains(&fabric.sides.target.library, "libfabric 1.17");
    let unnamed = run(&format!("--transport ucx,fabric --option library={library}"), 2);
    assert_contains(&unnamed.stderr, "as in ucx.library=");
}

/// The dynamic loader prints the name of a library that it cannot preload, which shows that the
/// worker received the value.
fn a_secret_reaches_the_workers_and_no_output() {
    let secrets = "--env AWS_SECRET_ACCESS_KEY=hunter2 --env LD_PRELOAD=x://me:hunter3@host/a.so";
    let flags = format!("--transport faulty --option fault=none --option fault=crash {secrets}");
    let script = r#""$@"; "$1" report out --out more --export all; ! grep -r hunter out more"#;
    let output = putget(&format!("run {SHORT} {flags}")).in_script(script).exits(0);
    let planned = putget(&format!("plan {flags}")).exits(0);
    for text in [&output.stdout, &output.stderr, &planned.stdout, &planned.stderr] {
        assert!(!text.contains("hunter"), "{text}");
    }
    assert_contains(&output.rows()[0]["case"], "AWS_SECRET_ACCESS_KEY=(hidden)");
    assert_contains(&output.record().trials[1].log.initiator.join(" "), "LD_PRELOAD");
}

fn only_gpu_cases_of_verbs_get_workers_without_scatter_to_cqe() {
    let printed = |flags: &str| {
        let cases =
            "--transport verbs --op put --mode latency --size 8 --memory host,cuda --repeats 1";
        let preload = preload("print_environment");
        let output = putget(&format!("run {cases} --env {preload} {flags}")).output();
        assert!(output.rows().iter().all(|row| row["case"].contains("MLX5") != flags.is_empty()));
        Vec::from_iter(output.record().trials.iter().map(|trial| trial.log.target[0].clone()))
    };
    assert_eq!(printed(""), ["scatter to CQE: unset", "scatter to CQE: 0"]);
    assert_eq!(printed("--env MLX5_SCATTER_TO_CQE=1"), ["scatter to CQE: 1"; 2]);
}

//! Tests of `putget doctor`, and of the findings that `run` reports. The rules have their own unit
//! tests.

use std::fs;

use serde_json::Value;

use crate::support::{Need, Output, assert_contains, putget, stand_in_cuda, tests};
use crate::two_hosts::server::Server;

tests![
    no_layer_of_a_healthy_machine_breaks[TwoCores],
    any_back_end_that_is_named_is_tried,
    a_snapshot_holds_no_secret,
    a_remedy_is_found_by_trying[UcxNew],
    libraries_without_cuda_are_the_cause[Compiler, UcxOld, FabricOld],
    the_lowest_broken_layer_is_named[Compiler],
    a_peer_shows_what_the_sides_disagree_on[UcxOld, UcxNew],
    acs_and_memlock_are_read_in_a_guest[Guest, Program("setpci")],
    a_run_carries_its_findings[UcxOld],
    the_field_cases_run_by_name[Compiler, UcxOld],
    bad_input_is_named,
    gpu_gets_are_found_emulated_and_cured[Gpu, UcxNew],
];

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Returns each finding as `SEVERITY RULE`.
fn findings(snapshot: &Value) -> Vec<String> {
    let name =
        |finding: &Value| ["severity", "rule"].map(|key| finding[key].as_str().unwrap()).join(" ");
    snapshot["findings"].as_array().unwrap().iter().map(name).collect()
}

fn library(need: Need, transport: &str) -> String {
    need.option().replace("library=", &format!("{transport}.library="))
}

fn layer<'o>(output: &'o Output, name: &str) -> &'o str {
    let line = output.stdout.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap()
}

/// A healthy host may still get a valid warning, for example about a low limit on locked memory.
fn no_layer_of_a_healthy_machine_breaks() {
    let output = putget("doctor --memory host").exits(0);
    assert_contains(&output.stdout, "No layer breaks. Errors: 0;");
    assert!(["works", "warning"].contains(&layer(&output, "host")), "{}", output.stdout);
    for name in ["cuda", "rdma", "registration", "verbs", "ucx", "fabric", "mercury"] {
        let healthy = ["works", "warning", "absent", "not"];
        assert!(healthy.contains(&layer(&output, name)), "{}", output.stdout);
    }
}

fn any_back_end_that_is_named_is_tried() {
    let outcomes = |flags: &str, status| {
        let doctor = putget(&format!("doctor --json --memory host --no-remedies {flags}"));
        let snapshot = json(&doctor.exits(status).stdout);
        let probes = snapshot["probes"].as_array().unwrap().iter();
        Vec::from_iter(probes.map(|probe| probe["outcome"].as_str().unwrap().to_owned()))
    };
    assert_eq!(outcomes("--transport tcp", 0), ["measured"; 6]);
    assert_eq!(outcomes("--transport faulty", 0), ["measured"; 4]);
    assert_eq!(outcomes("--transport faulty --option faulty.fault=flip", 1), ["corrupt"; 4]);
}

fn a_snapshot_holds_no_secret() {
    let mut doctor =
        putget("doctor --json --transport shm --env MY_PASSWORD=hunter2 --env UCX_TLS=sm");
    doctor.command.env("UCX_REGISTRY_TOKEN", "hunter2").env("OTHER", "hunter2");
    let text = doctor.exits(0).stdout;
    assert!(!text.contains("hunter2"));
    assert_eq!(json(&text)["facts"]["env/UCX_TLS"], "sm");

    // PowerShell saves a file as UTF-16, with a byte order mark and CRLF line endings.
    let units = format!("\u{feff}{}", text.replace("\"sm\"", "\"tcp\"").replace('\n', "\r\n"));
    let saved: Vec<u8> = units.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let diff = putget("doctor diff a b").with_file("a", text).with_file("b", saved).exits(0).stdout;
    assert_eq!(
        diff.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>(),
        ["env/UCX_TLS", "sm", "tcp"]
    );
}

fn a_remedy_is_found_by_trying() {
    let flags = format!(
        "doctor --transport ucx --memory host --env UCX_TLS=self {}",
        library(Need::UcxNew, "ucx")
    );
    let output = putget(&flags).exits(1);
    assert_contains(&output.stdout, "cured by UCX_TLS=all");
    assert_contains(&output.stdout, "not by UCX_RNDV_THRESH=inf");
    assert_contains(&output.stdout, "fix: `export UCX_TLS=all` worked here");
    assert_contains(&output.stdout, "The lowest layer that breaks is ucx");
    assert_contains(&output.stderr, "Trying remedies");
    assert!(!putget(&format!("{flags} --no-remedies")).exits(1).stdout.contains("cured"));
}

fn libraries_without_cuda_are_the_cause() {
    let libraries = [library(Need::UcxOld, "ucx"), library(Need::FabricOld, "fabric")].join(" ");
    let flags = format!("doctor --json --transport ucx,fabric {libraries} {}", stand_in_cuda());
    let found = findings(&json(&putget(&flags).exits(0).stdout));
    for wanted in
        ["warning ucx-without-cuda", "warning fabric-without-cuda", "note provider-without-gpu"]
    {
        assert!(found.contains(&wanted.into()), "{found:?}");
    }
    assert!(!found.contains(&"note not-possible".into()), "{found:?}");
}

fn the_lowest_broken_layer_is_named() {
    let flags = format!("doctor --transport shm,cuda {}", stand_in_cuda());
    assert_contains(&putget(&flags).exits(0).stdout, "cuda cuda@1:cuda  put");
    let output = putget(&format!("{flags} --env STAND_IN_FAIL=cuIpcOpenMemHandle_v2")).exits(1);
    assert_eq!(layer(&output, "cuda"), "BROKEN");
    assert_contains(&output.stdout, "cuIpcOpenMemHandle_v2: CUDA_ERROR_UNKNOWN");
    assert_contains(&output.stdout, "The lowest layer that breaks is cuda");
}

fn a_peer_shows_what_the_sides_disagree_on() {
    let server = Server::on_loopback(&library(Need::UcxNew, "ucx"));
    let flags = format!(
        "--transport tcp,ucx --memory host --no-remedies --timeout 1s {}",
        library(Need::UcxOld, "ucx")
    );
    let stdout = putget(&format!("doctor {flags} --peer {}", server.address)).output().stdout;
    assert_contains(&stdout, "[sides-differ]: one side has UCX 1.13.1 and the other UCX 1.22");
    let disagreement = stdout.lines().find(|line| line.starts_with("ucx/about")).unwrap();
    assert!(disagreement.find("UCX 1.13") < disagreement.find("UCX 1.22"), "{stdout}");
    assert!(
        stdout.lines().any(|line| line.starts_with("tcp ") && line.ends_with("B/s")),
        "{stdout}"
    );
}

/// The bridge at 02:01.0 is below the guest's PCIe switch, and the kernel enables ACS on it.
fn acs_and_memlock_are_read_in_a_guest() {
    let script = r#"
        "$@" --transport shm >on.json
        setpriv --bounding-set -sys_admin,-ipc_lock --inh-caps -sys_admin,-ipc_lock \
          sh -c 'ulimit -l 64; "$@" --transport verbs' - "$@" >user.json
        setpci -s 02:01.0 ECAP_ACS+0x6.w=0000
        "$@" --transport verbs >off.json
        "$1" doctor diff on.json off.json"#;
    let mut doctor = putget("doctor --json --timeout 60s").in_guest(script);
    doctor.command.env("PCIE", "1");
    let output = doctor.exits(0);
    let [on, user, off] = ["on", "user", "off"]
        .map(|name| json(&fs::read_to_string(output.path(format!("{name}.json"))).unwrap()));

    let acs = "pci/0000:02:01.0/acs";
    assert_eq!(on["facts"][acs], "redirects (SrcValid ReqRedir CmpltRedir UpstreamFwd)");
    assert_eq!([&off["facts"][acs], &user["facts"][acs]], ["off", "unknown"]);
    assert_eq!(on["facts"]["pci/0000:00:11.0/acs"], "none");
    assert_eq!(on["facts"]["pci/0000:02:01.0/parent"], "0000:01:00.0");
    assert_eq!([&on["facts"]["host/iommu"], &on["facts"]["port/rxe0:1/routable-gid"]], ["on", "1"]);
    let first = output.stdout.lines().nth(1).unwrap();
    assert!(
        first.starts_with(acs) && first.contains("redirects") && first.ends_with("off"),
        "{first}"
    );

    assert_eq!(findings(&user)[0], "error memlock");
    assert_contains(&user["findings"][0]["evidence"].to_string(), "Cannot allocate memory");
    assert!(
        findings(&off).iter().all(|finding| finding.starts_with("note")),
        "{:#}",
        off["findings"]
    );
    assert!(off["probes"].as_array().unwrap().iter().all(|probe| probe["outcome"] == "measured"));
}

fn a_run_carries_its_findings() {
    let flags = "--op put,send --mode completion --size 41 --iterations 9 --repeats 1 --option allocator=user";
    let output = putget(&format!("run --transport ucx {flags} {}", Need::UcxOld.option())).exits(0);
    let rows = output.rows();
    assert_eq!([&rows[0]["finding"], &rows[1]["finding"]], ["emulated", ""]);
    let page = fs::read_to_string(output.path("out/report.html")).unwrap();
    for text in [&output.stdout, &page] {
        assert_contains(text, "emulates it with messages");
        assert_contains(text, "let UCX allocate it");
    }
}

fn the_field_cases_run_by_name() {
    let names = "bulk-tensor gpu-registration asymmetric-rendezvous gpudirect memory-matrix silent-fallback";
    for name in names.split(' ') {
        assert_contains(&putget(&format!("plan {name}")).exits(0).stdout, "cuda");
    }
    let rows = putget(&format!(
        "run silent-fallback --repeats 1 --iterations 9 {} {}",
        stand_in_cuda(),
        Need::UcxOld.option()
    ))
    .exits(0)
    .rows();
    for row in &rows {
        let expected = if &row["transport"] == "cuda" {
            ["measured", ""]
        } else {
            ["skipped", "ucx-without-cuda"]
        };
        assert_eq!([&row["outcome"], &row["finding"]], expected);
    }
}

fn bad_input_is_named() {
    for (flags, message) in [
        ("--sysroot nowhere", "cannot read nowhere"),
        ("--sysroot .", "has no sys folder"),
        ("--sysroot . --transport ucx", "cannot be used with"),
        ("--transport ucxx", "did you mean `ucx`?"),
        ("--option library=x", "TRANSPORT.NAME=VALUE"),
        ("--option verbs.devise=x", "did you mean `device`?"),
        ("--option verbs.port=x", "port is a number"),
        ("--memory gpu", "unknown memory kind"),
        ("--env UCX_TLS", "NAME=VALUE"),
        ("--timeout 0s", "--timeout"),
        ("diff other.json other.json", "other.json: this is not a complete snapshot"),
        ("diff nothing other.json", "nothing: "),
    ] {
        assert_contains(
            &putget(&format!("doctor {flags}")).with_file("other.json", "{}").exits(2).stderr,
            message,
        );
    }
    let copy = putget("doctor --sysroot copy")
        .with_file("copy/sys/class/infiniband/mlx5_0/ports/1/state", "2: INIT\n");
    assert_contains(
        &copy.exits(0).stdout,
        "The lowest layer that breaks is rdma [no-subnet-manager]",
    );
}

/// This test assumes one GPU without NVLink, and a UCX built with CUDA.
fn gpu_gets_are_found_emulated_and_cured() {
    let flags = format!("doctor --transport cuda,ucx {}", library(Need::UcxNew, "ucx"));
    let stdout = putget(&flags).exits(0).stdout;
    assert_contains(&stdout, "warning [ucx-get-emulated]");
    assert_contains(&stdout, "cured by UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on");
    let stdout = putget(&format!("{flags} --env UCX_TLS=tcp --no-remedies")).exits(0).stdout;
    assert_contains(&stdout, "warning [ucx-tls-without-cuda]");
}

//! Tests on a machine with one core, as an unprivileged user, and with a full disk.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::Stack;
use crate::support::{Need, Putget, assert_contains, putget, tests};

tests![
    a_user_needs_no_rights[UcxOld, FabricOld],
    verbs_needs_no_rights_and_one_core[Guest],
    mercury_needs_no_rights_under_yama[Guest, Mercury],
    an_unwritable_folder_is_named_before_anything_runs,
    a_full_disk_keeps_what_it_took_and_the_table[Namespaces],
    a_full_dev_shm_ends_with_a_cause[Namespaces, UcxOld, FabricOld],
];

const SHORT: &str =
    "--op put,get,rendezvous --mode latency --size 70001 --iterations 5 --repeats 1";
const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

pub fn a_single_core_serves_with_a_warning(stack: &Stack) {
    let core = rustix::thread::sched_getcpu().to_string();
    let run = putget(&format!("run {SHORT} {}", stack.flags()));
    for row in run.behind(["taskset", "--cpu-list", &core]).exits(0).rows() {
        row.assert("measured", "");
        assert_contains(&row["warnings"], "shared-core");
    }
}

/// Runs putget as an unprivileged user. The binary is copied to the test's folder, because that user
/// may have no access to the build folder.
pub fn as_a_user(putget: Putget) -> Putget {
    if !rustix::process::geteuid().is_root() {
        return putget;
    }
    fs::set_permissions(&putget.folder, fs::Permissions::from_mode(0o777)).unwrap();
    putget.in_script(&format!("cp \"$1\" putget && shift && exec {NOBODY} ./putget \"$@\""))
}

fn a_user_needs_no_rights() {
    let run = putget(&format!("run {SHORT} --transport shm,tcp,ucx,fabric"));
    assert_contains(&as_a_user(run).exits(0).stdout, "12 measured");
}

/// The guest cannot change the owner of files in the shared folder, so the user works in a tmpfs.
fn in_guest_as_a_user(flags: &str) -> String {
    let script = format!(
        "echo 1 >/proc/sys/kernel/yama/ptrace_scope && cp \"$1\" /run/putget && shift && chmod 777 /run && \
         cd /run && taskset --cpu-list 0 {NOBODY} ./putget \"$@\""
    );
    putget(&format!("run {SHORT} --timeout 60s {flags}")).in_guest(&script).exits(0).stdout
}

fn verbs_needs_no_rights_and_one_core() {
    let stdout = in_guest_as_a_user("--transport verbs");
    assert_contains(&stdout, "3 measured");
    assert_contains(&stdout, "[shared-core]");
}

fn mercury_needs_no_rights_under_yama() {
    let flags = format!("--transport mercury {}", Need::Mercury.option());
    assert_contains(&in_guest_as_a_user(&flags), "3 measured");
}

fn an_unwritable_folder_is_named_before_anything_runs() {
    for (out, message) in [("closed", "results.jsonl"), ("closed/out", "cannot make the folder")] {
        let run = putget(&format!("run --transport shm --duration 1h --out {out}"));
        let closed = run.folder.path().join("closed");
        fs::create_dir(&closed).unwrap();
        fs::set_permissions(&closed, fs::Permissions::from_mode(0o555)).unwrap();
        let stderr = as_a_user(run).exits(2).stderr;
        assert_contains(&stderr, message);
        assert_contains(&stderr, "Permission denied");
    }
}

/// Runs putget with a private tmpfs of this size mounted at `place`.
fn with_small(place: &str, size: &str, after: &str, putget: Putget) -> Putget {
    let script = format!(
        "mkdir -p {place} && mount -t tmpfs -o size={size} small {place} && \"$@\"; status=$?; {after}; exit $status"
    );
    putget.in_script(&script).behind(["unshare", "--mount"])
}

fn a_full_disk_keeps_what_it_took_and_the_table() {
    let flags = "--transport shm --mode latency --size 1..64k --iterations 200 --repeats 1";
    // The disk fills up either during the run or while the HTML report is written.
    for (size, file) in [("16k", "results.jsonl"), ("64k", "report.html")] {
        let run = putget(&format!("run {flags} --out disk"));
        let output = with_small("disk", size, "cp -r disk out", run).exits(1);
        assert_contains(&output.stderr, &format!("writing disk/{file}: No space left on device"));
        assert_contains(&output.stdout, "shm put latency host:host\n");
        assert_contains(&output.stdout, "shm, one copy");
        assert!(output.measurements().len() > 1);
        assert!(!output.path("out/report.html").exists(), "half a page was left");
    }
}

/// A container's /dev/shm has only 64 MiB by default.
fn a_full_dev_shm_ends_with_a_cause() {
    let run = putget(&format!("run {SHORT} --transport shm,ucx,fabric"));
    for row in with_small("/dev/shm", "4k", "true", run).exits(1).rows() {
        match &row["transport"] {
            "shm" => row.assert("measured", ""),
            "ucx" => assert_contains(&row["finding"], "dev-shm-full"),
            _ => row.assert("skipped", "whether /dev/shm has room"),
        }
    }
}

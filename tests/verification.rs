//! Checks that verification catches a back end that loses, corrupts or delays data.

use crate::support::{Need, Output, preload, putget, stand_in_cuda, tests};

tests![
    a_sound_back_end_passes,
    wrong_bytes_are_corrupt,
    a_fault_inside_the_timed_loop_is_caught,
    a_fault_that_spares_lone_transfers_is_caught,
    a_fault_that_starts_in_the_timed_loop_and_only_under_load_is_caught,
    a_library_that_loses_nine_copies_in_ten_is_caught[Compiler, UcxOld],
    verification_takes_bounded_memory,
    a_fault_in_the_return_leg_is_caught,
    a_buffer_that_is_too_short_fails_before_any_transfer,
    a_payload_of_the_users_is_what_the_timed_loop_delivers,
    lost_atomics_are_corrupt,
    a_lost_message_times_out,
    late_delivery_shows_in_the_time,
    an_allocation_in_the_timed_loop_is_caught,
];

fn faulty(flags: &str, status: i32) -> Output {
    putget(&format!("run --transport faulty --repeats 1 --warmup 0 {flags}")).exits(status)
}

const EVERY_MODE: &str = "--mode latency,completion,bandwidth --iterations 50";

fn a_sound_back_end_passes() {
    let rows = faulty(&format!("--op put,get,eager --size 1,41,602113 {EVERY_MODE}"), 0).rows();
    assert_eq!(rows.len(), 27);
    rows.iter().for_each(|row| row.assert("measured", ""));
}

fn a_payload_of_the_users_is_what_the_timed_loop_delivers() {
    let run = |flags: &str, status| {
        let cases = format!("--op put,get,eager --size 1,41,1602113 {EVERY_MODE} --repeats 1");
        putget(&format!("run --transport faulty --payload words.txt {cases} {flags}"))
            .with_file("words.txt", "\u{feff}0x34333231, 0x38373635,\r\n0x00000039\r\n")
            .exits(status)
    };
    for row in run("", 0).rows() {
        row.assert("measured", "");
        assert!(row["payload"].starts_with("12B-") && row["case"].contains(&row["payload"]));
    }
    // The fault starts after the first rounds of verification, and the first byte is 0x31.
    let late = "--op put --mode completion --size 1 --duration 200ms --option after=2000";
    let lost = putget(&format!(
        "run --transport faulty --payload 0x34333231 --warmup 0 --option fault=drop {late}"
    ));
    lost.exits(1).only_row().assert("corrupt", "byte 0 of buffer 0 is 0xce, not 0x31");
}

fn wrong_bytes_are_corrupt() {
    for (fault, cases, reason) in [
        (
            "flip",
            "--op put,get,eager --size 1,41,602113 --mode latency,completion,bandwidth",
            "1 of",
        ),
        (
            "replay",
            "--op put,get,eager --size 1,41,602113 --mode latency,completion,bandwidth",
            "stale data",
        ),
        ("misplace", "--op put,get,eager --size 41,602113 --mode latency,bandwidth", "are wrong"),
        ("drop", "--op put,get --size 1,41,602113 --mode completion,bandwidth", "never written"),
    ] {
        for row in faulty(&format!("--option fault={fault} {cases} --iterations 50"), 1).rows() {
            row.assert("corrupt", reason);
            let owner = if &row["op"] == "get" { "at the initiator" } else { "at the target" };
            // In a ping-pong both sides own a destination.
            row.assert("corrupt", if &row["mode"] == "latency" { "at the " } else { owner });
        }
    }
}

/// The fault starts only after the first verification round and the first timed operations.
fn a_fault_inside_the_timed_loop_is_caught() {
    let flags =
        "--op put,get --size 602113 --mode completion,bandwidth --window 2 --iterations 2000";
    for row in faulty(&format!("{flags} --option fault=drop --option after=500"), 1).rows() {
        row.assert("corrupt", "602113 of 602113 bytes");
    }
    let late =
        "--size 41 --mode bandwidth --iterations 2000 --option fault=flip --option after=500";
    faulty(late, 1).only_row().assert("corrupt", "byte 20 of buffer 0");
}

const STREAMS: &str = "--op put,get --mode bandwidth --size 1,4099,602113 --iterations 200";

fn a_fault_that_spares_lone_transfers_is_caught() {
    for (fault, reason) in [("overflow", "never written"), ("overwrite", "are wrong")] {
        let flags = format!("{STREAMS} --option fault={fault}");
        faulty(&flags, 1).rows().iter().for_each(|row| row.assert("corrupt", reason));
        let alone = faulty(&format!("{flags} --window 1"), 0).rows();
        alone.iter().for_each(|row| row.assert("measured", ""));
    }
}

/// The timed loop keeps overwriting one buffer, so only the verification round after it can reveal
/// these faults.
fn a_fault_that_starts_in_the_timed_loop_and_only_under_load_is_caught() {
    for fault in ["skip", "overflow", "overwrite"] {
        let rows =
            faulty(&format!("{STREAMS} --option fault={fault} --option after=150"), 1).rows();
        rows.iter().for_each(|row| row.assert("corrupt", "are wrong"));
    }
}

fn a_library_that_loses_nine_copies_in_ten_is_caught() {
    let lossy = preload("lose_copies");
    for backend in [
        "shm".into(),
        format!("ucx {}", Need::UcxOld.option()),
        format!("cuda --memory cuda --working-set 1x {}", stand_in_cuda()),
    ] {
        let cases = "--op put,get --mode completion,bandwidth --size 602112 --duration 20ms";
        let run = putget(&format!("run --transport {backend} {cases} --repeats 1 --env {lossy}"));
        run.exits(1).rows().iter().for_each(|row| row.assert("corrupt", "never written"));
    }
}

/// A separate buffer for each message of this window would take 4 GiB on each side.
fn verification_takes_bounded_memory() {
    let flags = "--op put --mode bandwidth --size 4MiB --window 1000 --iterations 1000";
    let sides = faulty(flags, 0).measurements().remove(0).sides;
    for side in [sides.initiator, sides.target] {
        assert!(side.peak_memory_bytes.unwrap() < 200 << 20, "{side:?}");
    }
}

fn a_fault_in_the_return_leg_is_caught() {
    let output = faulty("--size 41 --mode latency --iterations 50 --target-option fault=flip", 1);
    output.only_row().assert("corrupt", "at the initiator");
}

fn a_buffer_that_is_too_short_fails_before_any_transfer() {
    let row =
        faulty("--op put --mode bandwidth --size 1MiB --option fault=short-buffer", 1).only_row();
    row.assert("failed", "bytes, but the case needs");
}

fn lost_atomics_are_corrupt() {
    let cases = "--op add,fetch-add --mode latency,completion,bandwidth --iterations 2000";
    for row in faulty(&format!("{cases} --option fault=drop --option after=500"), 1).rows() {
        // On a slow machine the check before the last batch finds the loss, after fewer operations.
        row.assert("corrupt", &format!(" {} operations", &row["op"]));
    }
}

fn a_lost_message_times_out() {
    let flags = "--op put,eager --size 41 --mode latency --timeout 300ms --option fault=drop";
    for row in faulty(flags, 1).rows() {
        row.assert("timed-out", "no progress for 300 ms");
    }
}

/// The fault reports completion at once and delivers 2 ms later. A lower bound on a time holds
/// however busy the machine is.
fn late_delivery_shows_in_the_time() {
    let flags = "--op put,eager --size 41 --mode latency,completion,bandwidth --iterations 1";
    for row in faulty(&format!("{flags} --option fault=delay"), 0).rows() {
        assert!(row.number("mean_ns") >= 2e6, "{row:#?}");
        if &row["mode"] != "bandwidth" {
            assert!(row.number("min_ns") >= 1.99e6, "{row:#?}");
        }
    }
}

fn an_allocation_in_the_timed_loop_is_caught() {
    let output = faulty("--size 8 --mode bandwidth --iterations 50 --option fault=allocate", 1);
    output.only_row().assert("failed", "the timed loop allocated 50 times");
}

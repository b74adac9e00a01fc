use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::rate::Rate;
use bench_core::model::record::Run;

use crate::tests::{case, measured, rows, run};
use crate::{Report, Summary, Terminal};

fn run_of(times: &[(Case, u64)]) -> Run {
    let repeats =
        |(case, ns): &(Case, u64)| [*ns, ns + ns / 100].map(|ns| measured(case, ns, 1000));
    run(
        &Vec::from_iter(times.iter().map(|(case, _)| case)),
        times.iter().flat_map(repeats).collect(),
    )
}

fn answers(times: &[(Case, u64)]) -> Vec<String> {
    let run = run_of(times);
    super::of(&Report::of(&Summary::of(&run).unwrap()))
        .into_iter()
        .map(|answer| answer.text)
        .collect()
}

fn with_threshold(size: u64, value: &str) -> Case {
    let env = bench_core::Sides::from_fn(|_| [("UCX_RNDV_THRESH".into(), value.into())].into());
    Case { env, ..case(size) }
}

#[test]
fn the_fastest_path_comes_with_its_share_of_the_limit() {
    let stream =
        |transport| Case { window: 32, ..Case::new(transport, Op::Put, Mode::Bandwidth, 4096) };
    assert_eq!(
        answers(&[(stream("tcp"), 4000), (stream("shm"), 815), (case(8), 50), (case(64), 60)]),
        [
            "Highest bandwidth for host:host: 5.00 GB/s, 50% of the limit, by shm put 4KiB.",
            "Lowest latency for host:host: 50.0 ns by shm get 8B."
        ]
    );
}

#[test]
fn a_swept_setting_says_which_value_wins_where() {
    let times = [(8, 100, 101), (64, 100, 200), (512, 100, 300), (4096, 500, 250)];
    let cases = times.map(|(size, low, high)| {
        [(with_threshold(size, "1k"), low), (with_threshold(size, "8k"), high)]
    });
    assert_eq!(
        answers(&cases.concat())[1],
        "UCX_RNDV_THRESH in shm get latency host:host: no value clearly wins at 8B; 1k wins from 64B to 512B, \
         2.00 to 3.00 times as fast; 8k wins at 4KiB, 2.00 times as fast."
    );
    assert_eq!(rows(&run_of(&cases.concat()))[1]["UCX_RNDV_THRESH"], "8k");
}

#[test]
fn the_knee_is_the_last_load_without_a_queue() {
    let sweep = |times: [u64; 3]| {
        let paced = |(rate, ns)| (Case { rate: Some(Rate::PerSecond(rate)), ..case(8) }, ns);
        answers(&Vec::from_iter([1e3, 1e4, 1e5].into_iter().zip(times).map(paced))).remove(0)
    };
    assert!(sweep([1000, 1500, 9000]).contains("the knee is at 10.0 k/s, where p50 is 1.50 us"));
    assert!(sweep([3000, 1000, 1200]).contains("there is no knee up to 100 k/s"));
}

#[test]
fn tables_fit_the_terminal_and_keep_every_row() {
    let mut times = Vec::new();
    for op in [Op::Put, Op::CompareSwap, Op::Rendezvous] {
        for (mode, memory) in [(Mode::Completion, "cuda-managed"), (Mode::Bandwidth, "pinned:cuda")]
        {
            for (size, value) in [(8, "0"), (602_113, "intra:16384,inter:1048576")] {
                let memory = bench_core::model::memory::SrcDst::parse(memory, str::parse).unwrap();
                times.push((Case { op, mode, memory, ..with_threshold(size, value) }, 123_456));
            }
        }
    }
    let run = run_of(&times);
    for columns in [80, 120] {
        let text = crate::table(
            &Summary::of(&run).unwrap(),
            Terminal { columns: Some(columns), has_colour: false },
        );
        assert!(text.lines().all(|line| line.chars().count() <= columns), "{text}");
        assert_eq!(text.matches("602113B ").count(), times.len() / 2, "{text}");
    }
    let coloured =
        crate::table(&Summary::of(&run).unwrap(), Terminal { columns: None, has_colour: true });
    assert!(coloured.starts_with("\x1b[1m"));
}

//! Runs putget and the tools that it is compared with (its peers) alternately on the same cores, and
//! prints their speed ratios with confidence intervals.

mod bare;
mod bare_nixl;
mod blocks;
mod cpu;
mod gpu;
mod matchup;
mod programs;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
#[command(name = "ci/benchmark")]
struct Arguments {
    /// Run only the matchups whose name has every word of one of these filters, such as "ucx 1.22
    /// tcp"
    filters: Vec<String>,
    /// The putget binary to measure
    #[arg(long, value_name = "FILE")]
    putget: PathBuf,
    /// The install prefix of a UCX that has bin/ucx_perftest. May be given several times
    #[arg(long, value_name = "PREFIX")]
    ucx: Vec<PathBuf>,
    /// The install prefix of a libfabric that has bin/fi_pingpong. May be given several times
    #[arg(long, value_name = "PREFIX")]
    fabric: Vec<PathBuf>,
    /// The install prefix of a Mercury that has bin/hg_rate and the other hg_* benchmarks
    #[arg(long, value_name = "PREFIX")]
    mercury: Option<PathBuf>,
    /// The libnixl_capi.so to run NIXL's matchups with
    #[arg(long, value_name = "FILE")]
    nixl: Option<PathBuf>,
    /// Also run the GPU matchups, against this nvbandwidth binary and the last --ucx
    #[arg(long, value_name = "FILE")]
    nvbandwidth: Option<PathBuf>,
    /// The cores to pin the initiator and the target to
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "0,1")]
    cpus: Vec<usize>,
    /// How many times to run each program of a matchup
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..=99))]
    rounds: u8,
    /// Go on to this many rounds if the range of a ratio includes its target
    #[arg(long, value_name = "ROUNDS", default_value_t = 0)]
    most_rounds: u8,
}

fn main() -> anyhow::Result<()> {
    if let [_, flag, arguments @ ..] = &Vec::from_iter(std::env::args())[..]
        && flag == bare_nixl::FLAG
    {
        return bare_nixl::run_side(arguments);
    }
    let arguments = Arguments::parse();
    let cpus: [usize; 2] = arguments.cpus[..]
        .try_into()
        .map_err(|_| anyhow::anyhow!("--cpus takes exactly two cores, such as 0,1"))?;
    let bench = programs::Bench { putget: std::path::absolute(&arguments.putget)?, cpus };
    let ucx: Vec<_> =
        arguments.ucx.iter().map(|prefix| programs::Ucx::find(prefix)).collect::<Result<_, _>>()?;

    let mut matchups = cpu::native(&bench, &ucx);
    matchups.extend(ucx.iter().flat_map(|ucx| cpu::ucx(&bench, ucx)));
    matchups.extend(ucx.iter().flat_map(|ucx| cpu::uct(&bench, ucx)));
    matchups.extend(arguments.fabric.iter().flat_map(|prefix| cpu::fabric(&bench, prefix)));
    matchups.extend(arguments.mercury.iter().flat_map(|prefix| cpu::mercury(&bench, prefix)));
    matchups
        .extend(arguments.nvbandwidth.iter().flat_map(|tool| gpu::all(&bench, tool, ucx.last())));
    matchups.push(blocks::flat_cost(&bench));
    matchups.extend(arguments.nixl.iter().map(|library| blocks::nixl(&bench, library, false)));
    if arguments.nvbandwidth.is_some() {
        matchups.push(blocks::on_gpu(&bench));
        matchups.extend(arguments.nixl.iter().map(|library| blocks::nixl(&bench, library, true)));
    }
    let is_wanted =
        |name: &str| arguments.filters.iter().any(|filter| matchup::has_words(name, filter));
    matchups.retain(|matchup| arguments.filters.is_empty() || is_wanted(&matchup.name));
    anyhow::ensure!(
        !matchups.is_empty(),
        "no matchup has all the words of a filter in its name; use fewer words"
    );

    cpus.into_iter().for_each(bare::keep_awake);
    println!(
        "| Work | putget | Peer | Times as fast | Range | Rounds | Target |\n|---|---|---|---|---|---|---|"
    );
    let mut broken = 0;
    for matchup in &mut matchups {
        match matchup.hold(arguments.rounds.into()..=arguments.most_rounds.into()) {
            Ok(lines) => lines.iter().for_each(|line| println!("{line}")),
            Err(error) => {
                broken += 1;
                eprintln!("{}: {error:#}", matchup.name);
            }
        }
    }
    anyhow::ensure!(broken == 0, "{broken} matchups failed to run; see the errors above");
    Ok(())
}

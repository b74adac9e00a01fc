//! `putget plan`

use std::process::ExitCode;

use bench_core::control::supervisor::Supervisor;
use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::memory::SrcDst;

use crate::cases::Selection;
use crate::run::peer::Peer;
use crate::run::ranks::Ranks;
use crate::{BadInput, FAILED, output, settings};

/// List the cases that a run would measure, one per line, without running them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  putget plan tensor
  putget plan my.toml --transport ucx --size 4KiB
  srun -N 2 --ntasks-per-node 8 putget plan --placement --transport verbs --memory cuda")]
pub struct Arguments {
    /// Print the GPU, NIC, cores and NUMA node that each rank would use, instead of the cases
    #[arg(long)]
    placement: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    peer: Peer,
    #[command(flatten)]
    ranks: Ranks,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    if arguments.placement {
        return print_placement(&arguments);
    }
    if arguments.peer.is_given() {
        return Err(BadInput("plan uses --peer only together with --placement".into()).into());
    }
    let plan = arguments.selection.plan()?;
    settings::print_notes(&plan.notes);
    output::print(plan.cases.iter().map(Case::id).collect::<Vec<_>>().join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

fn print_placement(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let Some(leader) = arguments.ranks.join(&arguments.peer)? else { return Ok(ExitCode::SUCCESS) };
    let mut plan = arguments.selection.plan()?;
    let mut supervisor = leader.supervisor(&arguments.peer)?;
    settings::settle(&mut plan, &mut supervisor);

    let mut shown = Vec::new();
    for case in &plan.cases {
        let title = title(case);
        if supervisor.is_interrupted() {
            return Ok(ExitCode::from(FAILED));
        } else if !shown.contains(&title) {
            let gap = if shown.is_empty() { "" } else { "\n" };
            output::print(format!("{gap}{title}\n{}", table(&mut supervisor, case)?))?;
            shown.push(title);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Names those parameters of a case that decide its placement.
fn title(case: &Case) -> String {
    let Case { numa, cpus, options, env, .. } = case.clone();
    let bare = Case { numa, cpus, options, env, ..Case::new("", Op::Put, Mode::Latency, 0) };
    // The operation decides which side holds which buffer, and that matters only if they differ.
    let SrcDst { source, destination } = case.memory;
    let op = (source != destination).then(|| format!("{} {}", case.op, case.mode));
    let words = [case.transport.clone()].into_iter().chain(op).chain([case.memory.to_string()]);
    bench_core::os::text::plain(&words.chain(bare.details()).collect::<Vec<_>>().join(" "))
}

fn table(supervisor: &mut Supervisor, case: &Case) -> anyhow::Result<String> {
    let placements = supervisor.placements(case)?;
    let hosts = supervisor.ranks().map(|host| host.facts.get("hostname").cloned());
    let ranks: Vec<_> = hosts.map(Option::unwrap_or_default).zip(placements).collect();
    Ok(reports::placement_table(&ranks))
}

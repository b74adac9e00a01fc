//! The conformance suite for all back ends. A new entry in the registry is tested automatically.
//!
//! Test builds also count allocations, so a case fails if its timed loop allocates.

use bench_core::measure::backend::Descriptor;
use bench_core::model::case::{Op, TrialLength};
use transports::REGISTRY;

use crate::support::{Need, Test, putget, stand_in_cuda};

/// Every back end must support these operations, in every mode.
const REQUIRED: [Op; 4] = [Op::Put, Op::Get, Op::Send, Op::Rendezvous];

/// The required operations that a back end may lack. Mercury's messages are RPCs, and UCT's are
/// active messages.
const EXEMPTIONS: &[(&str, Op)] = &[("mercury", Op::Send), ("uct", Op::Send)];

const GPU_PAIRS: &str = "--memory host:cuda,cuda:host,pinned:cuda,cuda:pinned,cuda:cuda";
const KERNEL_PAIRS: &str = "--memory pinned:cuda,cuda:pinned,cuda:cuda --option engine=sm";
const BOTH_SCHEMES: &str =
    "--op rendezvous --size 41,9001 --option rendezvous=pull --option rendezvous=push";

const ENGINES: &str = "--option engine=batch --option engine=graph --option engine=resident";
/// The guest is slow, and a few iterations are enough to run every code path.
const IN_GUEST: &str = "--iterations 7 --timeout 60s";

/// These variants run only the short suite, because they are slow, or because another variant runs the
/// same code through the whole suite.
const SHORT_VARIANTS: &[&str] = &[
    "ucx::guest",
    "fabric::guest",
    "mercury::guest",
    "ucx::new_one_process",
    "ucx::new_huge_pages",
    "shm::huge_pages",
    "tcp::huge_pages",
    "shm::stand_in_pinned",
    "tcp::stand_in_pinned",
    "tcp::stand_in_managed",
    "cuda::stand_in_both_schemes",
    "cuda::stand_in_managed",
];

const OLD_FABRIC: &[Need] = &[Need::FabricOld];
const NEW_FABRIC: &[Need] = &[Need::FabricNew];
const MERCURY_OFI: &[Need] = &[Need::Mercury, Need::FabricNew];

fn mercury_over(protocol: &str) -> String {
    format!(
        "{} {} --option protocol={protocol}",
        Need::Mercury.option(),
        Need::FabricNew.search_path()
    )
}

type Variant = (&'static str, &'static [Need], fn() -> String);

const VARIANTS: &[Variant] = &[
    ("fabric old_shm", OLD_FABRIC, || Need::FabricOld.option()),
    ("fabric new_shm", NEW_FABRIC, || Need::FabricNew.option()),
    ("fabric old_tcp", OLD_FABRIC, || Need::FabricOld.option() + " --option provider=tcp"),
    ("fabric new_tcp", NEW_FABRIC, || Need::FabricNew.option() + " --option provider=tcp"),
    ("fabric new_untagged", NEW_FABRIC, || {
        Need::FabricNew.option()
            + " --op send --option messages=untagged --option provider=shm --option provider=tcp"
    }),
    ("fabric new_both_schemes", NEW_FABRIC, || {
        format!("{} {BOTH_SCHEMES}", Need::FabricNew.option())
    }),
    ("mercury na_sm", &[Need::Mercury], || Need::Mercury.option()),
    ("mercury both_schemes", &[Need::Mercury], || {
        format!("{} {BOTH_SCHEMES}", Need::Mercury.option())
    }),
    ("mercury ofi_tcp", MERCURY_OFI, || mercury_over("ofi+tcp")),
    ("mercury ofi_shm", MERCURY_OFI, || mercury_over("ofi+shm")),
    ("mercury ucx", &[Need::Mercury, Need::UcxOld], || {
        Need::Mercury.option() + " --option protocol=ucx+tcp"
    }),
    ("nixl wheel", &[Need::Nixl], || Need::Nixl.option()),
    ("nixl pull_in_one_process", &[Need::Nixl], || {
        Need::Nixl.option()
            + " --op rendezvous --size 41 --option rendezvous=pull --option processes=1"
    }),
    ("uct new_sysv", &[Need::UcxNew], || Need::UcxNew.option() + " --option tl=sysv"),
    ("uct new_cma", &[Need::UcxNew], || Need::UcxNew.option() + " --option tl=cma"),
    ("uct old_tcp", &[Need::UcxOld], || Need::UcxOld.option() + " --option tl=tcp"),
    ("verbs guest", &[Need::Guest], String::new),
    ("ucx guest", &[Need::Guest, Need::UcxOld], ucx_on_soft_roce),
    ("fabric guest", &[Need::Guest, Need::FabricOld], || {
        Need::FabricOld.option() + " --option provider=verbs --env FI_UNIVERSE_SIZE=4"
    }),
    ("mercury guest", &[Need::Guest, Need::Mercury, Need::FabricNew], || {
        mercury_over("ofi+verbs") + " --env FI_UNIVERSE_SIZE=4"
    }),
];

pub fn ucx_on_soft_roce() -> String {
    // UCX 1.13 hangs on Soft-RoCE unless the GID check is off. Short queues make connecting faster.
    let variables = [
        "UCX_TLS=rc_verbs,ud_verbs",
        "UCX_UD_VERBS_ETH_DGID_CHECK=n",
        "UCX_IB_RX_QUEUE_LEN=128",
        "UCX_IB_RX_BUFS_GROW=128",
        "UCX_IB_TX_BUFS_GROW=128",
    ];
    format!("{} --env {}", Need::UcxOld.option(), variables.join(" --env "))
}

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    let mut add =
        |transport: &'static str, variant: &str, needs: &[Need], flags: fn() -> String| {
            let in_guest = needs.iter().any(|need| matches!(need, Need::Guest));
            let name = format!("{transport}::{variant}");
            let suite = if SHORT_VARIANTS.contains(&name.as_str()) {
                include_str!("data/conformance-short.toml")
            } else {
                include_str!("data/conformance.toml")
            };
            tests.push(Test {
                name: format!("conformance::{name}"),
                needs: needs.to_vec(),
                run: Box::new(move || conforms(transport, suite, &flags(), in_guest)),
            });
        };
    for backend in REGISTRY.iter().filter(|backend| backend.name != "faulty") {
        add(backend.name, "as_found", &[Need::Backend(backend.name)], String::new);
    }
    for transport in ["shm", "tcp"] {
        add(transport, "one_process", &[], || "--option processes=1".into());
        add(transport, "both_schemes", &[], || BOTH_SCHEMES.into());
        add(transport, "huge_pages", &[Need::HugePages], || "--memory huge:host,host:huge".into());
        add(transport, "stand_in_pinned", &[Need::Compiler], || {
            format!("--memory pinned {}", stand_in_cuda())
        });
    }
    add("tcp", "stand_in_managed", &[Need::Compiler], || {
        format!("--memory cuda-managed {}", stand_in_cuda())
    });

    add("ucx", "old", &[Need::UcxOld], || Need::UcxOld.option());
    add("ucx", "new", &[Need::UcxNew], || Need::UcxNew.option());
    add("ucx", "old_tcp", &[Need::UcxOld], || Need::UcxOld.option() + " --env UCX_TLS=tcp");
    add("ucx", "new_tcp", &[Need::UcxNew], || Need::UcxNew.option() + " --env UCX_TLS=tcp");
    add("ucx", "old_user_memory", &[Need::UcxOld], || {
        Need::UcxOld.option() + " --option allocator=user"
    });
    add("ucx", "new_user_memory", &[Need::UcxNew], || {
        Need::UcxNew.option() + " --option allocator=user"
    });
    add("ucx", "new_one_process", &[Need::UcxNew], || {
        Need::UcxNew.option() + " --option processes=1"
    });
    add("ucx", "new_huge_pages", &[Need::UcxNew, Need::HugePages], || {
        Need::UcxNew.option() + " --memory huge"
    });

    add("cuda", "stand_in", &[Need::Compiler], || format!("{GPU_PAIRS} {}", stand_in_cuda()));
    add("cuda", "stand_in_sm", &[Need::Compiler], || format!("{KERNEL_PAIRS} {}", stand_in_cuda()));
    // On one core the sides yield while they wait, which lets the resident kernel's threads run.
    add("cuda", "stand_in_engines", &[Need::Compiler], || {
        format!("{ENGINES} --op put,rendezvous --memory pinned:cuda --cpus 0,0 {}", stand_in_cuda())
    });
    add("cuda", "stand_in_both_schemes", &[Need::Compiler], || {
        format!("{BOTH_SCHEMES} --memory host:cuda,cuda:pinned {}", stand_in_cuda())
    });
    add("cuda", "stand_in_frameworks", &[Need::Compiler], || {
        format!("--op put,get --size 41 --memory cuda-vmm:cuda-pool {}", stand_in_cuda())
    });
    add("cuda", "stand_in_two_gpus", &[Need::Compiler], || {
        format!("--memory cuda@0:cuda@1 {}", stand_in_cuda())
    });
    add("cuda", "stand_in_managed", &[Need::Compiler], || {
        format!("--memory cuda-managed,host:cuda-managed --option processes=1 {}", stand_in_cuda())
    });

    for (variant, needs, flags) in VARIANTS {
        let (transport, variant) = variant.split_once(' ').unwrap();
        add(transport, variant, needs, *flags);
    }

    // Managed memory is left out, because it is used on a real GPU only when a user asks for it.
    add("cuda", "gpu", &[Need::Gpu], || GPU_PAIRS.into());
    add("cuda", "gpu_sm", &[Need::Gpu], || KERNEL_PAIRS.into());
    add("cuda", "gpu_engines", &[Need::Gpu], || {
        format!("{ENGINES} --op put,get,rendezvous --memory pinned:cuda,cuda:pinned,cuda:cuda")
    });
    add("cuda", "gpu_one_process", &[Need::Gpu], || {
        "--memory cuda:pinned,cuda:cuda --option processes=1".into()
    });
    add("cuda", "gpu_frameworks", &[Need::Gpu], || {
        "--op put,get --size 4099 --memory cuda-vmm,cuda-pool,pinned:cuda-vmm".into()
    });
    add("shm", "gpu_pinned", &[Need::Gpu], || "--memory pinned".into());
    tests
}

fn conforms(transport: &str, suite: &str, flags: &str, in_guest: bool) {
    let backend = Descriptor::find(REGISTRY, transport).unwrap();
    let effort = if in_guest { IN_GUEST } else { "" };
    let run = putget(&format!("run suite.toml --transport {transport} {flags} {effort}"))
        .with_file("suite.toml", suite);
    let output = if in_guest { run.in_guest("\"$@\"") } else { run }.exits(0);
    let plan = output.record().header.plan;
    let rows = output.rows();
    assert_eq!(rows.len(), plan.len());
    assert!(rows.iter().any(|row| &row["outcome"] == "measured"));
    for (case, row) in plan.iter().zip(&rows) {
        if let Some(refusal) = backend.validate(case).map(|refusal| refusal.message) {
            let is_exempt = EXEMPTIONS.contains(&(transport, case.op));
            // Some of a back end's options cannot apply to blocks.
            let is_option = case.has_blocks() && refusal.starts_with("engine ");
            assert!(
                is_exempt || is_option || !REQUIRED.contains(&case.op),
                "{}: {refusal}",
                case.id()
            );
            row.assert("skipped", &refusal);
            continue;
        }
        // UCT emulates nothing, so a transport skips what it lacks. tests/perftest checks which.
        if transport == "uct" && row["reason"].contains("`ucx_info -d` lists") {
            continue;
        }
        row.assert("measured", "");
        let TrialLength::Iterations(each) = case.effort.length else { panic!("no count") };
        let lanes = case.threads * if case.bidirectional { 2 } else { 1 };
        assert_eq!(row.number("iterations"), (each * u64::from(lanes)) as f64, "{row:#?}");
        let covered = (row.number("samples") + 1.0) * row.number("sample_every");
        assert!(row.number("samples") <= row.number("iterations"), "{row:#?}");
        assert!(covered > row.number("iterations"), "{row:#?}");
        assert!(row.number("min_ns") <= row.number("p50_ns"), "{row:#?}");
        assert!(row.number("ops_per_s") > 0.0, "{row:#?}");
        assert_eq!(row["bytes_per_s"].is_empty(), case.op == Op::Register, "{row:#?}");
        assert!(!row["path"].is_empty() && !row["path"].contains("unknown"), "{row:#?}");
    }
}

//! One suite for every back end. A new entry in the registry is tested here at once.
//!
//! These builds also count allocations, so a timed loop that allocates fails its case.

use bench_core::backend::Descriptor;
use bench_core::case::Op;
use transports::REGISTRY;

use crate::support::{Need, Test, putget, stand_in_cuda};

/// Every back end has these, in every mode.
const REQUIRED: [Op; 4] = [Op::Put, Op::Get, Op::Send, Op::Rendezvous];

const GPU_PAIRS: &str = "--memory host:cuda,cuda:host,pinned:cuda,cuda:pinned,cuda:cuda";
const KERNEL_PAIRS: &str = "--memory pinned:cuda,cuda:pinned,cuda:cuda --option engine=sm";
const BOTH_SCHEMES: &str =
    "--op rendezvous --size 41,602113 --option rendezvous=pull --option rendezvous=push";

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    let mut add =
        |transport: &'static str, variant: &str, needs: &[Need], flags: fn() -> String| {
            tests.push(Test {
                name: format!("conformance::{transport}::{variant}"),
                needs: needs.to_vec(),
                run: Box::new(move || conforms(transport, &flags())),
            });
        };
    for backend in REGISTRY.iter().filter(|backend| backend.by_default) {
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
    add("cuda", "stand_in_both_schemes", &[Need::Compiler], || {
        format!("{BOTH_SCHEMES} --memory host:cuda,cuda:pinned {}", stand_in_cuda())
    });
    add("cuda", "stand_in_two_gpus", &[Need::Compiler], || {
        format!("--memory cuda@0:cuda@1 {}", stand_in_cuda())
    });
    add("cuda", "stand_in_managed", &[Need::Compiler], || {
        format!("--memory cuda-managed,host:cuda-managed --option processes=1 {}", stand_in_cuda())
    });

    // Managed memory never runs on a real GPU unless a person asks for it.
    add("cuda", "gpu", &[Need::Gpu], || GPU_PAIRS.into());
    add("cuda", "gpu_sm", &[Need::Gpu], || KERNEL_PAIRS.into());
    add("cuda", "gpu_one_process", &[Need::Gpu], || {
        "--memory cuda:pinned,cuda:cuda --option processes=1".into()
    });
    add("shm", "gpu_pinned", &[Need::Gpu], || "--memory pinned".into());
    tests
}

fn conforms(transport: &str, flags: &str) {
    let backend = Descriptor::find(REGISTRY, transport).unwrap();
    let output = putget(&format!("run suite.toml --transport {transport} {flags}"))
        .with_file("suite.toml", include_str!("data/conformance.toml"))
        .exits(0);
    let plan = output.record().header.plan;
    let rows = output.rows();
    assert_eq!(rows.len(), plan.len());
    for (case, row) in plan.iter().zip(&rows) {
        if let Some(refusal) = backend.refusal(case) {
            assert!(!REQUIRED.contains(&case.op), "{}: {refusal}", case.id());
            row.assert("skipped", &refusal);
            continue;
        }
        row.assert("measured", "");
        let each = if case.op == Op::Register { 5 } else { 70 };
        let lanes = case.threads * if case.bidirectional { 2 } else { 1 };
        assert_eq!(row.number("iterations"), f64::from(each * lanes), "{row:#?}");
        assert_eq!(row.number("samples"), row.number("iterations"), "{row:#?}");
        assert!(row.number("min_ns") <= row.number("p50_ns"), "{row:#?}");
        assert!(row.number("bytes_per_s") > 0.0, "{row:#?}");
        assert!(!row["path"].is_empty() && !row["path"].contains("unknown"), "{row:#?}");
    }
}

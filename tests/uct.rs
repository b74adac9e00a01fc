//! Tests that are specific to UCT. The conformance suite covers its transports for host memory.

use crate::support::{putget, tests};

tests![gpu_memory_arrives_through_ucts_cuda_transports[Gpu, Backend("uct")]];

/// cuda_ipc's flush can return before its copies are done, which shows most with large messages.
fn gpu_memory_arrives_through_ucts_cuda_transports() {
    for transport in [
        "--option tl=cuda_ipc --memory cuda --env UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on",
        "--option tl=cuda_copy --option processes=1 --memory host:cuda,cuda:host",
    ] {
        let cases = "--op put,get --mode latency,completion,bandwidth --size 8,16MiB";
        let run = format!("run --transport uct {transport} {cases} --iterations 50 --repeats 1");
        putget(&run).exits(0).rows().iter().for_each(|row| row.assert("measured", ""));
    }
}

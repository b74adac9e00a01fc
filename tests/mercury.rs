//! Tests that are specific to Mercury. Its failures must include the reason from its logs.

use crate::support::{Need, Row, assert_contains, putget, stand_in_cuda, tests};
use crate::two_hosts::network::{Network, v4};
use crate::two_hosts::server::Server;

tests![
    device_memory_over_tcp_says_why_not[Mercury, FabricNew, Compiler],
    a_libfabric_without_cuda_gives_its_own_reason[Mercury, FabricNew, Compiler],
    a_protocol_that_does_not_exist_is_skipped[Mercury],
    ucx_gets_the_users_devices[Mercury],
    a_bulk_handle_may_be_sent_once[Mercury],
    rpcs_arrive_with_few_posted_receives_and_with_many[Mercury],
    the_default_within_a_host_refuses_device_memory[Mercury, Compiler],
    two_hosts_take_a_protocol_that_crosses_hosts[Mercury, Namespaces],
];

fn row(flags: &str) -> Row {
    let case = "--op rendezvous --mode bandwidth --size 602112";
    putget(&format!("run --transport mercury {case} {} {flags}", Need::Mercury.option()))
        .exits(1)
        .only_row()
}

fn into_gpu(protocol: &str) -> Row {
    let libraries = format!("{}:{}/lib", stand_in_cuda(), Need::FabricNew.prefix().display());
    row(&format!("--memory host:cuda --option protocol={protocol} {libraries}"))
}

fn a_libfabric_without_cuda_gives_its_own_reason() {
    let row = into_gpu("ofi+shm");
    row.assert("skipped", "built without CUDA");
    row.assert("skipped", "Cannot register memory for uninitialized iface; mercury->mem [error]");
}

fn device_memory_over_tcp_says_why_not() {
    let row = into_gpu("ofi+tcp");
    row.assert("skipped", "HG_OPNOTSUPPORTED; ofi+tcp cannot move device memory");
    row.assert("skipped", "selected provider does not support device registration");
}

fn a_protocol_that_does_not_exist_is_skipped() {
    let row = row("--option protocol=ofi+nonsense");
    row.assert("skipped", "cannot start ofi+nonsense");
    row.assert("skipped", "printed: ");
}

fn ucx_gets_the_users_devices() {
    let row = row("--option protocol=ucx+tcp --env UCX_NET_DEVICES=nonesuch");
    assert!(row["reason"].contains("nonesuch"), "{row:#?}");
}

fn the_default_within_a_host_refuses_device_memory() {
    let row = row(&format!("--memory host:cuda {}", stand_in_cuda()));
    row.assert("skipped", "na+sm copies with the CPU");
}

fn two_hosts_take_a_protocol_that_crosses_hosts() {
    let network = Network::of(2);
    let library = Need::Mercury.option().replace("library", "mercury.library");
    let serve = format!("serve --token-file token {library}");
    let _server = Server::start(network.hosts[1].runs(putget(&serve)));
    let case = "--transport mercury --op rpc --mode latency --size 8 --iterations 50 --repeats 1";
    for flags in ["", "--initiator-option protocol=ofi+tcp"] {
        let run =
            putget(&format!("run --peer {} --token-file token {case} {library} {flags}", v4(1)));
        let row = network.hosts[0].runs(run).with_file("token", "sesame").exits(0).only_row();
        assert_contains(&row["path"], "over ofi+tcp");
    }
}

fn a_bulk_handle_may_be_sent_once() {
    let cases = "--op rendezvous --mode latency,completion,bandwidth --size 4099 --working-set 3x \
                 --option bulk-handle=once --option rendezvous=pull --option rendezvous=push \
                 --iterations 100 --repeats 1";
    let run = format!("run --transport mercury {cases} {}", Need::Mercury.option());
    for row in putget(&run).exits(0).rows() {
        row.assert("measured", "");
        assert_contains(&row["path"], "RPC with an offset");
    }
}

/// Up to a window of 239, putget sizes the receives to the window. Beyond that, Mercury's default
/// applies, and with a window of 600 Mercury must add to it.
fn rpcs_arrive_with_few_posted_receives_and_with_many() {
    let cases = "--op rpc,rendezvous --mode bandwidth --size 8 --window 1,239,240,600 \
                 --option protocol=na+sm --iterations 3000 --repeats 1";
    let run = format!("run --transport mercury {cases} {}", Need::Mercury.option());
    let rows = putget(&run).exits(0).rows();
    assert_eq!(rows.len(), 8);
    rows.iter().for_each(|row| row.assert("measured", ""));
}

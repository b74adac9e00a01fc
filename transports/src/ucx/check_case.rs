//! The cases that UCX cannot run, and the settings that have no effect on a case.

use bench_core::measure::backend::{Refusal, WithoutEffect};
use bench_core::model::case::{Case, Op};
use bench_core::model::memory::MemoryKind;

use super::iov::IovLayout;
use super::options::{
    ALLOCATOR, AM_HEADER, MEMORY_HANDLE, PROGRESS, Progress, RECEIVE, ReceiveMethod, SGL, SYNC,
    THREAD_MODE, ThreadMode, WAIT, WILDCARD, Wait,
};
use crate::common::blocks;

pub fn without_effect(case: &Case) -> Vec<WithoutEffect> {
    let mut settings = vec![("UCX_PROTO_INFO", "putget sets it in order to read the data path")];
    if matches!(case.op, Op::Eager | Op::Rendezvous) {
        settings.push((
            "UCX_RNDV_THRESH",
            "this operation sets the threshold itself; use op send to tune it",
        ));
    }
    if !case.memory.has(MemoryKind::Host) || case.op == Op::Register {
        settings.push((ALLOCATOR.spec.name, "UCX allocates only the `host` buffers of a transfer"));
    }
    if !case.has_blocks() || case.op != Op::Put {
        settings.push((SGL.spec.name, "it applies only to a put of several blocks"));
    }
    settings.extend(blocks::without_effect(
        case,
        case.op.is_message() || case.op == Op::Put && SGL.get(case),
    ));
    settings
}

pub fn check_case(case: &Case) -> Option<Refusal> {
    let tagged = matches!(case.op, Op::Send | Op::Eager | Op::Rendezvous);
    let put_ping_pong = case.op == Op::Put && case.is_ping_pong();
    let iov_layout = match IovLayout::of(case) {
        Ok(iov_layout) => iov_layout,
        Err(message) => return Some(Refusal::new("option", message)),
    };
    let (key, message) = if !tagged
        && (SYNC.get(case) || WILDCARD.get(case) || RECEIVE.get(case) == ReceiveMethod::Probe)
    {
        (
            "option",
            "sync, wildcard and receive=probe are for tagged sends; use op send, eager or rendezvous",
        )
    } else if RECEIVE.get(case) == ReceiveMethod::InPlace && !matches!(case.op, Op::Am | Op::Stream)
    {
        ("option", "receive=in-place is for op am and op stream; leave it out")
    } else if RECEIVE.get(case) == ReceiveMethod::InPlace
        && case.op == Op::Stream
        && iov_layout.destination.is_some()
    {
        (
            "option",
            "receive=in-place cannot receive a stream into an iov; use layout=iov:contig or \
             receive=post",
        )
    } else if AM_HEADER.get(case) > 0 && case.op != Op::Am {
        ("option", "am-header applies only to op am; leave it out")
    } else if iov_layout.both().iter().any(|end| end.is_some()) && !case.op.is_message() {
        ("option", "an iov requires op send, eager, rendezvous, am or stream; use layout=contig")
    } else if MEMORY_HANDLE.get(case) && (case.op.is_atomic() || case.op == Op::Register) {
        ("option", "atomics and register take no memory handle; leave memory-handle out")
    } else if THREAD_MODE.get(case) == ThreadMode::Single && case.threads > 1 {
        ("threads", "thread-mode=single requires --threads 1; use thread-mode=serialized")
    } else if case.has_blocks()
        && (PROGRESS.get(case) == Progress::Own || WAIT.get(case) == Wait::Event)
    {
        ("option", "posting `blocks` needs steady progress; leave out progress and wait")
    } else if PROGRESS.get(case) == Progress::Own && case.op.is_message() {
        ("option", "a message arrives only while its receiver progresses; use progress=always")
    } else if PROGRESS.get(case) == Progress::Own && put_ping_pong && case.memory.on_device() {
        (
            "option",
            "in a ping-pong, an active message announces each put to GPU memory, and its receiver \
             must progress; use progress=always",
        )
    } else if WAIT.get(case) == Wait::Event && put_ping_pong && !case.memory.on_device() {
        (
            "option",
            "a put raises no event at the target, so wait=event cannot work in a ping-pong of puts; use \
             wait=poll or completion mode",
        )
    } else if WAIT.get(case) == Wait::Event && case.rate.is_some() {
        (
            "rate",
            "with wait=event the initiator cannot keep to a rate; remove `rate`, or use wait=poll",
        )
    } else {
        return None;
    };
    Some(Refusal::new(key, message))
}

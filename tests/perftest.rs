//! The command lines of ucx_perftest and perftest.

crate::support::tests![];

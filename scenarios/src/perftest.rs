//! The command lines of ucx_perftest and perftest, as cases.

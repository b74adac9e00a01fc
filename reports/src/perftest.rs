//! Results in the formats of ucx_perftest and perftest.

//! Runs under mpirun and srun.

crate::support::tests![];

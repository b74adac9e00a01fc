//! `putget serve` and `run --peer`.

crate::support::tests![];

//! `putget report`.

crate::support::tests![];

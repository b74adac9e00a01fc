//! `putget nightly`.

crate::support::tests![];

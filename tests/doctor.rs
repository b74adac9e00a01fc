//! `putget doctor`.

crate::support::tests![];

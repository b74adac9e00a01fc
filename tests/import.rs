//! `putget import`.

crate::support::tests![];

//! `putget compare`.

crate::support::tests![];

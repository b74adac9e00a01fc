//! The few sentences that answer what a run was made to find out.

mod requests;

use crate::summary::Summary;

pub fn lines(summary: &Summary) -> Vec<String> {
    requests::lines(summary)
}

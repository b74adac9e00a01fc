//! The parts that all HTML pages share: the head, the headlines and the filters.

use bench_core::model::facts::Facts;
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};
use serde::Serialize;

use crate::axes::{Axes, distinct, group};
use crate::gate::Status;

const SCRIPTS: [&str; 4] = [
    include_str!("filter.js"),
    include_str!("tips.js"),
    include_str!("tables.js"),
    include_str!("save.js"),
];

/// What the page's scripts know of a case.
#[derive(Default, Serialize)]
pub struct PageCase {
    /// The text that the search box searches.
    pub words: String,
    pub axes: Axes,
    /// The libraries and devices, for a saved chart.
    pub stack: Vec<String>,
    /// These two are for the grid of outcomes.
    pub bandwidth: Option<String>,
    pub is_bad: bool,
}

pub fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "putget: " (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "putget: " (title) }
                (body)
                div #tip role="status" hidden {}
                @for script in SCRIPTS { script { (PreEscaped(script)) } }
            }
        }
    };
    page.into_string()
}

#[derive(Clone)]
pub struct Headline {
    pub text: String,
    pub status: Status,
}

impl Headline {
    /// On a terminal, only a headline that passed gets a mark.
    pub fn for_terminal(&self) -> String {
        let mark = if self.status == Status::Passed { self.status.mark() } else { "" };
        format!("{mark}{}", self.text)
    }
}

impl Render for Headline {
    fn render(&self) -> Markup {
        html! { p.verdict.bad[self.status > Status::NothingWorse] { (self.status.mark()) (self.text) } }
    }
}

/// Renders the filter bar: a menu for each axis on which the cases differ, and a search box. An element's
/// `data-cases` attribute holds indices into `cases`. The bar is hidden until the page's script shows
/// it.
pub fn filters(cases: &[PageCase], hosts: &str) -> Markup {
    let mut menus = Vec::new();
    for (name, same) in group(cases.iter().flat_map(|case| &case.axes), |(name, _)| name) {
        let mut values = distinct(same.iter().map(|(_, value)| value));
        if name == "size" {
            values.sort_by_key(|size| bench_core::model::units::parse_size(size).ok());
        }
        // Whether a case has a window follows from its mode, so that alone needs no menu.
        let is_optional = same.len() < cases.len() && name != "window";
        menus.extend((values.len() > 1 || is_optional).then_some((name, values)));
    }
    html! {
        form #filters hidden data-all=(serde_json::json!(cases)) data-hosts=(hosts) {
            @for (name, values) in menus {
                label { (name) " " select name=(name) {
                    option value="" { "all" }
                    @for value in values { option value=(value) { (value) } }
                } }
            }
            input type="search" name="search" placeholder="search" aria-label="Search the cases";
            output {}
            p #unknown role="alert" hidden {}
        }
    }
}

pub fn facts(facts: &Facts) -> Markup {
    html! {
        div.wide { table { tbody {
            @for (name, value) in facts { tr { th { (name) } td { (value) } } }
        } } }
    }
}

use std::fs;

use super::simulation::Nights;
use super::*;
use crate::gate::Verdict::*;
use crate::gate::simulation::Machine;
use crate::gate::{Status, Verdict};

fn quiet(cases: usize, has_stack: bool) -> Nights {
    Nights::on(Machine::new(1, cases).with_sigma(0.01), has_stack)
}

/// Three quiet cases with a history of twelve nights.
fn settled(has_stack: bool) -> Nights {
    let mut nights = quiet(3, has_stack);
    (0..12).for_each(|_| drop(nights.next()));
    nights
}

fn verdicts(night: &Night) -> Vec<Verdict> {
    night.cases.iter().map(|entry| entry.verdict).collect()
}

#[test]
fn a_slowdown_fails_every_night_until_it_is_accepted() {
    let mut nights = settled(false);
    nights.machine.planted = vec![1.5, 1.0, 0.3];
    for _ in 0..40 {
        let night = nights.next();
        assert!(night.cases[0].verdict == Worse && night.cases[1].verdict != Worse, "{night:?}");
    }
    nights.job.accept = true;
    assert_eq!(verdicts(&nights.next()), [New; 3]);
    assert!((0..10).all(|_| nights.next().status().exit_code() == 0));
}

#[test]
fn a_drift_is_caught_though_no_night_differs_from_the_last() {
    let mut nights = settled(false);
    let first_failure = (0..100).position(|_| {
        nights.machine.planted[0] *= 1.005;
        nights.next().status() == Status::Failed
    });
    assert!(first_failure.is_some_and(|nights| (10..40).contains(&nights)), "{first_failure:?}");
}

#[test]
fn a_slow_machine_excuses_only_what_it_explains_and_passes_nothing() {
    for has_stack in [false, true] {
        let mut nights = settled(has_stack);
        nights.machine.load = 1.6;
        let night = nights.next();
        assert_eq!((verdicts(&night), night.status()), (vec![Inconclusive; 3], Status::Undecided));
        assert!(night.cases[1].note.contains("the machine is slower too"), "{night:?}");
        assert!(nights.history.reports("".as_ref()).unwrap()[1].contains(" type=\"inconclusive\""));
        nights.machine.planted[0] = 10.0;
        assert_eq!(verdicts(&nights.next()), [Worse, Inconclusive, Inconclusive]);
    }
}

#[test]
fn noisy_nights_do_not_widen_a_margin_without_bound() {
    let mut nights = quiet(1, false);
    for level in [1.0, 0.2, 1.0, 0.1, 0.5] {
        nights.machine.outside = level;
        nights.next();
    }
    nights.machine.outside = 1.5;
    let baselines = [(); 3].map(|()| {
        let night = nights.next();
        assert_eq!(verdicts(&night), [Worse]);
        night.cases[0].baseline
    });
    assert_eq!(baselines, [baselines[0]; 3], "a slow night has entered the baseline");
}

#[test]
fn a_slowdown_of_both_stacks_is_compared_with_the_history() {
    let mut nights = settled(true);
    nights.machine.outside = 70.0;
    for _ in 0..3 {
        let entry = nights.next().cases.remove(0);
        assert!(entry.verdict == Worse && entry.baseline < Some(2e6), "{entry:?}");
        assert!(entry.note.contains("the baseline stack is as slow tonight"), "{entry:?}");
    }
}

#[test]
fn the_typical_launch_counts_and_not_the_fastest() {
    let mut nights = settled(false);
    (nights.machine.planted[0], nights.machine.planted_share) = (10.0, 0.8);
    assert!((0..10).filter(|_| nights.next().status().exit_code() != 0).count() >= 9);
}

#[test]
fn a_slowdown_that_the_history_cannot_show_is_no_pass() {
    let mut nights = quiet(1, false);
    nights.next();
    nights.machine.planted[0] = 1.2;
    assert_eq!(nights.next().status(), Status::NothingWorse);
    let text = nights.history.text();
    assert!(text.contains("too noisy to show less than 31%") && !text.contains('✓'), "{text}");
    (nights.job.rules.strict, nights.machine.planted[0]) = (true, 1.2);
    assert_eq!(nights.next().status(), Status::Undecided);
}

#[test]
fn a_baseline_stack_needs_no_history() {
    let mut nights = quiet(2, true);
    nights.machine.planted[1] = 1.15;
    assert_eq!(verdicts(&nights.next()), [Same, Worse]);
}

#[test]
fn a_changed_path_is_reported_on_every_night_until_it_is_accepted() {
    let mut nights = settled(false);
    nights.path = "tcp";
    let is_reported = |nights: &mut Nights| {
        nights.next();
        nights.history.text().contains("path: tcp; was short over sysv/memory")
    };
    assert!((0..3).all(|_| is_reported(&mut nights)));
    nights.job.accept = true;
    assert!(
        !is_reported(&mut nights)
            && nights.history.reports("".as_ref()).unwrap()[0].contains("path: tcp; was")
    );
}

#[test]
fn a_missing_case_fails_until_it_is_accepted_and_keeps_its_past() {
    let mut nights = settled(false);
    let gone = nights.cases.pop().unwrap().id();
    assert!((0..2).all(|_| nights.next().cases[2].verdict == Vanished));
    nights.job.accept = true;
    assert!((0..2).all(|_| nights.next().cases.len() == 2));
    let page = nights.history.reports("".as_ref()).unwrap()[0].clone();
    assert_eq!(page.matches("<figure").count(), 3);
    assert!(page.contains(&format!("<code>{gone}</code>: vanished, with no result")));
}

#[test]
fn the_trend_marks_a_change_with_the_environments() {
    let mut nights = quiet(3, false);
    for night in 0..70 {
        nights.machine.planted[1] = if night < 60 { 1.0 } else { 2.0 };
        nights.next();
    }
    let [page, xml, markdown] = nights.history.reports("".as_ref()).unwrap();
    let tips: Vec<&str> = page.split("<g class=\"mark\"><title>").skip(1).collect();
    let tip = tips[0].split_once('<').unwrap().0;
    assert!(
        tip.starts_with("night 61, 1970-03-02: ") && tip.ends_with("kernel: 6.0 to 6.1"),
        "{tip}"
    );
    assert_eq!((tips.len(), xml.matches("<failure ").count()), (1, 1));
    assert!(markdown.contains("**night 70 failed: 1 worse, 2 same**"), "{markdown}");
}

#[test]
fn the_trend_has_a_gap_where_a_case_was_broken() {
    let mut nights = quiet(1, false);
    let good = nights.next();
    let mut broken = good.clone();
    (broken.cases[0].cost, broken.cases[0].verdict) = (None, Broken);
    for (number, night) in (2..).zip([&good, &broken, &good, &good]) {
        nights.history.add(number, night.clone());
    }
    let page = nights.history.reports("".as_ref()).unwrap()[0].clone();
    assert!(
        page.contains("night 3, 1970-01-01: broken, with no result")
            && !page.contains("0 cases changed")
    );
    let paths = page.split(" d=\"").map(|rest| rest.split('"').next().unwrap());
    assert_eq!(
        paths.filter(|path| path.matches('M').count() == 2).count(),
        1,
        "the line has two parts"
    );
}

#[test]
fn a_slowdown_is_marked_though_no_night_before_it_was_calm() {
    let mut nights = Nights::on(Machine::new(1, 1), false);
    nights.machine.load = 3.0;
    nights.next();
    (nights.machine.load, nights.machine.planted[0]) = (1.0, 100.0);
    nights.next();
    assert!(nights.history.reports("".as_ref()).unwrap()[0].contains("1 case changed"));
}

#[test]
fn nights_of_fastest_launches_serve_until_there_are_typical_ones() {
    let mut nights = quiet(1, false);
    let mut old = nights.next();
    (old.format, old.cases[0].cost, nights.history) = (1, Some(0.97e6), History::default());
    (1..=5).for_each(|number| nights.history.add(number, old.clone()));
    nights.machine.planted[0] = 2.0;
    assert_eq!(verdicts(&nights.next()), [Worse]);
    nights.machine.planted[0] = 1.0;
    let baselines: Vec<f64> = (0..9).flat_map(|_| nights.next().cases[0].baseline).collect();
    assert!((baselines[0] - 0.97e6).abs() < 1.0 && baselines[8] > 0.98e6, "{baselines:?}");
}

#[test]
fn unfinished_and_damaged_nights_cost_no_other() {
    let (home, mut nights) = (tempfile::tempdir().unwrap(), quiet(2, false));
    let store = Store::lock(home.path(), || panic!("nobody else has it")).unwrap();
    let mut folders = Vec::new();
    for is_finished in [true, false, true, true] {
        let (number, folder) = store.begin().unwrap();
        if is_finished {
            store.commit(number, &nights.next()).unwrap();
        }
        folders.push(folder);
    }
    fs::write(folders[2].join("night.json"), "{\"format\":1,\"na").unwrap();
    let mut warnings = Vec::new();
    let history = Store::read(home.path(), None, |warning| warnings.push(warning)).unwrap();
    assert_eq!(history.nights.iter().map(|night| night.number).collect::<Vec<_>>(), [1, 4]);
    assert_eq!(history.latest, nights.history.latest);
    assert!(warnings.len() == 1 && warnings[0].contains("000003"));

    fs::write(folders[2].join("night.json"), "{\"format\":99}").unwrap();
    assert!(
        Store::read(home.path(), None, drop).err().unwrap().to_string().contains("newer putget")
    );
}

/// The stored night has format 1, which every later release must be able to read.
#[test]
fn a_stored_night_opens_and_its_text_stays_text() {
    let stored = r#"{"format":1,"name":"<b>|\u0001","started":"2026-01-01T00:00:00Z","accepted":false,
        "environment":{"kernel":"<i>"},"canaries":[60.0,null,0.02],"cases":[{"case":"a \"<&\u001b",
        "verdict":"worse","unit":"ns-per-byte","cost":0.2,"baseline":0.1,"path":"p","note":"x|<y>"}]}"#;
    let mut history = History::default();
    history.add(7, serde_json::from_str(stored).unwrap());
    let [page, xml, markdown] = history.reports("".as_ref()).unwrap();
    assert!(
        markdown
            .contains(r#"| worse | a "\<\&  | 10.0 GB/s | 5.00 GB/s | 2.00× slower | x\|\<y\> |"#)
    );
    assert!(xml.contains(r#"name="a &quot;&lt;&amp; ""#) && !xml.contains('\u{1}'));
    assert!(!page.contains("<i>") && !page.contains("<y>") && !history.text().contains('\u{1b}'));
}

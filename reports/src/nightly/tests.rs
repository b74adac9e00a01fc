use std::fs;

use super::history::Night;
use super::simulation::Machine;
use super::*;
use crate::verdict::Verdict;

/// Three quiet cases with a history of twelve nights.
fn settled(has_stack: bool) -> Machine {
    let mut machine = Machine::new(1, 3, has_stack).with_sigma(0.01);
    (0..12).for_each(|_| drop(machine.night(false)));
    machine
}

fn verdicts(night: &Night) -> Vec<Verdict> {
    night.cases.iter().map(|entry| entry.verdict).collect()
}

#[test]
fn a_slowdown_fails_every_night_until_it_is_accepted() {
    use Verdict::*;
    let mut machine = settled(false);
    machine.planted = vec![1.5, 1.0, 0.3];
    for _ in 0..40 {
        let night = machine.night(false);
        assert!(night.cases[0].verdict == Worse && night.cases[1].verdict == Same, "{night:?}");
    }
    assert_eq!(machine.history.series.len(), 3);
    assert_eq!(verdicts(&machine.night(true)), [New; 3]);
    assert!((0..10).all(|_| machine.night(false).is_success()));
}

#[test]
fn a_drift_is_caught_though_no_night_differs_from_the_last() {
    let mut machine = settled(false);
    let first_failure = (0..100).position(|_| {
        machine.planted[0] *= 1.005;
        !machine.night(false).is_success()
    });
    assert!(first_failure.is_some_and(|nights| (10..40).contains(&nights)), "{first_failure:?}");
}

#[test]
fn a_slow_machine_excuses_only_what_it_explains() {
    for (has_stack, note) in [(false, "the machine is slower too"), (true, "is as slow tonight")] {
        let mut machine = settled(has_stack);
        (machine.load, machine.planted[0]) = (1.6, 10.0);
        let night = machine.night(false);
        assert_eq!(
            verdicts(&night),
            [Verdict::Worse, Verdict::Inconclusive, Verdict::Inconclusive]
        );
        assert!(night.cases[1].note.contains(note), "{night:?}");
    }
}

#[test]
fn a_slowdown_that_the_history_cannot_show_is_still_listed() {
    let mut machine = Machine::new(1, 1, false).with_sigma(0.01);
    machine.night(false);
    machine.planted[0] = 1.25;
    assert!(machine.night(false).is_success());
    assert!(machine.history.text().contains("too noisy to show less than 50%"));
}

#[test]
fn a_baseline_stack_needs_no_history() {
    let mut machine = Machine::new(1, 2, true).with_sigma(0.02);
    machine.planted[1] = 1.25;
    assert_eq!(verdicts(&machine.night(false)), [Verdict::Same, Verdict::Worse]);
}

#[test]
fn the_trend_marks_a_change_with_the_environments() {
    let mut machine = Machine::new(1, 3, false).with_sigma(0.01);
    for night in 0..70 {
        machine.planted[1] = if night < 60 { 1.0 } else { 2.0 };
        machine.night(false);
    }
    let [page, xml, markdown] = machine.history.reports().unwrap();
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
fn a_slowdown_is_marked_though_no_night_before_it_was_calm() {
    let mut machine = Machine::new(1, 1, false);
    machine.load = 3.0;
    machine.night(false);
    (machine.load, machine.planted[0]) = (1.0, 100.0);
    machine.night(false);
    assert!(machine.history.reports().unwrap()[0].contains("1 case changed"));
}

#[test]
fn unfinished_and_damaged_nights_cost_no_other() {
    let (home, mut machine) = (tempfile::tempdir().unwrap(), Machine::new(1, 2, false));
    let store = Store::lock(home.path(), || panic!("nobody else has it")).unwrap();
    let mut folders = Vec::new();
    for is_finished in [true, false, true, true] {
        let (number, folder) = store.begin().unwrap();
        if is_finished {
            store.commit(number, &machine.night(false)).unwrap();
        }
        folders.push(folder);
    }
    fs::write(folders[2].join("night.json"), "{\"format\":1,\"na").unwrap();
    let mut warnings = Vec::new();
    let history = Store::read(home.path(), |warning| warnings.push(warning)).unwrap();
    assert_eq!(history.nights.iter().map(|night| night.number).collect::<Vec<_>>(), [1, 4]);
    assert_eq!(history.latest, machine.history.latest);
    assert!(warnings.len() == 1 && warnings[0].contains("000003"));

    fs::write(folders[2].join("night.json"), "{\"format\":2}").unwrap();
    assert!(Store::read(home.path(), drop).err().unwrap().to_string().contains("newer putget"));
}

/// Format 1, which every later release must open.
#[test]
fn a_stored_night_opens_and_its_text_stays_text() {
    let stored = r#"{"format":1,"name":"<b>|\u0001","started":"2026-01-01T00:00:00Z","accepted":false,
        "environment":{"kernel":"<i>"},"canaries":[60.0,null,0.02],"cases":[{"case":"a \"<&\u001b",
        "verdict":"worse","unit":"ns-per-byte","cost":0.2,"baseline":0.1,"path":"p","note":"x|<y>"}]}"#;
    let mut history = History::default();
    history.add(7, serde_json::from_str(stored).unwrap());
    let [page, xml, markdown] = history.reports().unwrap();
    assert!(markdown.contains(r#"| worse | a "\<\&  | 10.0 GB/s | 5.00 GB/s | 2.00 | x\|\<y\> |"#));
    assert!(xml.contains(r#"name="a &quot;&lt;&amp; ""#) && !xml.contains('\u{1}'));
    assert!(!page.contains("<i>") && !page.contains("<y>") && !history.text().contains('\u{1b}'));
}

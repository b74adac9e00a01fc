//! Removes the prefixes and escape codes that terminals, launchers, logs and email add to lines.

use crate::axes::group;

/// These start a line of a tool's output, so whatever precedes one is a prefix.
const LINE_STARTS: [&str; 10] = [
    "#bytes",
    "# OSU",
    "# Size",
    "# nThread",
    "+-------",
    "memcpy CE",
    "memcpy SM",
    "bytes ",
    "Block Size (B)",
    "iterations,",
];

pub struct Line {
    pub number: usize,
    pub text: String,
    /// The prefixes that may name a rank, a host or a pod.
    tag: String,
}

/// Returns the lines without their prefixes and with plain spaces. A command that continues over
/// several lines becomes one. Where several ranks' lines are mixed, each rank's come together.
pub fn lines(text: &str) -> Vec<Line> {
    let mut lines: Vec<Line> =
        (1..).zip(text.lines()).map(|(number, line)| clean(number, line)).collect();
    strip_shared_prefixes(&mut lines);
    lines.retain(|line| !line.text.is_empty());
    lines.dedup_by(|next, line| {
        let continues = line.text.ends_with(" \\");
        if continues {
            line.text.pop();
            line.text += &next.text;
        }
        continues
    });
    let mut stretch = 0;
    let by_tag = group(lines, |line| {
        stretch += usize::from(line.tag.is_empty());
        (stretch, line.tag.clone())
    });
    by_tag.into_iter().flat_map(|(_, lines)| lines).collect()
}

fn clean(number: usize, line: &str) -> Line {
    // This also drops NULs, so that UTF-16 without a byte order mark reads like ASCII.
    let text = anstream::adapter::strip_str(line).to_string();
    let text = text.replace(|c: char| c.is_whitespace() && c != '\t' || c == '\u{feff}', " ");
    let (mut rest, mut tag) = (text.trim(), String::new());
    while let Some((prefix, shorter)) = split_prefix(rest) {
        let is_time = prefix.matches(':').count() > 1
            || !prefix.contains(char::is_alphabetic) && prefix.contains(['.', '-']);
        tag += if is_time || prefix == ">" { "" } else { prefix };
        rest = shorter.trim_start();
    }
    Line { number, text: rest.into(), tag }
}

fn split_prefix(line: &str) -> Option<(&str, &str)> {
    if let Some(rest) = line.strip_prefix('>') {
        return Some((">", rest));
    } else if let Some(tagged) = line.split_once("<stdout>:") {
        return Some(tagged);
    } else if line.starts_with('[') && !line.starts_with("[thread ") {
        // Examples are MPICH's `[0]`, `[rank 1]`, `[pod/launcher-0/main]` and `[12:00:01]`.
        let (prefix, rest) =
            line.split_once(']').filter(|(inside, _)| !inside.contains(['"', '{']))?;
        return Some((prefix, rest.strip_prefix(':').unwrap_or(rest)));
    }
    let (word, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    let consists_of = |text: &str, others: &str| {
        text.contains(|c: char| c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
    };
    if let Some(rest) = rest.trim_start().strip_prefix('|').filter(|_| consists_of(word, "-_.")) {
        // Docker Compose writes `worker-1  | `.
        return Some((word, rest));
    }
    // Examples are srun's `0:`, pdsh's `node01:` and `2026-01-31T12:00:01.5Z`.
    let is_name = word.strip_suffix(':').is_some_and(|name| consists_of(name, "-."));
    let is_numeric = word.chars().all(|c| c.is_ascii_digit() || ":.-+TZ".contains(c));
    let is_date = word.len() == 10 && word.matches('-').count() == 2;
    (is_name || is_numeric && (word.contains(':') || is_date)).then_some((word, rest))
}

/// Removes any other prefix, such as `# ` or a pod's name, that a table's heading shares with the
/// lines around it.
fn strip_shared_prefixes(lines: &mut [Line]) {
    let mut index = 0;
    while let Some(Line { text, .. }) = lines.get(index) {
        let start = LINE_STARTS.iter().filter_map(|start| text.find(start)).min();
        let prefix = text[..start.unwrap_or(0)].trim_end().to_owned();
        let shares = |line: &&Line| {
            let rest = line.text.strip_prefix(&prefix);
            line.text.is_empty()
                || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t']))
        };
        let is_candidate = !prefix.is_empty() && !prefix.starts_with(['+', '|']);
        let after = lines[index..].iter().take_while(|line| is_candidate && shares(line)).count();
        // A line of a tool's own comments has no row below it that shares the `#`.
        let has_row = lines[index..index + after]
            .iter()
            .any(|line| line.text.get(prefix.len()..).is_some_and(super::figure::looks_like_row));
        if has_row {
            let before = lines[..index].iter().rev().take_while(shares).count();
            for line in &mut lines[index - before..index + after] {
                line.text = line.text.get(prefix.len()..).unwrap_or_default().trim_start().into();
            }
        }
        index += after.max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(text: &str) -> Vec<String> {
        lines(text).into_iter().map(|line| line.text).collect()
    }

    #[test]
    fn prefixes_are_removed_and_numbers_are_kept() {
        let leads = [
            "",
            "\t  ",
            "> > ",
            "0: ",
            "[1,0]<stdout>:",
            "2026-01-31 12:00:01.5 ",
            "\u{1b}[1;32m",
            "[rank 1] ",
            "node01: ",
            "worker-1  | ",
            "# ",
            "launcher main ",
            "(Worker pid=7) ",
        ];
        for lead in leads {
            let text = format!("{lead}# Size (us)\n{lead}8\u{a0}0.25\u{1b}[0m ");
            assert_eq!(texts(&text), ["# Size (us)", "8 0.25"], "{lead}");
        }
        assert_eq!(texts("[thread 0] 8 0.25"), ["[thread 0] 8 0.25"]);
    }

    #[test]
    fn each_ranks_lines_come_together_and_commands_are_joined() {
        assert_eq!(
            texts("run \\\n -x\n0: a\n1: c\n0: b\nend\n0: d"),
            ["run -x", "a", "b", "c", "end", "d"]
        );
    }
}

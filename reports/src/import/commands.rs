//! The command lines that are pasted above tables. They often say what a table leaves out.

use bench_core::model::secrets;

const PROGRAMS: [&str; 3] = ["ucx_perftest", "nvbandwidth", "nixlbench"];
const FAMILIES: [&str; 5] = ["ib_", "osu_", "fi_", "hg_", "na_"];
/// A command is kept only up to this length, because a case's id may hold it.
const MAX_CHARACTERS: usize = 1000;

/// Returns the first benchmark that a line names, and the words after it.
pub fn program(line: &str) -> Option<(&str, Vec<&str>)> {
    let mut words =
        line.split_whitespace().map(|word| word.trim_matches(['`', '"', '\'', ';', ':']));
    let is_benchmark = |name: &&str| {
        let measures =
            ["_bw", "_lat", "bw_", "bibw", "pingpong", "_rate"].iter().any(|w| name.contains(w));
        let is_in_family = measures && FAMILIES.iter().any(|lead| name.starts_with(lead));
        (PROGRAMS.contains(name) || is_in_family || name.ends_with("_perf")) && !name.contains('.')
    };
    let name = words.find_map(|word| word.rsplit('/').next().filter(is_benchmark))?;
    Some((name, words.collect()))
}

/// Hides the value of a word such as `HF_TOKEN=abc`, because a command may become part of a case's id.
fn without_secret(word: &str) -> String {
    let (name, value) = word.split_once('=').unwrap_or(("", word));
    match secrets::is_secret(&name.trim_start_matches('-').replace('-', "_").to_uppercase(), value)
    {
        true => format!("{}{}", &word[..word.len() - value.len()], secrets::HIDDEN),
        false => word.into(),
    }
}

#[derive(Default)]
pub struct Commands {
    /// The commands since the last table began.
    coming: Vec<String>,
    /// The commands of the current table. The last is the client's, and one before it the server's.
    current: Vec<String>,
}

impl Commands {
    /// Keeps a line if it is a command.
    pub fn read(&mut self, line: &str) {
        if program(line).is_some() && !line.starts_with("nvbandwidth Version") {
            // Drop the shell's prompt, which differs between hosts.
            let prompt = line.split_once("$ ").or(line.split_once("# "));
            let command = prompt.map(|(_, rest)| rest).filter(|rest| program(rest).is_some());
            let words: Vec<String> =
                command.unwrap_or(line).split_whitespace().map(without_secret).collect();
            self.coming.drain(..self.coming.len().saturating_sub(1));
            self.coming.push(words.join(" ").chars().take(MAX_CHARACTERS).collect());
        }
    }

    pub fn has_new(&self) -> bool {
        !self.coming.is_empty()
    }

    /// Gives the new commands to the table that begins now. Only a shell loop explains several tables.
    pub fn begin_table(&mut self) {
        let is_loop = self.last().split(' ').any(|word| word == "do");
        if self.has_new() || !is_loop {
            self.current = std::mem::take(&mut self.coming);
        }
    }

    /// The current table's command, or an empty text.
    pub fn last(&self) -> &str {
        self.current.last().map_or("", String::as_str)
    }

    /// The command before the last, if both run the same program.
    pub fn of_server(&self) -> Option<&str> {
        let [server, client] = &self.current[..] else { return None };
        (program(server)?.0 == program(client)?.0).then_some(server)
    }
}

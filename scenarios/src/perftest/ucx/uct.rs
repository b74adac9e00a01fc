//! The flags that only ucx_perftest's UCT tests use, and the options that they become.

use bench_core::model::case::{Mode, Op};
use bench_core::model::side::Settings;

use super::table::{Kind, UCT_LAYOUTS};
use crate::perftest::flags::ParsedFlag;

/// The latest of each flag.
#[derive(Clone, Default)]
pub struct UctParameters(Vec<ParsedFlag>);

impl UctParameters {
    /// Keeps a flag if it is one of UCT's, and returns whether it is.
    pub fn apply(&mut self, parsed: &ParsedFlag) -> Result<bool, String> {
        match parsed.name() {
            "-W" => _ = parsed.number(2..=1 << 20)?,
            "-d" | "-x" | "-A" => {}
            "-D" if UCT_LAYOUTS.iter().any(|[typed, ..]| *typed == parsed.value) => {}
            _ => return Ok(false),
        }
        self.0.retain(|earlier| earlier.name() != parsed.name());
        self.0.push(parsed.clone());
        Ok(true)
    }

    fn flag(&self, name: &str) -> Option<&ParsedFlag> {
        self.0.iter().find(|parsed| parsed.name() == name)
    }

    /// Returns the data layout as a row of [`UCT_LAYOUTS`].
    pub fn layout(&self) -> [&'static str; 3] {
        let typed = self.flag("-D").map(|parsed| parsed.value.as_str());
        UCT_LAYOUTS.into_iter().find(|[name, ..]| Some(*name) == typed).unwrap_or(UCT_LAYOUTS[0])
    }

    pub fn options(
        &self,
        kind: Kind,
        header: Option<u64>,
        segments: Option<String>,
        mut idle: impl FnMut(&str),
    ) -> Result<Settings, String> {
        let (Some(tl), Some(device)) = (self.flag("-x"), self.flag("-d")) else {
            return Err(format!(
                "{} is a UCT test, which needs a transport and a device, such as -x posix -d \
                 memory; `ucx_info -d` lists them",
                kind.name
            ));
        };
        let [_, layout, _] = self.layout();
        let (is_am, is_atomic) = (kind.op == Op::Am, kind.op.is_atomic());
        let window = self.flag("-W").map(|parsed| parsed.number(2..=1 << 20)).transpose()?;
        // Each entry has a flag, its option, its value if it was given, and whether the test uses it.
        let given = [
            ("-H", "am-header", header.map(|len| len.to_string()), is_am && layout == "zcopy"),
            (
                "-W",
                "am-window",
                window.map(|n| n.to_string()),
                is_am && kind.mode == Mode::Bandwidth,
            ),
            ("-A", "", self.flag("-A").map(|_| String::new()), false),
        ];
        let mut options = vec![("tl", tl.value.clone()), ("device", device.value.clone())];
        for (flag, name, value, is_used) in given {
            match value {
                Some(value) if is_used => options.push((name, value)),
                Some(_) => idle(flag),
                None => {}
            }
        }
        options.extend((!is_atomic).then(|| ("data-layout", layout.into())));
        options.extend(is_am.then(|| ("receive", "in-place".into())));
        options
            .extend((is_atomic && kind.mode == Mode::Latency).then(|| ("ping-pong", "on".into())));
        // The other layouts send the segments' bytes as one piece.
        let has_iov = !is_atomic && matches!(layout, "zcopy" | "short-iov");
        options.extend(segments.filter(|_| has_iov).map(|segments| ("segments", segments)));
        Ok(options.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    pub fn warnings_for_ucp(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|parsed| match parsed.name() {
            "-D" => format!("{parsed} has no effect: UCP picks its protocols itself"),
            "-d" => format!("{parsed} has no effect on UCP; set UCX_NET_DEVICES"),
            "-x" => format!("{parsed} has no effect on UCP; set UCX_TLS"),
            _ => format!("{parsed} has no effect on UCP"),
        })
    }
}

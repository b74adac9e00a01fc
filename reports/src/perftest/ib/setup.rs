//! The description of a test that perftest prints before the results.

use std::net::Ipv6Addr;

use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::facts::Facts;
use bench_core::{Side, Sides};
use serde_json::{Value, json};

use super::RULE;

/// A test's setup, as one side sees it.
pub struct Setup<'t> {
    pub case: &'t Case,
    pub side: Side,
    /// The facts that the verbs back end reports about each side's link.
    pub links: &'t Sides<Facts>,
}

fn switch(is_on: bool) -> &'static str {
    if is_on { "ON" } else { "OFF" }
}

/// Formats like C's `%#0*x`, which prints zero without the `0x` prefix.
fn hex(number: u64, width: usize) -> String {
    if number == 0 { "0".repeat(width) } else { format!("{number:#0width$x}") }
}

impl Setup<'_> {
    fn option(&self, name: &str) -> Option<&str> {
        self.case.options[self.side].get(name).map(String::as_str)
    }

    fn count(&self, option: &str) -> u64 {
        self.option(option).and_then(|text| text.parse().ok()).unwrap_or(1).max(1)
    }

    /// Returns a fact with its control characters escaped, because it may have come from another
    /// host.
    fn fact(&self, name: &str) -> String {
        self.links[self.side]
            .get(name)
            .map_or_else(String::new, |text| text.escape_debug().to_string())
    }

    fn number(&self, side: Side, name: &str) -> Option<u64> {
        self.links[side].get(name)?.parse().ok()
    }

    fn title(&self) -> String {
        let verb = match self.case.op {
            Op::Put if self.option("put").is_some() => "RDMA_Write_imm",
            Op::Put => "RDMA_Write",
            Op::Get => "RDMA_Read",
            Op::FetchAdd => "Atomic FETCH_AND_ADD",
            Op::CompareSwap => "Atomic CMP_AND_SWAP",
            _ if self.option("send").is_some() => "Send_imm",
            _ => "Send",
        };
        let both = if self.case.bidirectional { "Bidirectional " } else { "" };
        let list = if self.count("post-list") > 1 { "Post List " } else { "" };
        let kind = if self.case.mode == Mode::Bandwidth { "BW" } else { "Latency" };
        let group = if self.is_multicast() { "Multicast " } else { "" };
        format!("{verb} {both}{list}{kind} {group}Test")
    }

    fn connection(&self) -> &'static str {
        match self.option("qp-type") {
            Some("ud") => "UD",
            Some("uc") => "UC",
            _ => "RC",
        }
    }

    fn queue_pairs(&self) -> u64 {
        self.count("qps") * u64::from(self.case.threads)
    }

    fn switch_of(&self, option: &str) -> &'static str {
        switch(self.option(option).is_some())
    }

    /// The settings that apply to this test, each with its label, its JSON key, its value and its
    /// unit.
    fn details(&self) -> impl Iterator<Item = (&'static str, &'static str, Value, &'static str)> {
        let Self { case, side, .. } = *self;
        let number =
            |name, applies: bool| self.number(side, name).filter(|_| applies).map(Value::from);
        let sends = side == Side::Initiator || case.bidirectional;
        let receives = (side == Side::Target || case.bidirectional)
            && (case.op == Op::Send || self.option("put").is_some());
        let pulls = case.op == Op::Get || case.op.is_atomic();
        let (depth, list) = (u64::from(case.window) / self.count("qps"), self.count("post-list"));
        let relaxes = self.option("relaxed-ordering") != Some("off");
        let details = [
            ("PCIe relax order", "PCIe_relax_order", Some(switch(relaxes).into()), ""),
            ("ibv_wr* API", "ibv_wr_API", Some(switch(false).into()), ""),
            ("TX depth", "TX_depth", sends.then(|| depth.into()), ""),
            ("Post List", "Post_List", (list > 1).then(|| list.into()), ""),
            ("RX depth", "RX_depth", number("receives", receives), ""),
            (
                "Recv Post List",
                "Recv_Post_List",
                Some(self.count("receive-list")).filter(|&len| len > 1).map(Value::from),
                "",
            ),
            (
                "CQ Moderation",
                "CQ_Moderation",
                number("cq-moderation", case.mode == Mode::Bandwidth),
                "",
            ),
            ("Mtu", "Mtu", number("mtu", true), "[B]"),
            ("Link type", "Link_type", Some(self.fact("link-layer").into()), ""),
            ("GID index", "GID_index", number("gid-index", true), ""),
            ("Max inline data", "Max_inline_data", number("inline", !pulls), "[B]"),
            ("Outstand reads", "Outstand_reads", number("outstanding-reads", pulls), ""),
            ("rdma_cm QPs\t ", "rdma_cm_QPs", Some(switch(self.uses_cm()).into()), ""),
            ("Data ex. method", "Data_ex_method", Some("Ethernet".into()), ""),
        ];
        details.into_iter().filter_map(|(label, key, value, unit)| Some((label, key, value?, unit)))
    }

    fn is_multicast(&self) -> bool {
        self.option("multicast").is_some()
    }

    fn uses_cm(&self) -> bool {
        self.option("connect") == Some("rdma-cm")
    }

    fn addresses(&self, side: Side) -> String {
        let whose = if side == self.side { "local" } else { "remote" };
        let hex_of = |name, width| hex(self.number(side, name).unwrap_or_default(), width);
        let mut rest = String::new();
        // perftest omits these values with rdma_cm, because it has not exchanged them yet at this
        // point.
        if self.case.op == Op::Get && !self.uses_cm() {
            rest += &format!(" OUT {}", hex_of("outstanding-reads", 4));
        }
        if matches!(self.case.op, Op::Put | Op::Get) && !self.uses_cm() {
            rest += &format!(" RKey {} VAddr {}", hex_of("key", 8), hex_of("address", 16));
        }
        let gid = |name| self.links[side].get(name)?.parse::<Ipv6Addr>().ok();
        if let Some((label, gid)) =
            gid("mgid").map(|gid| ("MGID", gid)).or(Some("GID").zip(gid("gid")))
        {
            let bytes = gid.octets().map(|byte| format!("{byte:02}"));
            rest += &format!("\n {label}: {}", bytes.join(":"));
        }
        let line = |queue_pair: &str| {
            let numbers: [&str; 2] = queue_pair.split_once(':').unwrap_or_default().into();
            let [number, first_packet] =
                numbers.map(|text| hex(text.parse().unwrap_or_default(), 6));
            let lid = hex_of("lid", 4);
            format!(" {whose} address: LID {lid} QPN {number} PSN {first_packet}{rest}\n")
        };
        self.links[side]
            .get("queue-pairs")
            .iter()
            .flat_map(|all| all.split(','))
            .map(line)
            .collect()
    }

    /// The text up to the rule above the table.
    pub fn text(&self) -> String {
        let (title, device) = (self.title(), self.fact("device"));
        let mut text = format!("{RULE}\n                    {title}\n");
        if self.option("wait") == Some("event") {
            text += &format!(" Test with events. Using {device}_comp0\n");
        }
        if self.is_multicast() {
            text += " MultiCast runs on UD!\n";
        }
        let (qps, connection) = (self.queue_pairs(), self.connection());
        let (dual, srq) = (self.switch_of("second-port"), self.switch_of("srq"));
        text += &format!(
            " Dual-port       : {dual}\t\tDevice         : {device}\n \
             Number of qps   : {qps}\t\tTransport type : IB\n \
             Connection type : {connection}\t\tUsing SRQ      : {srq}\n"
        );
        for (label, _, value, unit) in self.details() {
            let width = if label.contains('\t') { 0 } else { 16 };
            let value = value.as_str().map_or_else(|| value.to_string(), String::from);
            text += &format!(" {label:width$}: {value}{unit}\n");
        }
        let (mine, theirs) = (self.addresses(self.side), self.addresses(self.side.other()));
        format!("{text}{RULE}\n{mine}{theirs}")
    }

    pub(super) fn json(&self) -> Value {
        let mut info = json!({
            "test": self.title().replace(' ', "_"),
            "Dual_port": self.switch_of("second-port"),
            "Device": self.fact("device"),
            "Number_of_qps": self.queue_pairs(),
            "Transport_type": "IB",
            "Connection_type": self.connection(),
            "Using_SRQ": self.switch_of("srq"),
        });
        self.details().for_each(|(_, key, value, _)| info[key] = value);
        let owns_source = (self.side == Side::Initiator) != (self.case.op == Op::Get);
        let memory =
            if owns_source { self.case.memory.source } else { self.case.memory.destination };
        if memory.on_device() {
            info["cuda_device"] = memory.number().into();
        }
        info
    }
}

//! A sample as the members of a /stats/summary entry, in JSON. Dicts would cost as much as reading the files.

use std::fmt::Write;

use super::sample::{Interface, Pressure, Sample, Stall, bounded};

/// `"a":1,"b":2`, of those values that are `Some`. A value's `Display` must give JSON.
macro_rules! members {
    ($($key:literal => $value:expr),* $(,)?) => {{
        let mut text = String::with_capacity(256);
        $(if let Some(value) = $value {
            let _ = write!(text, concat!("\"", $key, "\":{},"), value);
        })*
        text.pop();
        text
    }};
}

macro_rules! object {
    ($($members:tt)*) => { ["{", &members!($($members)*), "}"].concat() };
}

/// A pod may name its interfaces as it likes.
pub fn quoted(text: &str) -> String {
    let mut json = String::from('"');
    for letter in text.chars() {
        let _ = match letter {
            '"' | '\\' | '\0'..' ' => write!(json, "\\u{:04x}", u32::from(letter)),
            _ => json.write_char(letter),
        };
    }
    json + "\""
}

/// `time` is quoted.
pub fn entry(sample: &Sample, time: &str) -> String {
    let (memory, limits) = (&sample.memory, &sample.limits);
    let left = |limit, used: u64| bounded(limit).map(|limit| limit.saturating_sub(used));
    members!(
        "cpu" => sample.cpu.usage.map(|usage| object!(
            "time" => Some(time),
            "usageNanoCores" => sample.cpu.nano_cores,
            "usageCoreNanoSeconds" => Some(usage),
            "psi" => sample.cpu_pressure.map(pressure),
        )),
        "memory" => memory.working_set().map(|working_set| object!(
            "time" => Some(time),
            "availableBytes" => left(limits.memory, working_set),
            "usageBytes" => memory.usage,
            "workingSetBytes" => Some(working_set),
            "rssBytes" => memory.rss,
            "pageFaults" => memory.faults,
            "majorPageFaults" => memory.major_faults,
            "psi" => sample.memory_pressure.map(pressure),
        )),
        "io" => sample.io_pressure.map(|io| object!("time" => Some(time), "psi" => Some(pressure(io)))),
        "swap" => memory.swap.map(|used| object!(
            "time" => Some(time),
            "swapAvailableBytes" => left(limits.swap, used),
            "swapUsageBytes" => Some(used),
        )),
        "network" => sample.interfaces.as_deref().map(|interfaces| network(interfaces, time)),
    )
}

fn pressure(Pressure { some, full }: Pressure) -> String {
    let stall = |Stall { micros, averages: [a, b, c] }| {
        Some(object!("total" => Some(micros), "avg10" => Some(a), "avg60" => Some(b), "avg300" => Some(c)))
    };
    object!("full" => stall(full), "some" => stall(some))
}

/// The figures of eth0 are repeated at the top, where most readers look.
fn network(interfaces: &[Interface], time: &str) -> String {
    let figures = |interface: &Interface| {
        members!(
            "name" => Some(quoted(&interface.name)),
            "rxBytes" => Some(interface.received[0]),
            "rxErrors" => Some(interface.received[2]),
            "txBytes" => Some(interface.sent[0]),
            "txErrors" => Some(interface.sent[2]),
        )
    };
    let main =
        interfaces.iter().find(|one| one.name == "eth0").map_or_else(|| members!("name" => Some("\"\"")), figures);
    let all: Vec<_> = interfaces.iter().map(|one| ["{", &figures(one), "}"].concat()).collect();
    format!(r#"{{"time":{time},{main},"interfaces":[{}]}}"#, all.join(","))
}

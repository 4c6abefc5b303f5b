//! A sample as the parts of a /stats/summary entry.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use super::sample::{Interface, Pressure, Sample, Stall, bounded};

/// A dict of those values that are `Some`.
macro_rules! dict {
    ($py:expr, $($key:literal => $value:expr),* $(,)?) => {{
        let dict = PyDict::new($py);
        $(if let Some(value) = $value { dict.set_item(intern!($py, $key), value)?; })*
        dict
    }};
}

pub fn entry<'py>(sample: &Sample, time: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyDict>> {
    let (py, memory, limits) = (time.py(), &sample.memory, &sample.limits);
    let left = |limit, used: u64| bounded(limit).map(|limit| limit.saturating_sub(used));
    Ok(dict!(py,
        "cpu" => match sample.cpu.usage {
            Some(usage) => Some(dict!(py,
                "time" => Some(time),
                "usageNanoCores" => sample.cpu.nano_cores,
                "usageCoreNanoSeconds" => Some(usage),
                "psi" => pressure(py, sample.cpu_pressure)?,
            )),
            None => None,
        },
        "memory" => match memory.working_set() {
            Some(working_set) => Some(dict!(py,
                "time" => Some(time),
                "availableBytes" => left(limits.memory, working_set),
                "usageBytes" => memory.usage,
                "workingSetBytes" => Some(working_set),
                "rssBytes" => memory.rss,
                "pageFaults" => memory.faults,
                "majorPageFaults" => memory.major_faults,
                "psi" => pressure(py, sample.memory_pressure)?,
            )),
            None => None,
        },
        "io" => match pressure(py, sample.io_pressure)? {
            Some(psi) => Some(dict!(py, "time" => Some(time), "psi" => Some(psi))),
            None => None,
        },
        "swap" => match memory.swap {
            Some(used) => Some(dict!(py,
                "time" => Some(time),
                "swapAvailableBytes" => left(limits.swap, used),
                "swapUsageBytes" => Some(used),
            )),
            None => None,
        },
        "network" => sample.interfaces.as_deref().map(|interfaces| network(interfaces, time)).transpose()?,
        "processes" => sample.activity.processes,
    ))
}

fn pressure(py: Python<'_>, pressure: Option<Pressure>) -> PyResult<Option<Bound<'_, PyDict>>> {
    let Some(Pressure { some, full }) = pressure else { return Ok(None) };
    let stall = |Stall { micros, averages: [a, b, c] }| -> PyResult<_> {
        Ok(Some(dict!(py, "total" => Some(micros), "avg10" => Some(a), "avg60" => Some(b), "avg300" => Some(c))))
    };
    Ok(Some(dict!(py, "full" => stall(full)?, "some" => stall(some)?)))
}

/// The figures of eth0 are repeated at the top, where most readers look.
fn network<'py>(interfaces: &[Interface], time: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyDict>> {
    let py = time.py();
    let figures = |interface: &Interface| -> PyResult<_> {
        Ok(dict!(py,
            "name" => Some(&interface.name),
            "rxBytes" => Some(interface.received[0]),
            "rxErrors" => Some(interface.received[2]),
            "txBytes" => Some(interface.sent[0]),
            "txErrors" => Some(interface.sent[2]),
        ))
    };
    let network = match interfaces.iter().find(|interface| interface.name == "eth0") {
        Some(main) => figures(main)?,
        None => dict!(py, "name" => Some("")),
    };
    network.set_item(intern!(py, "time"), time)?;
    network.set_item(intern!(py, "interfaces"), interfaces.iter().map(figures).collect::<PyResult<Vec<_>>>()?)?;
    Ok(network)
}

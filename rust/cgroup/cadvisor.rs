//! The per-cgroup series of /metrics/cadvisor.

use std::collections::HashMap;
use std::time::Duration;

use super::sample::{Device, DiskIo, Limits, Sample, bounded};
use super::text::Number::{Nanos, Whole};
use super::text::{self, Number, Page};
use super::{Cgroup, Role, Row};

const COUNTER: &str = "counter";
const GAUGE: &str = "gauge";

type Rows<'a> = [(String, &'a Row<'a>)];
/// Name, type, help, further labels and value. Entries of one family are next to each other.
type Series = (&'static str, &'static str, &'static str, &'static str, fn(&Sample) -> Option<Number>);

fn micros(micros: u64) -> Number {
    Nanos(micros.saturating_mul(1000))
}

/// Throttling is shown only where there is a quota.
fn throttling(sample: &Sample, value: Option<u64>) -> Option<u64> {
    bounded(sample.limits.cpu_quota).and(value)
}

/// Dashboards expect 0 for "no limit".
fn limit(value: Option<u64>) -> Option<Number> {
    value.map(|_| Whole(bounded(value).unwrap_or(0)))
}

const FAULTS: &str = "container_memory_failures_total";

#[rustfmt::skip]
const SERIES: &[Series] = &[
    ("container_cpu_cfs_periods_total", COUNTER, "Quota periods in which it ran.", "",
        |s| throttling(s, s.cpu.periods).map(Whole)),
    ("container_cpu_cfs_throttled_periods_total", COUNTER, "Quota periods in which it was throttled.", "",
        |s| throttling(s, s.cpu.throttled_periods).map(Whole)),
    ("container_cpu_cfs_throttled_seconds_total", COUNTER, "Time spent throttled.", "",
        |s| throttling(s, s.cpu.throttled).map(Nanos)),
    ("container_cpu_system_seconds_total", COUNTER, "CPU time used in the kernel.", "", |s| s.cpu.system.map(Nanos)),
    ("container_cpu_usage_seconds_total", COUNTER, "CPU time used.", r#",cpu="total""#, |s| s.cpu.usage.map(Nanos)),
    ("container_cpu_user_seconds_total", COUNTER, "CPU time used in user space.", "", |s| s.cpu.user.map(Nanos)),
    ("container_file_descriptors", GAUGE, "Open file descriptors.", "", |s| Some(Whole(s.descriptors?.open))),
    ("container_last_seen", GAUGE, "When it was read, since the epoch.", "", |s| Some(Whole(s.millis / 1000))),
    ("container_memory_cache", GAUGE, "Bytes of page cache.", "", |s| s.memory.cache.map(Whole)),
    ("container_memory_failcnt", COUNTER, "Times that memory use hit its limit.", "",
        |s| s.memory.limit_hits.map(Whole)),
    (FAULTS, COUNTER, "Page faults.", r#",failure_type="pgfault",scope="container""#, |s| s.memory.faults.map(Whole)),
    (FAULTS, COUNTER, "", r#",failure_type="pgfault",scope="hierarchy""#, |s| s.memory.faults.map(Whole)),
    (FAULTS, COUNTER, "", r#",failure_type="pgmajfault",scope="container""#, |s| s.memory.major_faults.map(Whole)),
    (FAULTS, COUNTER, "", r#",failure_type="pgmajfault",scope="hierarchy""#, |s| s.memory.major_faults.map(Whole)),
    ("container_memory_kernel_usage", GAUGE, "Bytes of kernel memory.", "", |s| s.memory.kernel.map(Whole)),
    ("container_memory_mapped_file", GAUGE, "Bytes of mapped files.", "", |s| s.memory.mapped.map(Whole)),
    ("container_memory_max_usage_bytes", GAUGE, "The highest memory use so far.", "", |s| s.memory.peak.map(Whole)),
    ("container_memory_rss", GAUGE, "Bytes of anonymous memory.", "", |s| s.memory.rss.map(Whole)),
    ("container_memory_swap", GAUGE, "Bytes of swap in use.", "", |s| s.memory.swap.map(Whole)),
    ("container_memory_total_active_file_bytes", GAUGE, "Page cache that was used lately.", "",
        |s| s.memory.active_file.map(Whole)),
    ("container_memory_total_inactive_file_bytes", GAUGE, "Page cache that is first to be reclaimed.", "",
        |s| s.memory.inactive_file.map(Whole)),
    ("container_memory_usage_bytes", GAUGE, "All memory in use, with the page cache.", "", |s| s.memory.usage.map(Whole)),
    ("container_memory_working_set_bytes", GAUGE, "Memory in use, less the inactive page cache.", "",
        |s| s.memory.working_set().map(Whole)),
    ("container_oom_events_total", COUNTER, "Processes killed for lack of memory.", "", |s| s.memory.oom_kills.map(Whole)),
    ("container_pressure_cpu_stalled_seconds_total", COUNTER, "Time in which all its tasks waited for a CPU.", "",
        |s| Some(micros(s.cpu_pressure?.full.micros))),
    ("container_pressure_cpu_waiting_seconds_total", COUNTER, "Time in which some task waited for a CPU.", "",
        |s| Some(micros(s.cpu_pressure?.some.micros))),
    ("container_pressure_io_stalled_seconds_total", COUNTER, "Time in which all its tasks waited for I/O.", "",
        |s| Some(micros(s.io_pressure?.full.micros))),
    ("container_pressure_io_waiting_seconds_total", COUNTER, "Time in which some task waited for I/O.", "",
        |s| Some(micros(s.io_pressure?.some.micros))),
    ("container_pressure_memory_stalled_seconds_total", COUNTER, "Time in which all its tasks waited for memory.", "",
        |s| Some(micros(s.memory_pressure?.full.micros))),
    ("container_pressure_memory_waiting_seconds_total", COUNTER, "Time in which some task waited for memory.", "",
        |s| Some(micros(s.memory_pressure?.some.micros))),
    ("container_processes", GAUGE, "Processes directly in the cgroup.", "", |s| s.processes.map(Whole)),
    ("container_sockets", GAUGE, "Open sockets.", "", |s| Some(Whole(s.descriptors?.sockets))),
    ("container_threads", GAUGE, "Threads in the cgroup and below it.", "", |s| s.threads.map(Whole)),
    ("container_threads_max", GAUGE, "The limit on threads; 0 for none.", "", |s| limit(s.limits.threads)),
    ("container_ulimits_soft", GAUGE, "Soft limits of the first process.", r#",ulimit="max_open_files""#,
        |s| bounded(s.descriptors?.most).map(Whole)),
];

/// Name, help and value of the series that carry no timestamp.
type Setting = (&'static str, &'static str, fn(&Limits) -> Option<Number>);

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    ("container_spec_cpu_period", "The quota period, in microseconds.", |l| l.cpu_period.map(Whole)),
    ("container_spec_cpu_quota", "CPU time allowed in a period, in microseconds.", |l| bounded(l.cpu_quota).map(Whole)),
    ("container_spec_cpu_shares", "The CPU weight, on cgroup v1's scale.", |l| l.cpu_shares.map(Whole)),
    ("container_spec_memory_limit_bytes", "The memory limit; 0 for none.", |l| limit(l.memory)),
    ("container_spec_memory_reservation_limit_bytes", "Memory protected from reclaim.", |l| limit(l.reservation)),
    ("container_spec_memory_swap_limit_bytes", "The swap limit, on v1 with memory; 0 for none.", |l| limit(l.swap)),
];

/// Name, help, whether it is about what was sent, and the index of the figure.
const NETWORK: [(&str, &str, bool, usize); 8] = [
    ("container_network_receive_bytes_total", "Bytes received.", false, 0),
    ("container_network_receive_packets_total", "Packets received.", false, 1),
    ("container_network_receive_errors_total", "Errors in receiving.", false, 2),
    ("container_network_receive_packets_dropped_total", "Incoming packets dropped.", false, 3),
    ("container_network_transmit_bytes_total", "Bytes sent.", true, 0),
    ("container_network_transmit_packets_total", "Packets sent.", true, 1),
    ("container_network_transmit_errors_total", "Errors in sending.", true, 2),
    ("container_network_transmit_packets_dropped_total", "Outgoing packets dropped.", true, 3),
];

/// Name, help, operation, and whether it counts operations instead of bytes.
const DISK: [(&str, &str, &str, bool); 4] = [
    ("container_fs_reads_bytes_total", "Bytes read from a device.", "Read", false),
    ("container_fs_reads_total", "Reads from a device.", "Read", true),
    ("container_fs_writes_bytes_total", "Bytes written to a device.", "Write", false),
    ("container_fs_writes_total", "Writes to a device.", "Write", true),
];

pub fn labels(cgroup: &Cgroup) -> String {
    text::labels(&[
        ("container", &cgroup.container),
        ("id", &cgroup.path),
        ("image", &cgroup.image),
        ("name", &cgroup.id),
        ("namespace", &cgroup.namespace),
        ("pod", &cgroup.pod),
    ])
}

/// `more` holds the root's lines of the families that count disk operations, and under "" whole other families.
pub fn write(page: &mut Page<'_>, rows: &Rows<'_>, names: &HashMap<Device, String>, more: &HashMap<String, String>) {
    for family in SERIES.chunk_by(|a, b| a.0 == b.0) {
        page.family(family[0].0, family[0].1, family[0].2);
        for (labels, (_, sample)) in rows {
            for (.., extra, value) in family {
                page.sample(labels, extra, value(sample), Some(sample.millis));
            }
        }
    }
    for (name, help, value) in SETTINGS {
        page.family(name, GAUGE, help);
        for (labels, (_, sample)) in rows {
            page.sample(labels, "", value(&sample.limits), None);
        }
    }
    page.family("container_start_time_seconds", GAUGE, "When it started, since the epoch.");
    for (labels, (cgroup, _)) in rows {
        page.sample(labels, "", Duration::try_from_secs_f64(cgroup.started).ok().map(|at| Whole(at.as_secs())), None);
    }
    network(page, rows);
    disks(page, rows, names, more);
    page.family("container_scrape_error", GAUGE, "1 if the node's cgroups could not be read.");
    page.sample("", "", Some(Whole(u64::from(!rows.iter().any(|row| row.1.0.role == Role::Root)))), None);
    page.append(more.get("").map_or("", String::as_str));
}

fn network(page: &mut Page<'_>, rows: &Rows<'_>) {
    let mut all = Vec::new();
    for (labels, (_, sample)) in rows {
        for interface in sample.interfaces.iter().flatten() {
            all.push((
                labels,
                format!(",{}", text::labels(&[("interface", &interface.name)])),
                interface,
                sample.millis,
            ));
        }
    }
    for (name, help, sent, index) in NETWORK {
        page.family(name, COUNTER, help);
        for (labels, extra, interface, millis) in &all {
            let figures = if sent { &interface.sent } else { &interface.received };
            page.sample(labels, extra, Some(Whole(figures[index])), Some(*millis));
        }
    }
}

fn disks(page: &mut Page<'_>, rows: &Rows<'_>, names: &HashMap<Device, String>, more: &HashMap<String, String>) {
    let mut all = Vec::new();
    for (labels, (cgroup, sample)) in rows {
        for disk in &sample.disks {
            // A device that has gone still needs a name of its own, or two of them would make the same series.
            let name =
                names.get(&disk.device).cloned().unwrap_or_else(|| format!("{}:{}", disk.device.0, disk.device.1));
            all.push((labels, format!(",{}", text::labels(&[("device", &name)])), disk, cgroup.role, sample.millis));
        }
    }
    page.family("container_blkio_device_usage_total", COUNTER, "Bytes moved, by device and kind of operation.");
    for (labels, device, DiskIo { device: (major, minor), operation, bytes, .. }, _, millis) in &all {
        let extra = format!(r#"{device},major="{major}",minor="{minor}",operation="{operation}""#);
        page.sample(labels, &extra, Some(Whole(*bytes)), Some(*millis));
    }
    for (name, help, operation, counts) in DISK {
        page.family(name, COUNTER, help);
        for (labels, device, disk, role, millis) in all.iter().filter(|row| row.2.operation == operation) {
            let value = if counts { disk.count.filter(|_| *role != Role::Root) } else { Some(disk.bytes) };
            page.sample(labels, device, value.map(Whole), Some(*millis));
        }
        page.extend(more);
    }
}

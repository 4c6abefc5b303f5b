//! /metrics/resource, which metrics-server reads.

use std::collections::HashMap;
use std::time::Duration;

use super::sample::{Sample, bounded};
use super::text::Number::{Nanos, Whole};
use super::text::{self, Number, Page};
use super::{Cgroup, Role, Row};

type Family = (Role, &'static str, &'static str, &'static str, fn(&Sample) -> Option<Number>);

const CPU: fn(&Sample) -> Option<Number> = |s| s.cpu.usage.map(Nanos);
const MEMORY: fn(&Sample) -> Option<Number> = |s| s.memory.working_set().map(Whole);
const SWAP: fn(&Sample) -> Option<Number> = |s| s.memory.swap.map(Whole);

#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    (Role::Container, "container_cpu_usage_seconds_total", "counter", "CPU time that the container has used.", CPU),
    (Role::Container, "container_memory_working_set_bytes", "gauge", "The container's working set.", MEMORY),
    (Role::Container, "container_swap_limit_bytes", "gauge", "Swap that the container may use; 0 without a limit.",
        |s| s.limits.swap_only.map(|_| Whole(bounded(s.limits.swap_only).unwrap_or(0)))),
    (Role::Container, "container_swap_usage_bytes", "gauge", "Swap that the container uses.", SWAP),
    (Role::Root, "node_cpu_usage_seconds_total", "counter", "CPU time that the node has used.", CPU),
    (Role::Root, "node_memory_working_set_bytes", "gauge", "The node's working set.", MEMORY),
    (Role::Root, "node_swap_usage_bytes", "gauge", "Swap that the node uses.", SWAP),
    (Role::Pod, "pod_cpu_usage_seconds_total", "counter", "CPU time that the pod has used.", CPU),
    (Role::Pod, "pod_memory_working_set_bytes", "gauge", "The pod's working set.", MEMORY),
    (Role::Pod, "pod_swap_usage_bytes", "gauge", "Swap that the pod uses.", SWAP),
];

/// metrics-server finds labels by their text, so these keep the Go kubelet's order.
pub fn labels(cgroup: &Cgroup) -> String {
    let all = [("container", &*cgroup.container), ("namespace", &cgroup.namespace), ("pod", &cgroup.pod)];
    match cgroup.role {
        Role::Container => text::labels(&all),
        Role::Pod => text::labels(&all[1..]),
        _ => String::new(),
    }
}

/// `more` holds further lines by family, for containers that have no cgroup on the host.
pub fn write(page: &mut Page, rows: &[(String, &Row<'_>)], more: &HashMap<String, String>) {
    let having = |role| rows.iter().filter(move |(_, (cgroup, _))| cgroup.role == role);
    for (role, name, kind, help, value) in FAMILIES {
        page.family(name, kind, help);
        for (labels, (_, sample)) in having(*role) {
            page.sample(labels, "", value(sample), Some(sample.millis));
        }
        page.extend(more);
    }
    page.family("container_start_time_seconds", "gauge", "When the container started, since the epoch.");
    for (labels, (cgroup, _)) in having(Role::Container) {
        let started = Duration::try_from_secs_f64(cgroup.started).ok().and_then(|at| at.as_nanos().try_into().ok());
        page.sample(labels, "", started.map(Nanos), None);
    }
    page.extend(more);
    page.family("resource_scrape_error", "gauge", "1 if the node's cgroups could not be read.");
    page.sample("", "", Some(Whole(u64::from(having(Role::Root).next().is_none()))), None);
}

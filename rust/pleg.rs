//! The relist diff: two raw list replies in, lifecycle events out.
//!
//! Runtimes list in no fixed order, so a relist first sums a hash of each item's ID and state. If the sum is the last
//! one's, nothing has changed and nothing is looked up or allocated. The seed is random; the odds of a miss are 2^-64.

use std::hash::BuildHasher;

use foldhash::HashMap;
use pyo3::prelude::*;

use crate::wire::WireError;
use crate::wire::raw::{self, Malformed, Reader, Value};

const POD_UID_LABEL: &[u8] = b"io.kubernetes.pod.uid";
const EVENT_TYPES: [&str; 4] =
    ["CONTAINER_CREATED_EVENT", "CONTAINER_STARTED_EVENT", "CONTAINER_STOPPED_EVENT", "CONTAINER_DELETED_EVENT"];

/// Pod UID, sandbox or container ID, and kind.
type Event = (String, String, &'static str);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Exited,
    /// Created but not started, or lost by the runtime.
    Unknown,
}

impl State {
    fn event(self) -> &'static str {
        match self {
            Self::Running => "ContainerStarted",
            Self::Exited => "ContainerDied",
            Self::Unknown => "ContainerChanged",
        }
    }
}

/// How to read the items of one of the two replies.
struct Listing {
    name: &'static str,
    state_field: u32,
    state: fn(u64) -> State,
    pod_uid: fn(&[u8]) -> Result<&[u8], Malformed>,
}

const SANDBOXES: Listing = Listing {
    name: "ListPodSandboxResponse",
    state_field: 3,
    state: |state| match state {
        0 => State::Running,
        1 => State::Exited,
        _ => State::Unknown,
    },
    pod_uid: sandbox_pod_uid,
};

const CONTAINERS: Listing = Listing {
    name: "ListContainersResponse",
    state_field: 6,
    state: |state| match state {
        1 => State::Running,
        2 => State::Exited,
        _ => State::Unknown,
    },
    pod_uid: container_pod_uid,
};

/// `metadata.uid`, which has the same numbers in PodSandbox and PodSandboxStatus.
fn sandbox_pod_uid(sandbox: &[u8]) -> Result<&[u8], Malformed> {
    raw::delimited(raw::delimited(sandbox, 2)?, 2)
}

fn container_pod_uid(container: &[u8]) -> Result<&[u8], Malformed> {
    label(container, 8, POD_UID_LABEL)
}

fn label<'a>(message: &'a [u8], labels_field: u32, key: &[u8]) -> Result<&'a [u8], Malformed> {
    let mut reader = Reader(message);
    while let Some(field) = reader.field()? {
        match field {
            (number, Value::Delimited(entry)) if number == labels_field && raw::delimited(entry, 1)? == key => {
                return raw::delimited(entry, 2);
            }
            _ => {}
        }
    }
    Ok(&[])
}

/// Stops once it has both, which spares it a container's labels and annotations.
#[inline(always)]
fn id_and_state(item: &[u8], state_field: u32) -> Result<(&[u8], u64), Malformed> {
    let (mut reader, mut id, mut state) = (Reader(item), &[][..], None);
    while id.is_empty() {
        match reader.field()? {
            Some((1, Value::Delimited(bytes))) => id = bytes,
            Some((number, Value::Varint(value))) if number == state_field => state = Some(value),
            Some(_) => {}
            None => break,
        }
    }
    while state.is_none() {
        reader.skip_short_fields();
        match reader.field()? {
            Some((number, Value::Varint(value))) if number == state_field => state = Some(value),
            Some(_) => {}
            None => break,
        }
    }
    Ok((id, state.unwrap_or_default()))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

struct Record {
    pod_uid: Box<str>,
    /// What the last good relist showed; None for a record that only the relist in progress has seen.
    reported: Option<State>,
    /// What the relist in progress shows; None between relists.
    listed: Option<State>,
}

#[pyclass(module = "kubelet_rs._native")]
#[derive(Default)]
pub struct Pleg {
    records: HashMap<Box<[u8]>, Record>,
    hasher: foldhash::quality::RandomState,
    /// Of the last good relist, unless that listed something twice, so that its order mattered.
    digest: Option<[u64; 2]>,
}

impl Pleg {
    fn diff(&mut self, sandboxes: &[u8], containers: &[u8]) -> Result<Vec<Event>, String> {
        let failure = |listing: &Listing, cause| format!("runtime.v1.{}: {cause}", listing.name);
        let sum = |listing, reply| self.sum(listing, reply).map_err(|cause| failure(listing, cause));
        let digest = Some([sum(&SANDBOXES, sandboxes)?, sum(&CONTAINERS, containers)?]);
        if digest == self.digest {
            return Ok(Vec::new());
        }
        self.digest = digest;
        for (listing, reply) in [(&SANDBOXES, sandboxes), (&CONTAINERS, containers)] {
            if let Err(cause) = self.note(listing, reply) {
                self.digest = None;
                self.records.retain(|_, record| {
                    record.listed = None;
                    record.reported.is_some()
                });
                return Err(failure(listing, cause));
            }
        }
        let mut events = Vec::new();
        self.records.retain(|id, record| {
            let mut emit = |kind| events.push((record.pod_uid.to_string(), text(id), kind));
            match record.listed {
                listed if listed == record.reported => {}
                Some(state) => emit(state.event()),
                None => {
                    if record.reported != Some(State::Exited) {
                        emit(State::Exited.event());
                    }
                    emit("ContainerRemoved");
                }
            }
            record.reported = record.listed.take();
            record.reported.is_some()
        });
        // A stable sort, so that a death stays ahead of its removal.
        events.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
        Ok(events)
    }

    fn sum(&self, listing: &Listing, reply: &[u8]) -> Result<u64, Malformed> {
        let (mut items, mut sum) = (Reader(reply), 0u64);
        while let Some(field) = items.field()? {
            let (1, Value::Delimited(item)) = field else { continue };
            sum = sum.wrapping_add(self.hasher.hash_one(id_and_state(item, listing.state_field)?));
        }
        Ok(sum)
    }

    fn note(&mut self, listing: &Listing, reply: &[u8]) -> Result<(), Malformed> {
        let mut items = Reader(reply);
        while let Some(field) = items.field()? {
            let (1, Value::Delimited(item)) = field else { continue };
            let (id, state) = id_and_state(item, listing.state_field)?;
            let listed = Some((listing.state)(state));
            if let Some(record) = self.records.get_mut(id) {
                if std::mem::replace(&mut record.listed, listed).is_some() {
                    self.digest = None;
                }
                continue;
            }
            let pod_uid = (listing.pod_uid)(item)?;
            if !pod_uid.is_empty() && !id.is_empty() {
                self.records.insert(id.into(), Record { pod_uid: text(pod_uid).into(), reported: None, listed });
            }
        }
        Ok(())
    }
}

#[pymethods]
impl Pleg {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn relist(&mut self, sandboxes: &[u8], containers: &[u8]) -> PyResult<Vec<Event>> {
        self.diff(sandboxes, containers).map_err(WireError::new_err)
    }

    fn pod_uids(&self) -> Vec<&str> {
        let mut uids: Vec<&str> = self.records.values().map(|record| &*record.pod_uid).collect();
        uids.sort_unstable();
        uids.dedup();
        uids
    }
}

fn subject(event: &[u8]) -> Result<(String, String, String), Malformed> {
    let (mut reader, mut id, mut kind, mut pod_uid) = (Reader(event), &[][..], 0, &[][..]);
    while let Some(field) = reader.field()? {
        match field {
            (1, Value::Delimited(bytes)) => id = bytes,
            (2, Value::Varint(value)) => kind = raw::low32(value),
            (4, Value::Delimited(status)) if pod_uid.is_empty() => pod_uid = sandbox_pod_uid(status)?,
            // Once a sandbox is gone, only its containers' labels still name the pod.
            (5, Value::Delimited(status)) if pod_uid.is_empty() => pod_uid = label(status, 12, POD_UID_LABEL)?,
            _ => {}
        }
    }
    let kind = EVENT_TYPES.get(kind as usize).map_or_else(|| kind.to_string(), |name| (*name).to_owned());
    Ok((text(pod_uid), text(id), kind))
}

#[pyfunction]
pub fn event_subject(data: &[u8]) -> PyResult<(String, String, String)> {
    subject(data).map_err(|cause| WireError::new_err(format!("runtime.v1.ContainerEventResponse: {cause}")))
}

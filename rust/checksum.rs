//! The checksum of the Go kubelet's checkpoints, which grow with the number of pods.

use pyo3::prelude::*;

#[pyfunction]
pub fn fnv(data: &[u8]) -> u32 {
    data.iter().fold(0x811C_9DC5, |value, &byte| (value ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

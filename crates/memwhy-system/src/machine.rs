//! What kind of machine this is.

use memwhy_record::Machine;

use crate::limits::Limits;
use crate::{field, read_text};

pub fn describe() -> Machine {
    let text = |path: &str| read_text(path).unwrap_or_default();
    let processors = text("/proc/cpuinfo");
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let modes = text("/sys/kernel/mm/transparent_hugepage/enabled");
    let mode = modes.split_whitespace().find_map(|mode| mode.strip_prefix('[')?.strip_suffix(']'));
    Machine {
        kernel: text("/proc/sys/kernel/osrelease").trim().to_owned(),
        cpu_model: model.map_or("", |(_, name)| name.trim()).to_owned(),
        cores: std::thread::available_parallelism().map_or(0, |cores| cores.get() as u32),
        memory_bytes: field(&text("/proc/meminfo"), "MemTotal").unwrap_or(0),
        huge_pages: mode.unwrap_or_default().to_owned(),
        cgroup_limit: Limits::of(std::process::id()).and_then(|limits| limits.lowest_cgroup_limit()),
        nvidia_driver: driver_version(&text("/proc/driver/nvidia/version")).unwrap_or_default().to_owned(),
    }
}

/// The open and the closed kernel module word their line differently.
fn driver_version(text: &str) -> Option<&str> {
    let is_version = |word: &&str| word.contains('.') && word.split('.').all(|part| part.parse::<u32>().is_ok());
    text.lines().next()?.split_whitespace().find(is_version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_drivers_version_is_found_for_either_kernel_module() {
        let closed = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.54.03  Tue Jun  6\nGCC version: 12.2.0";
        let open = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release Build";
        assert_eq!([closed, open, ""].map(driver_version), [Some("535.54.03"), Some("580.178.04"), None]);
    }
}

//! Another process's memory. The file is tied to the address space, so it never reaches a later process with the same id.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::Refusal;

pub struct Memory(File);

impl Memory {
    pub fn of(pid: u32) -> std::io::Result<Self> {
        File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).map(Self)
    }

    /// As much of it as is mapped.
    pub fn up_to(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let count = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(count);
        bytes
    }

    pub fn array<const LENGTH: usize>(&self, address: u64) -> Result<[u8; LENGTH], Refusal> {
        let mut bytes = [0; LENGTH];
        match self.0.read_at(&mut bytes, address) {
            Ok(0) => Err(Refusal::Gone),
            Ok(count) if count == LENGTH => Ok(bytes),
            _ => Err(Refusal::UnknownLayout),
        }
    }

    pub fn word(&self, address: u64) -> Result<u64, Refusal> {
        self.array(address).map(u64::from_ne_bytes)
    }

    pub fn int(&self, address: u64) -> Result<u32, Refusal> {
        self.array(address).map(u32::from_ne_bytes)
    }

    pub fn byte(&self, address: u64) -> Result<u8, Refusal> {
        self.array(address).map(u8::from_ne_bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Refusal> {
        self.0.write_all_at(bytes, address).map_err(|_| Refusal::Gone)
    }

    pub fn set_int(&self, address: u64, value: u32) -> Result<(), Refusal> {
        self.write(address, &value.to_ne_bytes())
    }
}

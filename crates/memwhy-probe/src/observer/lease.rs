//! How an attached probe learns that it is to leave. `memwhy attach` keeps a lock on a file, which goes with it however it ends.

use std::fs::File;
use std::path::Path;

use rustix::process::{Flock, FlockType, fcntl_getlk};

#[derive(Clone, Copy, PartialEq)]
pub enum Lease {
    Held,
    /// memwhy is waiting for the last look.
    Ending,
    Gone,
}

impl Lease {
    pub fn of(landing: &Path) -> Self {
        let file = match File::open(memwhy_record::lease_file(landing)) {
            Ok(file) => memwhy_record::out_of_the_way(file),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => return Self::Held,
            Err(_) => return Self::Gone,
        };
        // Only a writer's lock stands in a reader's way, and other users cannot open the file to take one.
        match fcntl_getlk(&file, &Flock::from(FlockType::ReadLock)) {
            Ok(Some(_)) if file.metadata().is_ok_and(|about| about.len() > 0) => Self::Ending,
            Ok(Some(_)) => Self::Held,
            _ => Self::Gone,
        }
    }
}

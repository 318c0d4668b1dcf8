//! A full `/dev/shm` refuses no allocation that the hooks see. It shows only in the error that PyTorch raises.

use memchr::memmem;

use crate::platform::alarm;
use crate::tracking::with_tracker;

/// Each is all the parts of one message. Older releases write to the file and die of a bus error; newer ones reserve it.
const MESSAGES: [[&str; 2]; 3] = [
    ["</torch_", "unable to allocate shared memory"],
    ["</torch_", "No space left on device"],
    ["DataLoader worker", "Bus error"],
];

pub fn note_if_full(message: &[u8]) {
    if MESSAGES.iter().any(|parts| parts.iter().all(|part| memmem::find(message, part.as_bytes()).is_some())) {
        with_tracker(|tracker| _ = tracker.mailbox.shared_memory_failure.get_or_insert((tracker.clock.now(), false)));
        alarm::ring();
    }
}

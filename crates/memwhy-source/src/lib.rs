//! Outlines of the user's Python source: its functions, its loops, and what each statement does with a name.
//!
//! They are facts about the text. Whether a list is a leak or a result is for the analysis to say.

mod constants;
mod outliner;
mod usage;
mod wanted;

use memwhy_record::Outline;
pub use wanted::Wanted;

const LARGEST_SOURCE: u64 = 16 << 20;
/// A syntax tree is walked and dropped by recursion, and `a + b + ...` is as deep as it is long. Python refuses what
/// is deeper than a few thousand. Only the pages that are touched cost anything.
const STACK_BYTES: usize = 128 << 20;
/// A larger file is generated, and could be deeper than the stack allows.
const LARGEST_OUTLINED: usize = 512 << 10;

/// `None` unless the file still has the very text that ran.
pub fn read_unchanged(file: &str, checksum: u32) -> Option<Vec<u8>> {
    let about = std::fs::metadata(file).ok()?;
    let bytes = (about.is_file() && about.len() <= LARGEST_SOURCE).then(|| std::fs::read(file))?.ok()?;
    (crc32fast::hash(&bytes) == checksum).then_some(bytes)
}

/// Every mention of every name. `None` if the text is not Python.
pub fn outline(file: &str, text: &str) -> Option<Outline> {
    if text.len() > LARGEST_OUTLINED {
        return None;
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, || outliner::outline(file, text)).ok()?.join().ok()?
    })
}

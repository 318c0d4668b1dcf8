use memwhy_record::{Recording, Usage};

use super::{Advice, Chain, find};
use crate::evidence::{Mentioned, mentions_where};

/// A call that reads Parquet a batch at a time.
pub struct Scan<'a> {
    pub call: Mentioned<'a>,
    pub advice: Advice,
}

pub fn is_library(name: &str) -> bool {
    name.starts_with("libarrow.")
}

pub fn large(chain: &Chain) -> Option<Advice> {
    find(chain, "pyarrow.")?;
    Advice::new(
        "An Arrow table or array has all of its columns in RAM, uncompressed.",
        "Read only what is needed, with `columns=[...]`, or a part at a time with `ParquetFile(path, pre_buffer=False).iter_batches()`.",
    )
}

pub fn pool(library: &str) -> Option<Advice> {
    is_library(library).then_some(())?;
    Advice::new(
        "Arrow has an allocator of its own, which keeps freed memory for reuse. A reader that is still open has its buffers there too.",
        "Call `pyarrow.default_memory_pool().release_unused()` once the tables and the readers are gone.",
    )
}

/// Other libraries have methods of the same names, so the source must make Arrow's reader too.
pub fn scans(recording: &Recording) -> Vec<Scan<'_>> {
    let calls =
        |names: &[&str]| mentions_where(recording, |it| it.usage() == Usage::Call && names.contains(&&*it.name));
    let scan = |reader, methods, why, fix| {
        let found = if calls(&[reader]).is_empty() { Vec::new() } else { calls(methods) };
        found.into_iter().filter_map(move |call| Some(Scan { call, advice: Advice::new(why, fix)? }))
    };
    let of_files = scan(
        "ParquetFile",
        &["iter_batches"],
        "With pre-buffering on, the reader keeps every row group that it has read until the scan ends. Without it, it has one at a time.",
        "Open the file with `pre_buffer=False`. If it is so already, write the file with a smaller `row_group_size`.",
    );
    let of_datasets = scan(
        "dataset",
        &["to_batches", "scan_batches"],
        "A dataset's scanner decodes far ahead of a loop that is slower than it is, and keeps the bytes that it has pre-buffered.",
        "Read each file with `ParquetFile(path, pre_buffer=False).iter_batches()` instead.",
    );
    of_files.chain(of_datasets).collect()
}

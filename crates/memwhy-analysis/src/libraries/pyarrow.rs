use super::{Advice, Chain, find};

pub fn large(chain: &Chain) -> Option<Advice> {
    find(chain, "pyarrow.")?;
    Advice::new(
        "An Arrow table or array has all of its columns in RAM, uncompressed.",
        "Read only what is needed, with `columns=[...]`, or a part at a time with `ParquetFile(path).iter_batches()`.",
    )
}

pub fn pool(library: &str) -> Option<Advice> {
    library.starts_with("libarrow.").then_some(())?;
    Advice::new(
        "Arrow has an allocator of its own, which keeps freed memory for reuse.",
        "Call `pyarrow.default_memory_pool().release_unused()` once the tables are gone.",
    )
}

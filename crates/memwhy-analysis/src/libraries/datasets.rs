//! Hugging Face's `datasets`.

use memwhy_record::Frame;

use super::{Advice, Chain, find};

pub fn large(chain: &Chain) -> Option<Advice> {
    find(chain, "datasets.")?;
    Advice::new(
        "A `Dataset` that is made from Python objects, or with `keep_in_memory=True`, has its whole table in RAM.",
        "Write it out with `save_to_disk(path)` and use `load_from_disk(path)` instead, which maps the file.",
    )
}

/// `package` is the one in whose function the holder is a local.
pub fn shuffle_buffer(chain: &Chain, package: Option<&str>) -> Option<Advice> {
    (package == Some("datasets") && chain.iter().any(|held| held.name() == "mem_buffer")).then_some(())?;
    Advice::new(
        "To shuffle a stream, `datasets` keeps `buffer_size` whole examples in each process that reads it.",
        "No change is needed while it fits. To need less, shuffle with a smaller `buffer_size`, which mixes less widely.",
    )
}

pub fn call<'f>(mut frames: impl Iterator<Item = &'f Frame>) -> Option<Advice> {
    frames
        .any(|frame| frame.file.ends_with("/datasets/arrow_writer.py") || frame.function == "_map_single")
        .then_some(())?;
    Advice::new(
        "`datasets` collects `writer_batch_size` processed examples, 1,000 by default, and then converts them all at once.",
        "Pass a smaller `writer_batch_size`, such as 50, and with `batched=True` a smaller `batch_size` too.",
    )
}

//! All that is copied while the program is paused.

use std::ops::Range;

use memwhy_record::{CudaSetup, LookReason};
use memwhy_system::pages::Pages;
use pyo3::Python;

use super::blocks::Blocks;
use super::fingerprint::{Fingerprint, programs_anonymous};
use super::heap::{self, Heap, Reach};
use super::holders::Detail;
use super::inventory::Imports;
use super::{census, compiler, guard};
use crate::devices::cuda;
use crate::layout::cpython;
use crate::platform::own_heap;
use crate::tracking::TRACKER;

pub struct Copied {
    pub time: f64,
    pub heap: Option<(Heap, Detail)>,
    pub fingerprint: Option<Fingerprint>,
    pub blocks: Blocks,
    pub pages: Pages,
    pub own_mappings: Vec<Range<usize>>,
    pub reported_in_use: Option<u64>,
    pub gpus: Vec<cuda::Reading>,
    pub imports: Imports,
    pub compiled_variants: Option<u64>,
    pub cuda_setup: Option<CudaSetup>,
}

impl Copied {
    pub fn take(py: Python, time: f64, reason: LookReason, detail: Option<Detail>) -> std::io::Result<Self> {
        let anonymous = programs_anonymous();
        let walk = |detail| (heap::walk(py, Reach::Everything(None), reason == LookReason::Exit), detail);
        let heap = detail.filter(|_| cpython::is_known()).map(walk);
        guard::check();
        let gpus = cuda::read(py);
        let (blocks, pages) = blocks_and_pages()?;
        Ok(Self {
            time,
            own_mappings: own_heap::mappings(),
            reported_in_use: census::reported_in_use(),
            fingerprint: heap.as_ref().map(|(heap, _)| Fingerprint::take(heap, &blocks, anonymous)),
            cuda_setup: (!gpus.is_empty()).then(|| cuda::setup(py)).flatten(),
            imports: Imports::copy(py),
            compiled_variants: compiler::most_variants(py),
            heap,
            blocks,
            pages,
            gpus,
        })
    }
}

/// An operation that does not need the GIL may allocate between the two readings; then they are taken again.
fn blocks_and_pages() -> std::io::Result<(Blocks, Pages)> {
    let mut attempts = 0;
    loop {
        let (blocks, before) = Blocks::copy().ok_or(std::io::ErrorKind::Deadlock)?;
        let pages = Pages::read()?;
        attempts += 1;
        let after = TRACKER.with(|tracker| tracker.live_on_host());
        if attempts == 3 || after.is_some_and(|after| after.abs_diff(before) < 4 << 20) {
            return Ok((blocks, pages));
        }
    }
}

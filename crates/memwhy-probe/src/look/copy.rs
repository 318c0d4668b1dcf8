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
use super::{Request, census, compiler, guard};
use crate::devices::cuda;
use crate::layout::cpython;
use crate::platform::own_heap;
use crate::tracking::TRACKER;

/// What is quick to read, or is asked of libraries that would not answer in a copy of the process.
pub struct Surroundings {
    pub time: f64,
    pub reported_in_use: Option<u64>,
    pub gpus: Vec<cuda::Reading>,
    pub imports: Imports,
    pub compiled_variants: Option<u64>,
    pub cuda_setup: Option<CudaSetup>,
}

impl Surroundings {
    pub fn read(py: Python, time: f64, imports: Imports) -> Self {
        let gpus = cuda::read(py);
        Self {
            time,
            reported_in_use: census::reported_in_use(),
            cuda_setup: (!gpus.is_empty()).then(|| cuda::setup(py)).flatten(),
            imports,
            compiled_variants: compiler::most_variants(py),
            gpus,
        }
    }
}

pub struct Copied {
    pub heap: Option<(Heap, Detail)>,
    pub fingerprint: Option<Fingerprint>,
    pub blocks: Blocks,
    pub pages: Pages,
    pub own_mappings: Vec<Range<usize>>,
}

impl Copied {
    /// `pages` are given in a copy of the process, where they cannot change.
    pub fn take(py: Python, request: &Request, pages: Option<Pages>) -> std::io::Result<Self> {
        let (anonymous, own_mappings) = (programs_anonymous(), pages.is_some().then(own_heap::mappings));
        let walk = |detail| (heap::walk(py, Reach::Everything(None), request.reason == LookReason::Exit), detail);
        let heap = request.detail.filter(|_| cpython::is_known()).map(walk);
        guard::check();
        let (blocks, pages) = match pages {
            Some(pages) => (Blocks::copy().ok_or(std::io::ErrorKind::Deadlock)?.0, pages),
            None => blocks_and_pages()?,
        };
        Ok(Self {
            own_mappings: own_mappings.unwrap_or_else(own_heap::mappings),
            fingerprint: heap.as_ref().map(|(heap, _)| Fingerprint::take(heap, &blocks, anonymous)),
            heap,
            blocks,
            pages,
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

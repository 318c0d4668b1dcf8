//! Walks that answer one question of the program's, and leave no record.

use std::collections::BTreeMap;
use std::path::Path;

use memwhy_record::Device;
use pyo3::prelude::*;

use super::guard::{self, GaveUp};
use super::heap::{self, Form, Heap, Reach};
use super::{holders, pause};
use crate::layout::cpython::object::Object;

/// `None` if the interpreter is going away. The GIL must not be held.
fn answer<R>(turn_file: &Path, walk: impl Fn(Python) -> Heap, ask: impl Fn(Heap) -> R) -> Result<Option<R>, GaveUp> {
    guard::within_budget(
        turn_file,
        || true,
        || {
            let mut heap = pause::with_program_paused(|py| (guard::begin(None), walk(py)).1)?;
            heap.settle_buffers();
            Some(ask(heap))
        },
    )
}

pub fn has_instance(turn_file: &Path, class: &str) -> Result<Option<bool>, GaveUp> {
    let walk = |py: Python| heap::walk(py, Reach::Everything(None), false);
    answer(turn_file, walk, |heap| heap.kinds.iter().any(|kind| kind.derives_from(class)))
}

pub fn instances(turn_file: &Path, class: &str) -> Result<Option<Vec<holders::Instance>>, GaveUp> {
    let walk = |py: Python| heap::walk(py, Reach::Everything(None), false);
    answer(turn_file, walk, |mut heap| {
        let held_outside = heap.shed();
        holders::instances(&heap, class, &held_outside)
    })
}

pub fn paths_to(turn_file: &Path, object: &Py<PyAny>) -> Result<Option<Vec<String>>, GaveUp> {
    let walk = |py: Python| heap::walk(py, Reach::Everything(Some(Object::of(object.bind(py)))), false);
    answer(turn_file, walk, |mut heap| {
        let held_outside = heap.shed();
        heap.subject.map(|subject| holders::paths_to_subject(&heap, subject, &held_outside)).unwrap_or_default()
    })
}

pub fn size_of(turn_file: &Path, object: &Py<PyAny>) -> Result<Option<BTreeMap<Device, u64>>, GaveUp> {
    let walk = |py: Python| {
        let subject = Object::of(object.bind(py));
        let near = Some(heap::walk(py, Reach::From(subject), false));
        near.filter(|heap| heap.kinds.iter().all(|kind| kind.form != Form::AutogradNode))
            .unwrap_or_else(|| heap::walk(py, Reach::Everything(Some(subject)), false))
    };
    answer(turn_file, walk, |heap| {
        heap.subject.map(|subject| holders::size_of_subject(&heap, subject)).unwrap_or_default()
    })
}

//! The classes that a walk has met.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Form, Heap, Kind, Label};
use crate::layout::cpython::class::{self, Class};
use crate::layout::cpython::object::Object;

const RECENT: usize = 1024;

pub(super) struct KnownClass {
    pub class: Class,
    pub kind: u32,
    pub slot_labels: Vec<Label>,
    pub edges_to_it: Cell<u32>,
    pub instances_counted: Cell<u32>,
}

type AtAddress = (usize, Rc<KnownClass>);

pub(super) struct Classes {
    by_address: FxHashMap<usize, Rc<KnownClass>>,
    recent: Box<[Option<AtAddress>; RECENT]>,
}

impl Classes {
    pub fn new() -> Self {
        Self { by_address: FxHashMap::default(), recent: Box::new([const { None }; RECENT]) }
    }

    /// A class that is new gets its kind and its labels in `heap`.
    #[inline(always)]
    pub fn of(&mut self, object: Object, heap: &mut Heap) -> &Rc<KnownClass> {
        let address = object.type_object().address();
        let slot = &mut self.recent[(address >> 4) % RECENT];
        if slot.as_ref().is_none_or(|(recent, _)| *recent != address) {
            *slot = Some((address, find(&mut self.by_address, object, heap)));
        }
        &slot.as_ref().expect("the slot has just been filled").1
    }
}

#[cold]
#[inline(never)]
fn find(by_address: &mut FxHashMap<usize, Rc<KnownClass>>, object: Object, heap: &mut Heap) -> Rc<KnownClass> {
    let describe = || {
        let class = Class::of(object);
        let kind = heap.add_kind(Kind {
            form: Form::Python(class.shape),
            lineage: class::lineage(object.type_object()),
            written_in_python: class.written_in_python,
            is_iterator: class.is_iterator,
            basic_size: class.basic_size(),
        });
        let slot_labels = class.slot_names().map(|name| Label::Attribute(heap.labels.intern(name))).collect();
        Rc::new(KnownClass { class, kind, slot_labels, edges_to_it: Cell::new(0), instances_counted: Cell::new(0) })
    };
    Rc::clone(by_address.entry(object.type_object().address()).or_insert_with(describe))
}

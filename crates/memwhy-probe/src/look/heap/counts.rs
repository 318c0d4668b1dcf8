//! The attributes that tell how much an object has or may have, such as a queue's `maxsize` or a dataset's length.

use memwhy_graph::Node;

use super::classes::KnownClass;
use super::walker::Walker;
use crate::layout::cpython::class::Name;
use crate::layout::cpython::object::Object;

/// Owners of large containers are few, and a class may have millions of instances.
const MOST_INSTANCES: u32 = 32;
const MOST_ATTRIBUTES: usize = 128;
/// A smaller length or limit is seldom that of anything large, and nearly every object has one.
const LEAST_LENGTH: usize = 16;
/// Any other number may be the user's data, which stays out of the recording.
const WORDS_OF_A_LIMIT: [&str; 13] =
    ["cap", "capacity", "count", "len", "length", "limit", "max", "maxlen", "maxsize", "n", "num", "size", "total"];

impl<'py> Walker<'py> {
    #[inline]
    pub(super) fn note_counts(&mut self, node: Node, object: Object<'py>, known: &KnownClass) {
        if known.instances_counted.get() < MOST_INSTANCES {
            known.instances_counted.update(|instances| instances + 1);
            self.read_counts(node, object, known);
        }
    }

    #[cold]
    fn read_counts(&mut self, node: Node, object: Object<'py>, known: &KnownClass) {
        let (mut fields, mut values) = (Vec::new(), Vec::new());
        known.class.names(object, |name, address| fields.push((address, name)));
        known.class.traverse(object, |children| values.extend(children.iter().take(MOST_ATTRIBUTES)));
        let mut counts = Vec::new();
        let mut note = |name: &dyn Fn() -> Option<String>, value: Object| {
            let length = Some(value.item_slots().count().max(value.entry_count())).filter(|&it| it >= LEAST_LENGTH);
            let Some((count, name)) = length.map(|it| it as u64).or(value.count()).and_then(|it| Some((it, name()?)))
            else {
                return;
            };
            if length.is_some() || name.split('_').any(|word| WORDS_OF_A_LIMIT.contains(&word)) {
                counts.push((self.heap.labels.intern(&name), count));
            }
        };
        // A field's address may be stale; what `tp_traverse` reports is alive.
        for (address, name) in fields {
            let Some(&value) = values.iter().find(|value: &&Object| value.address() == address) else { continue };
            match name {
                Name::Dict => {
                    value.entries().take(MOST_ATTRIBUTES).for_each(|(key, value)| note(&|| key.text(), value))
                }
                Name::Attribute(key) => note(&|| key.text(), value),
                Name::Slot(index) => note(&|| known.class.slot_names().nth(index).map(str::to_owned), value),
                Name::Local(_) => {}
            }
        }
        if !counts.is_empty() {
            self.heap.counts.insert(node, counts);
        }
    }
}

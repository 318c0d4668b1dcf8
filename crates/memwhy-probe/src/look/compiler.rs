//! What `torch.compile` counts of its own work.

use pyo3::Python;

use crate::layout::cpython::{self, object::Object};

/// How often it has compiled the function that it has compiled most, since its last reset.
pub(super) fn most_variants(py: Python) -> Option<u64> {
    let modules = Object::from_sys(py, c"modules").filter(|_| cpython::is_known())?;
    let counter = modules.entry("torch._dynamo.convert_frame")?.module_dict()?.entry("FRAME_COMPILE_COUNTER")?;
    counter.entries().filter_map(|(_, count)| count.count()).max()
}

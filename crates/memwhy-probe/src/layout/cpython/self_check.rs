//! Adopts the running interpreter's layout, once every offset has been proved.

use std::ffi::CStr;
use std::mem::transmute;

use pyo3::ffi;
use pyo3::prelude::*;

use super::offsets::{self, Offsets};
use super::proofs::{Prover, Samples};
use super::{LAYOUT, Layout, collector};
use crate::platform::checked::Checked;
use crate::platform::libraries;

/// `marker` has the samples, and must be the first local of the calling Python frame.
pub fn adopt_layout(marker: &Bound<PyAny>) -> Result<(), String> {
    let py = marker.py();
    let version = py.version_info();
    let unknown = |part: &str| format!("Python {}.{} {part}", version.major, version.minor);
    let at = offsets::of_version(version.minor, version.patch).ok_or_else(|| unknown("is newer than this memwhy"))?;
    if Checked::for_a_few_reads().word(marker.as_ptr() as usize).is_none() {
        return Err("this process may not read its own memory through the kernel".to_owned());
    }
    let samples: Samples = marker.extract().map_err(|error: PyErr| error.to_string())?;
    let prover = Prover { at: &at, samples: &samples, marker: marker.as_ptr() as usize };
    if let Some(what) = prover.first_failure() {
        return Err(unknown(&format!("lays out its {what} in a way that memwhy does not know")));
    }
    let at = Offsets { has_dict_tables: prover.knows_dict_tables(), ..at };
    let collector_lists = collector::find_lists(py, &mut Checked::for_a_few_reads())
        .ok_or_else(|| unknown("has an unknown garbage collector"))?;
    let symbol = |name: &CStr| libraries::symbol(name).ok_or_else(|| unknown(&format!("does not export {name:?}")));
    let ranges = libraries::list().0.into_iter().map(|library| library.range).enumerate();
    let own_function = ffi::Py_IsInitialized as *const () as usize;
    let interpreter =
        ranges.filter(|(index, range)| *index == 0 || range.contains(&own_function)).map(|(_, range)| range).collect();
    // SAFETY: the functions have these signatures in every supported version, with pointers for the integers.
    let layout = unsafe {
        Layout {
            at,
            code_type: symbol(c"PyCode_Type")?,
            cell_type: symbol(c"PyCell_Type")?,
            line_of: transmute::<usize, unsafe extern "C" fn(usize, i32) -> i32>(symbol(c"PyCode_Addr2Line")?),
            first_thread: transmute::<usize, unsafe extern "C" fn(usize) -> usize>(symbol(
                c"PyInterpreterState_ThreadHead",
            )?),
            collector_lists,
            interpreter,
        }
    };
    let _ = LAYOUT.set(layout);
    Ok(())
}

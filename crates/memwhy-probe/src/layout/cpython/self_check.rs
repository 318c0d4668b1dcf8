//! Proves the offsets against the public API before anything is read through them.

use std::ffi::CStr;
use std::mem::transmute;

use pyo3::ffi;
use pyo3::prelude::*;

use super::{KNOWN, LAYOUT, Layout, Offsets, TYPE, collector, dict};
use crate::alloc::libraries;
use crate::checked::Checked;

/// The calling Python frame must have `marker` for its first local, and `code` must be that frame's code.
pub fn adopt_layout(marker: &Bound<PyAny>, code: &Bound<PyAny>) -> Result<(), String> {
    let py = marker.py();
    let version = py.version_info();
    let unknown = |part: &str| format!("Python {}.{} {part}", version.major, version.minor);
    let at = KNOWN
        .into_iter()
        .find(|known| known.minor == version.minor)
        .ok_or_else(|| unknown("is newer than this memwhy"))?;
    let open = || Checked::open().map_err(|error| format!("/proc/self/mem cannot be read ({error})"));

    if frames_agree(&at, marker, code, &mut open()?) != Some(true) {
        return Err(unknown("was built with a frame layout that memwhy does not know"));
    }
    let collector_lists =
        collector::find_lists(py, &mut open()?).ok_or_else(|| unknown("has an unknown garbage collector"))?;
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
            next_thread: transmute::<usize, unsafe extern "C" fn(usize) -> usize>(symbol(c"PyThreadState_Next")?),
            collector_lists,
            interpreter,
            locals_may_dangle: (version.minor, version.patch) == (11, 0),
            knows_dict_tables: version.minor >= 11 && dict::is_as_expected(py, &mut open()?),
        }
    };
    let _ = LAYOUT.set(layout);
    Ok(())
}

fn frames_agree(at: &Offsets, marker: &Bound<PyAny>, code: &Bound<PyAny>, memory: &mut Checked) -> Option<bool> {
    let attribute = |name: &str| code.getattr(name).ok();
    let (file, name) = (attribute("co_filename")?, attribute("co_name")?);
    let first_line: usize = attribute("co_firstlineno")?.extract().ok()?;
    let first_letter = *name.extract::<String>().ok()?.as_bytes().first()?;
    let [marker, code, file, name] = [marker, code, &file, &name].map(|object| object.as_ptr() as usize);

    // SAFETY: the GIL is held.
    let mut frame = memory.field(unsafe { ffi::PyThreadState_Get() } as usize, at.thread_frame)?;
    if let Some(offset) = at.cframe_frame {
        frame = memory.field(frame, offset)?;
    }
    let names = memory.field(code, at.code_local_names[0])?;
    let line_word = memory.field(code, at.code_first_line & !7)? >> (8 * (at.code_first_line & 7));
    Some(
        memory.field(frame, at.frame_code)? & !1 == code
            && memory.field(frame, at.frame_locals)? & !1 == marker
            && memory.field(code, at.code_file)? == file
            && memory.field(code, at.code_name)? == name
            && line_word as u32 as usize == first_line
            && memory.byte(name + at.ascii_text)? == first_letter
            && memory.field(names, TYPE)? == &raw const ffi::PyTuple_Type as usize,
    )
}

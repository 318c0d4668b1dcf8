//! `numpy.ndarray`, whose fields are part of NumPy's public C interface.
#![allow(unsafe_code)]

use pyo3::Python;

use super::cpython::Shape;
use super::cpython::class::Class;
use super::cpython::object::Object;

const OWNS_DATA: i32 = 4;
const CONTIGUOUS: i32 = 1 | 2;

#[repr(C)]
struct Fields {
    header: [usize; 2],
    data: usize,
    dimension_count: i32,
    dimensions: *const usize,
    strides: usize,
    base: usize,
    dtype: *const Dtype,
    flags: i32,
}

#[repr(C)]
struct Dtype {
    header: [usize; 3],
    kind: u8,
    /// NumPy 1 has the item size and a non-zero alignment here. NumPy 2 has flags, with nothing in the upper half.
    size_or_flags: SizeOrFlags,
    item_size: usize,
}

#[repr(C, align(8))]
struct SizeOrFlags(u32, u32);

pub struct Array<'py> {
    pub data: usize,
    pub bytes: u64,
    pub owns_data: bool,
    pub base: Option<Object<'py>>,
    shape: &'py [usize],
    kind: u8,
    item_size: usize,
    contiguous: bool,
}

impl<'py> Array<'py> {
    pub fn of(py: Python<'py>, object: Object<'py>, class: &Class) -> Option<Self> {
        if class.shape != Shape::Array || class.basic_size() < size_of::<Fields>() {
            return None;
        }
        // SAFETY: the object is an array. It keeps its dimensions, its dtype and its base alive, and they change only
        // under the GIL.
        unsafe {
            let fields = &*(object.address() as *const Fields);
            let dtype = fields.dtype.as_ref()?;
            let item_size = if dtype.size_or_flags.1 != 0 { dtype.size_or_flags.0 as usize } else { dtype.item_size };
            let shape = match usize::try_from(fields.dimension_count).ok()? {
                0 => &[],
                count => std::slice::from_raw_parts(fields.dimensions.as_ref()?, count),
            };
            Some(Self {
                data: fields.data,
                bytes: shape.iter().try_fold(item_size, |bytes, &length| bytes.checked_mul(length))? as u64,
                owns_data: fields.flags & OWNS_DATA != 0 && fields.data != 0,
                base: (fields.base != 0).then(|| Object::at(py, fields.base)),
                shape,
                kind: dtype.kind,
                item_size,
                contiguous: fields.flags & CONTIGUOUS != 0,
            })
        }
    }

    /// The elements of an array of objects, which the collector does not know of.
    pub fn objects(&self, py: Python<'py>) -> impl Iterator<Item = Object<'py>> {
        let count = if self.kind == b'O' && self.owns_data && self.contiguous { self.bytes as usize / 8 } else { 0 };
        // SAFETY: such an array's data is `count` references that it owns, or nulls.
        (0..count).filter_map(move |index| unsafe {
            let element = (self.data as *const usize).add(index).read();
            (element != 0).then(|| Object::at(py, element))
        })
    }

    pub fn describe(&self) -> String {
        let bits = 8 * self.item_size;
        let dtype = match self.kind {
            b'f' => format!("float{bits}"),
            b'i' => format!("int{bits}"),
            b'u' => format!("uint{bits}"),
            b'c' => format!("complex{bits}"),
            b'b' => "bool".to_owned(),
            b'O' => "object".to_owned(),
            kind => format!("{}{}", char::from(kind), self.item_size),
        };
        format!("ndarray {dtype}{:?}", self.shape)
    }
}

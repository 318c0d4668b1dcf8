//! The class of a C++ object, from the type information behind its vtable (Itanium ABI).

use rustc_hash::FxHashMap;

use crate::platform::checked::Checked;
use crate::platform::libraries::{self, Library};

/// The classes that the walk looks into, subclasses included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Tensor,
    /// Stands in for a null tensor.
    UndefinedTensor,
    Storage,
    AutogradMeta,
    Node,
    /// Hooks and packed values that are Python objects.
    PythonHolder,
    /// Apache Arrow's owner of a block from its memory pool, or of a NumPy array's.
    ArrowBuffer,
    Other,
}

impl Family {
    fn of_mangled(name: &str) -> Option<Self> {
        Some(match name {
            "N3c1019UndefinedTensorImplE" => Self::UndefinedTensor,
            "N3c1010TensorImplE" => Self::Tensor,
            "N3c1011StorageImplE" => Self::Storage,
            "N5torch8autograd12AutogradMetaE" => Self::AutogradMeta,
            "N5torch8autograd4NodeE" => Self::Node,
            "N5arrow10PoolBufferE" | "N5arrow2py11NumPyBufferE" => Self::ArrowBuffer,
            _ if name.starts_with("N5torch8autograd")
                && (name.contains("PyFunction") || name.contains("PySavedVariable")) =>
            {
                Self::PythonHolder
            }
            _ => return None,
        })
    }
}

pub struct CxxClass {
    pub family: Family,
    /// Without its namespaces.
    pub name: String,
}

pub struct Rtti {
    libraries: Vec<Library>,
    by_vtable: FxHashMap<usize, Option<usize>>,
    pub classes: Vec<CxxClass>,
}

impl Rtti {
    /// Listing them waits for no constructor, so the GIL may be held.
    pub fn of_loaded_libraries() -> Self {
        let (mut libraries, _) = libraries::list();
        libraries.sort_by_key(|library| library.range.start);
        Self { libraries, by_vtable: FxHashMap::default(), classes: Vec::new() }
    }

    /// An index into `classes`, if there is a polymorphic object at `address`.
    #[inline]
    pub fn class_at(&mut self, memory: &mut Checked, address: usize) -> Option<usize> {
        // Most of a tensor's pointers are null.
        let vtable = memory.word(Some(address).filter(|&address| address != 0)?)?;
        self.by_vtable.get(&vtable).copied().unwrap_or_else(|| self.learn_class(memory, vtable))
    }

    #[cold]
    fn learn_class(&mut self, memory: &mut Checked, vtable: usize) -> Option<usize> {
        libraries::containing(&self.libraries, vtable)?;
        let class = self.read_class(memory, vtable).map(|class| {
            self.classes.push(class);
            self.classes.len() - 1
        });
        self.by_vtable.insert(vtable, class);
        class
    }

    pub fn family_at(&mut self, memory: &mut Checked, address: usize) -> Option<Family> {
        self.class_at(memory, address).map(|class| self.classes[class].family)
    }

    fn read_class(&self, memory: &mut Checked, vtable: usize) -> Option<CxxClass> {
        let name_of = |memory: &mut Checked, info: usize| {
            libraries::containing(&self.libraries, info)?;
            let name = memory.field(info, 8).filter(|&name| libraries::containing(&self.libraries, name).is_some())?;
            memory.c_string(name, 300)
        };
        let mut info = memory.word(vtable - 8)?;
        let own_name = name_of(memory, info)?;
        let mut family = Family::of_mangled(&own_name);
        // With single inheritance the base comes after the name; with multiple, the first base one word later.
        for _ in 0..6 {
            let base = [16, 24].into_iter().find_map(|offset| {
                let base = memory.field(info, offset)?;
                Some((base, name_of(memory, base)?))
            });
            let Some((base, name)) = base.filter(|_| family.is_none()) else { break };
            (info, family) = (base, Family::of_mangled(&name));
        }
        let name = memwhy_system::symbols::demangle(&format!("_Z{}", own_name.trim_start_matches('*')));
        let name = name.split('<').next().unwrap_or_default().rsplit("::").next().unwrap_or_default().to_owned();
        Some(CxxClass { family: family.unwrap_or(Family::Other), name })
    }
}

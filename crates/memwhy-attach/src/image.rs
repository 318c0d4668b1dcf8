//! An ELF file as it is loaded. The file itself may be in another mount namespace, or have been replaced since.

use std::ops::Range;

use object::LittleEndian;
use object::elf::{self, FileHeader64, ProgramHeader64, Sym64};
use object::read::StringTable;
use object::read::elf::{FileHeader, GnuHashTable, ProgramHeader, Sym};

use crate::memory::Memory;

const PAGE: u64 = 4096;
/// An executable that embeds Python may export far more than Python does.
const LARGEST_TABLE: usize = 64 << 20;
const LARGEST_HASH_TABLE: usize = 1 << 20;

type Header = FileHeader64<LittleEndian>;

pub struct Image {
    /// What the loader added to each address in the file.
    bias: u64,
    segments: Vec<ProgramHeader64<LittleEndian>>,
}

pub struct Exports {
    bias: u64,
    symbols: Vec<u8>,
    names: Vec<u8>,
}

impl Image {
    /// `None` unless an ELF file begins there.
    pub fn at(memory: &Memory, start: u64) -> Option<Self> {
        let page = memory.up_to(start, PAGE as usize);
        // BOLT moves them far past the first page, but keeps their address as far from the start as their offset is.
        let header = Header::parse(&*page).ok()?;
        let length = usize::from(header.e_phnum(LittleEndian)) * size_of::<ProgramHeader64<LittleEndian>>();
        let table = memory.up_to(start.checked_add(header.e_phoff(LittleEndian))?, length);
        let segments = object::pod::slice_from_all_bytes::<ProgramHeader64<LittleEndian>>(&table).ok()?.to_vec();
        let first = segments.iter().find(|segment| segment.p_type(LittleEndian) == elf::PT_LOAD)?;
        let image = Self { bias: start.checked_sub(first.p_vaddr(LittleEndian) / PAGE * PAGE)?, segments };
        image.is_loaded(memory).then_some(image)
    }

    /// A program may also map a library as a plain file. Only the loader turns the dynamic table's offsets into addresses.
    fn is_loaded(&self, memory: &Memory) -> bool {
        self.dynamic(memory, elf::DT_SYMTAB).is_some_and(|address| address >= self.bias)
    }

    fn dynamic(&self, memory: &Memory, tag: elf::DynamicTag) -> Option<u64> {
        let table = self.segments.iter().find(|segment| segment.p_type(LittleEndian) == elf::PT_DYNAMIC)?;
        let length = (table.p_memsz(LittleEndian) as usize).min(LARGEST_TABLE);
        let bytes = memory.up_to(self.bias.wrapping_add(table.p_vaddr(LittleEndian)), length);
        let entries: &[elf::Dyn64<LittleEndian>] = object::pod::slice_from_all_bytes(&bytes).ok()?;
        entries.iter().find(|entry| entry.d_tag.get(LittleEndian) == tag).map(|entry| entry.d_val.get(LittleEndian))
    }

    pub fn exports(&self, memory: &Memory) -> Option<Exports> {
        let table = |tag, length: usize| Some(memory.up_to(self.dynamic(memory, tag)?, length.min(LARGEST_TABLE)));
        let count = match self.dynamic(memory, elf::DT_HASH) {
            Some(hashes) => memory.int(hashes + 4).ok()?,
            None => {
                let hashes = table(elf::DT_GNU_HASH, LARGEST_HASH_TABLE)?;
                GnuHashTable::<Header>::parse(LittleEndian, &hashes).ok()?.symbol_table_length(LittleEndian)?
            }
        };
        Some(Exports {
            bias: self.bias,
            symbols: table(elf::DT_SYMTAB, count as usize * size_of::<Sym64<LittleEndian>>())?,
            names: table(elf::DT_STRTAB, self.dynamic(memory, elf::DT_STRSZ)? as usize)?,
        })
    }

    /// The rest of the page in which its data ends. It is mapped and writable, and nothing refers to it.
    pub fn room_after_data(&self) -> Option<Range<u64>> {
        self.room_after(|segment| segment.p_memsz(LittleEndian) > segment.p_filesz(LittleEndian))
    }

    /// Likewise for its code, where the page is executable.
    pub fn room_after_code(&self) -> Option<Range<u64>> {
        self.room_after(|segment| segment.p_flags(LittleEndian).contains(elf::PF_X))
    }

    fn room_after(&self, is_wanted: impl Fn(&ProgramHeader64<LittleEndian>) -> bool) -> Option<Range<u64>> {
        let loaded = self.segments.iter().filter(|segment| segment.p_type(LittleEndian) == elf::PT_LOAD);
        let last = loaded.clone().rfind(|segment| is_wanted(segment))?;
        let end = last.p_vaddr(LittleEndian).checked_add(last.p_memsz(LittleEndian))?;
        let room = end.next_multiple_of(16)..end.next_multiple_of(PAGE);
        let is_shared =
            loaded.map(|segment| segment.p_vaddr(LittleEndian)).any(|start| (end..room.end).contains(&start));
        (!is_shared).then(|| self.bias + room.start..self.bias + room.end)
    }
}

impl Exports {
    pub fn address(&self, name: &str) -> Option<u64> {
        let symbols: &[Sym64<LittleEndian>] = object::pod::slice_from_all_bytes(&self.symbols).ok()?;
        let names = <StringTable>::new(&self.names);
        let is_it = |symbol: &&Sym64<_>| {
            !symbol.is_undefined(LittleEndian) && symbol.name(LittleEndian, names) == Ok(name.as_bytes())
        };
        symbols.iter().find(is_it).map(|symbol| self.bias + symbol.st_value(LittleEndian))
    }
}

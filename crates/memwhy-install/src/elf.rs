//! What an ELF file needs and offers. Only the tables in question are read, never the whole file.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::elf::{self, FileHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{Endianness, ReadRef};

type Header = FileHeader64<Endianness>;
type Sections<'a> = SectionTable<'a, Header, &'a ReadCache<File>>;

#[derive(Default)]
pub struct Elf {
    pub machine: u16,
    /// The file ends before its contents do.
    pub is_cut: bool,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// A library's name and a version of its interface, such as `GLIBCXX_3.4.30`.
    pub needed_versions: Vec<(String, String)>,
    pub offered_versions: Vec<String>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn open(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path))?.ok()
}

fn with_sections<T>(path: &Path, read: impl FnOnce(Endianness, &ReadCache<File>, Sections) -> Option<T>) -> Option<T> {
    let data = &ReadCache::new(open(path)?);
    let header = Header::parse(data).ok()?;
    let endian = header.endian().ok()?;
    read(endian, data, header.sections(endian, data).ok()?)
}

impl Elf {
    /// `None` for all but a 64-bit ELF file.
    pub fn read(path: &Path) -> Option<Self> {
        let data = &ReadCache::new(open(path)?);
        let header = Header::parse(data).ok()?;
        let (endian, length) = (header.endian().ok()?, data.len().ok()?);
        let is_cut = header.program_headers(endian, data).map_or(true, |segments| {
            let loaded = segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD);
            loaded.map(|segment| segment.file_range(endian)).any(|(start, size)| start.saturating_add(size) > length)
        });
        let mut this = Self { machine: header.e_machine(endian).0, is_cut, ..Self::default() };
        if let Ok(sections) = header.sections(endian, data) {
            // What precedes a damaged table still counts.
            let _ = this.read_tables(endian, data, &sections);
        }
        Some(this)
    }

    fn read_tables<'a>(
        &mut self,
        endian: Endianness,
        data: &'a ReadCache<File>,
        sections: &Sections<'a>,
    ) -> object::Result<()> {
        let table = sections.dynamic_table(endian, data)?;
        for entry in &table {
            let value = || table.string(entry).map(text);
            match entry.tag {
                elf::DT_NEEDED => self.needed.push(value()?),
                elf::DT_SONAME => self.soname = Some(value()?),
                elf::DT_RPATH => self.rpath = Some(value()?),
                elf::DT_RUNPATH => self.runpath = Some(value()?),
                _ => {}
            }
        }
        let strings = *table.strings();
        if let Some((mut definitions, _)) = sections.gnu_verdef(endian, data)? {
            while let Some((_, mut names)) = definitions.next()? {
                self.offered_versions
                    .extend(names.next()?.map(|name| name.name(endian, strings)).transpose()?.map(text));
            }
        }
        if let Some((mut needs, _)) = sections.gnu_verneed(endian, data)? {
            while let Some((need, mut versions)) = needs.next()? {
                let library = text(need.file(endian, strings)?);
                while let Some(version) = versions.next()? {
                    if version.vna_flags.get(endian).0 & elf::VER_FLG_WEAK.0 == 0 {
                        self.needed_versions.push((library.clone(), text(version.name(endian, strings)?)));
                    }
                }
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Symbols {
    Defined,
    /// Undefined and not weak.
    Required,
}

/// Returns whether the table could be read.
pub fn each_symbol(path: &Path, kind: Symbols, mut visit: impl FnMut(&str)) -> bool {
    let read = with_sections(path, |endian, data, sections| {
        let table = sections.symbols(endian, data, elf::SHT_DYNSYM).ok().filter(|table| !table.is_empty())?;
        let names = sections.section(table.string_section()).ok()?.data(endian, data).ok()?;
        for symbol in table.iter() {
            let is_undefined = symbol.is_undefined(endian);
            if if kind == Symbols::Defined { !is_undefined } else { is_undefined && !symbol.is_weak() } {
                let name = std::ffi::CStr::from_bytes_until_nul(names.get(symbol.st_name(endian) as usize..)?).ok()?;
                visit(name.to_str().unwrap_or_default());
            }
        }
        Some(())
    });
    read.is_some()
}

/// The libraries that its constant text names, which it may open later. Each name is cut before `.so`.
pub fn libraries_named_in(path: &Path) -> BTreeSet<String> {
    const CHUNK: u64 = 1 << 20;
    const LONGEST_NAME: u64 = 128;
    let range =
        with_sections(path, |endian, _, sections| sections.section_by_name(endian, b".rodata")?.1.file_range(endian));
    let mut names = BTreeSet::new();
    let Some(((start, size), file)) = range.zip(open(path)) else { return names };
    let (end, mut buffer) = (start.saturating_add(size), Vec::new());
    for at in (start..end).step_by(CHUNK as usize) {
        buffer.resize((end - at).min(CHUNK + LONGEST_NAME) as usize, 0);
        if file.read_exact_at(&mut buffer, at).is_err() {
            break;
        }
        for found in memchr::memmem::find_iter(&buffer, b".so") {
            let before = buffer[..found].iter().rev().take(LONGEST_NAME as usize);
            let length = before.take_while(|byte| byte.is_ascii_alphanumeric() || b"_-+.%".contains(byte)).count();
            names.insert(text(&buffer[found - length..found]));
        }
    }
    names
}

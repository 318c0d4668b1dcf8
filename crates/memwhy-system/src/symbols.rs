//! What native libraries say of themselves: the names of their functions, and their build ids.

use std::collections::BTreeMap;
use std::fs::File;

use object::read::ReadCache;
use object::read::elf::{ElfFile64, NoteIterator};
use object::{Endianness, Object, ObjectSymbol, SymbolKind};

/// The names of the functions that contain `addresses`, which are relative to the library's load address.
/// A stripped library names only its exported functions; an address in any other gets no name.
pub fn function_names(library: File, addresses: &[u64]) -> BTreeMap<u64, String> {
    let cache = ReadCache::new(library);
    let mut names = BTreeMap::new();
    let Ok(elf) = ElfFile64::<Endianness, _>::parse(&cache) else { return names };
    for symbol in elf.symbols().chain(elf.dynamic_symbols()).filter(|symbol| symbol.kind() == SymbolKind::Text) {
        // A return address may lie just past the end of its function.
        let inside = |address: &&u64| address.wrapping_sub(1).wrapping_sub(symbol.address()) < symbol.size();
        for &address in addresses.iter().filter(inside) {
            if let Ok(name) = symbol.name() {
                names.entry(address).or_insert_with(|| demangle(name));
            }
        }
    }
    names
}

pub fn demangle(name: &str) -> String {
    // Rust's older scheme is valid C++ too, but for the hash at its end.
    if let Some(symbol) =
        rustc_demangle::try_demangle(name).ok().filter(|_| name.starts_with("_R") || name.contains("17h"))
    {
        return format!("{symbol:#}");
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let demangled = cpp_demangle::Symbol::new(name).ok().and_then(|symbol| symbol.demangle_with_options(&options).ok());
    demangled.filter(|_| name.starts_with("_Z")).unwrap_or_else(|| name.to_owned())
}

/// In hexadecimal, from the bytes of a `PT_NOTE` segment.
pub fn build_id(notes: &[u8], alignment: u64) -> Option<String> {
    let endian = Endianness::Little;
    let notes = NoteIterator::<object::elf::FileHeader64<Endianness>>::new(endian, alignment, notes).ok()?;
    let is_id = |note: &object::read::elf::Note<_>| {
        note.name() == object::elf::ELF_NOTE_GNU && note.n_type(endian) == object::elf::NT_GNU_BUILD_ID
    };
    Some(notes.map_while(Result::ok).find(is_id)?.desc().iter().map(|byte| format!("{byte:02x}")).collect())
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_from_cpp_and_both_of_rusts_schemes_are_readable() {
        assert_eq!(demangle("_ZN4dnnl4impl6mallocEmi"), "dnnl::impl::malloc");
        assert_eq!(demangle("_ZN5alloc7raw_vec11finish_grow17h0123456789abcdefE"), "alloc::raw_vec::finish_grow");
        assert_eq!(demangle("_RNvNtCs1234_10tokenizers8encoding3pad"), "tokenizers::encoding::pad");
        assert_eq!(demangle("plain_c"), "plain_c");
    }
}

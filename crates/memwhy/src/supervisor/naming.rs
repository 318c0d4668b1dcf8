//! Names the native functions in a recording, while the libraries are still on this machine's disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use memwhy_record::{Body, Phase};
use memwhy_system::symbols;

/// A large library's symbols take a good part of a second to read.
const WORTH_NAMING: u64 = 16 << 20;

/// The addresses that are worth a name, by library.
#[derive(Default)]
pub struct Wanted {
    addresses: BTreeMap<String, BTreeSet<u64>>,
    /// The current process's sites of imports, which are never a leak.
    imports: BTreeSet<u32>,
}

pub struct FunctionNames(BTreeMap<String, BTreeMap<u64, String>>);

impl Wanted {
    /// Takes the records of one process after another.
    pub fn note(&mut self, body: &Body) {
        match body {
            Body::ProbeStart(_) => self.imports.clear(),
            Body::Site(site) if site.phase() == Phase::Import => {
                self.imports.insert(site.id);
            }
            Body::Look(look) => {
                let large =
                    look.unheld.iter().filter(|it| it.resident >= WORTH_NAMING && !self.imports.contains(&it.site));
                for frame in large.flat_map(|unheld| &unheld.native_stack).filter(|frame| frame.function.is_empty()) {
                    self.addresses.entry(frame.library_path.clone()).or_default().insert(frame.address);
                }
            }
            _ => {}
        }
    }

    /// `None` if no address has a name.
    pub fn look_up(self) -> Option<FunctionNames> {
        let named = self.addresses.into_iter().filter_map(|(library, addresses)| {
            let names = symbols::function_names(File::open(&library).ok()?, &Vec::from_iter(addresses));
            (!names.is_empty()).then_some((library, names))
        });
        Some(FunctionNames(named.collect())).filter(|names| !names.0.is_empty())
    }
}

impl FunctionNames {
    pub fn fill_in(&self, body: &mut Body) {
        let Body::Look(look) = body else { return };
        for frame in look.unheld.iter_mut().flat_map(|unheld| &mut unheld.native_stack) {
            if let Some(name) = self.0.get(&frame.library_path).and_then(|names| names.get(&frame.address)) {
                frame.function.clone_from(name);
            }
        }
    }
}

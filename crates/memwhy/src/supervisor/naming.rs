//! Names the native functions in a recording, while the libraries are still on this machine's disk.

use std::collections::BTreeMap;
use std::fs::File;

use memwhy_record::{Body, Recording};
use memwhy_system::symbols;

/// A large library's symbols take a good part of a second to read.
const WORTH_NAMING: u64 = 16 << 20;

#[derive(Default)]
pub struct FunctionNames(BTreeMap<String, BTreeMap<u64, String>>);

impl FunctionNames {
    pub fn find(recording: &Recording) -> Self {
        let unheld = recording.processes.iter().flat_map(|process| &process.looks).flat_map(|look| &look.unheld);
        let frames = unheld.filter(|unheld| unheld.resident >= WORTH_NAMING).flat_map(|unheld| &unheld.native_stack);
        let mut wanted: BTreeMap<&str, Vec<u64>> = BTreeMap::new();
        frames
            .filter(|frame| frame.function.is_empty())
            .for_each(|frame| wanted.entry(&frame.library_path).or_default().push(frame.address));
        let named = wanted.into_iter().filter_map(|(library, mut addresses)| {
            addresses.sort_unstable();
            addresses.dedup();
            Some((library.to_owned(), symbols::function_names(File::open(library).ok()?, &addresses)))
        });
        Self(named.collect())
    }

    pub fn fill_in(&self, body: &mut Body) {
        let Body::Look(look) = body else { return };
        for frame in look.unheld.iter_mut().flat_map(|unheld| &mut unheld.native_stack) {
            if let Some(name) = self.0.get(&frame.library_path).and_then(|names| names.get(&frame.address)) {
                frame.function.clone_from(name);
            }
        }
    }
}

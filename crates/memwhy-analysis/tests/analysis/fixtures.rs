//! The real recordings in `tests/recordings`.

use std::path::{Path, PathBuf};

use memwhy_record::Recording;

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/recordings")
}

/// Those in the folder and in its subfolders, in order.
pub fn paths() -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder()).sort_by_file_name().into_iter();
    let paths = entries.map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.extension().is_some_and(|end| end == "memwhy")).collect()
}

pub fn read(name: &str) -> Recording {
    memwhy_record::read(&folder().join(format!("{name}.memwhy"))).unwrap()
}

//! Files that have the same contents and are stored twice.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use serde::Serialize;

use memwhy_report::shell::words;

use super::disk::{Disk, Entry};

const SMALLEST: u64 = 256 << 10;

#[derive(Serialize)]
pub struct Identical {
    #[serde(serialize_with = "super::as_texts")]
    pub paths: Vec<PathBuf>,
    /// What all but the first take.
    pub bytes: u64,
    /// They replace the copies by hard links.
    pub commands: Vec<String>,
}

pub fn find(disk: &Disk) -> Vec<Identical> {
    let mut by_size: BTreeMap<u64, Vec<Vec<&Entry>>> = BTreeMap::new();
    for file in disk.files.iter().filter(|file| file.counted >= SMALLEST && file.owner.is_some()) {
        let groups = by_size.entry(file.bytes).or_default();
        match groups
            .iter_mut()
            .find(|group| group[0].inode.0 == file.inode.0 && are_equal(group[0], file).unwrap_or(false))
        {
            Some(group) => group.push(file),
            None => groups.push(vec![file]),
        }
    }
    let describe = |group: Vec<&Entry>| Identical {
        paths: group.iter().map(|file| file.path.clone()).collect(),
        bytes: group[1..].iter().map(|file| file.bytes).sum(),
        commands: group[1..].iter().map(|copy| format!("ln -f {}", words([&group[0].path, &copy.path]))).collect(),
    };
    let mut found: Vec<_> = by_size.into_values().flatten().filter(|group| group.len() > 1).map(describe).collect();
    found.sort_by_key(|identical| std::cmp::Reverse(identical.bytes));
    found
}

fn are_equal(a: &Entry, b: &Entry) -> io::Result<bool> {
    const CHUNK: u64 = 64 << 10;
    let mut sides = [(File::open(&a.path)?, Vec::new()), (File::open(&b.path)?, Vec::new())];
    loop {
        for (file, chunk) in &mut sides {
            chunk.clear();
            file.take(CHUNK).read_to_end(chunk)?;
        }
        if sides[0].1 != sides[1].1 || sides[0].1.is_empty() {
            return Ok(sides[0].1 == sides[1].1);
        }
    }
}

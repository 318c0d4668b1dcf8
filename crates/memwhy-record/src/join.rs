//! Makes one file of a recording and its parts.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::{fs, iter};

use crate::framing::{self, Frames};
use crate::writer::replace_file;
use crate::{Body, part_files, parts_folder};

/// `amend` may add to a record on its way. On an error nothing has changed, and the parts can be read as they are.
pub fn join(recording: &Path, mut amend: impl FnMut(&mut Body)) -> io::Result<()> {
    replace_file(recording, |file| {
        let mut out = BufWriter::new(file);
        out.write_all(&framing::header())?;
        for path in iter::once(recording.to_owned()).chain(part_files(recording)) {
            for mut record in Frames::after_header(&fs::read(path)?) {
                record.body.iter_mut().for_each(&mut amend);
                let mut frame = Vec::new();
                framing::push_frame(&record, &mut frame);
                out.write_all(&frame)?;
            }
        }
        out.flush()
    })?;
    // The reader skips parts that are already joined, so it does no harm if some stay behind.
    let _ = fs::remove_dir_all(parts_folder(recording));
    Ok(())
}

//! Reads the kernel's small files, also from within a program whose threads share the reader's descriptors.

use std::fs::File;
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

pub(crate) fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read_by_offset(File::open(path)?)?).into_owned())
}

/// The program may `dup2` onto a number that it saw free a moment ago. A plain read would then eat its data, or block.
fn read_by_offset(file: File) -> io::Result<Vec<u8>> {
    let (mut bytes, mut page) = (Vec::new(), [0; 4096]);
    loop {
        match file.read_at(&mut page, bytes.len() as u64) {
            Ok(0) => return Ok(bytes),
            Ok(length) => bytes.extend_from_slice(&page[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => {
                // It is the program's by now, and must stay open.
                if file.metadata().is_ok_and(|it| it.file_type().is_socket() || it.file_type().is_fifo()) {
                    let _ = file.into_raw_fd();
                }
                return Err(error);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_socket_in_the_files_place_keeps_its_data_and_stays_open() {
        let (mut sender, mut receiver) = UnixStream::pair().unwrap();
        sender.write_all(b"message").unwrap();
        drop(sender);
        let in_its_place = File::from(OwnedFd::from(receiver.try_clone().unwrap()));
        let link = format!("/proc/self/fd/{}", in_its_place.as_raw_fd());
        assert!(read_by_offset(in_its_place).is_err());
        assert!(std::fs::read_link(link).unwrap().to_string_lossy().starts_with("socket:"));
        let mut received = String::new();
        receiver.read_to_string(&mut received).unwrap();
        assert_eq!(received, "message");
    }

    #[test]
    fn a_file_of_many_pages_is_read_whole() {
        let text = read_text("/proc/self/smaps").unwrap();
        assert!(text.len() > 3 * 4096 && text.contains("[stack]") && text.ends_with('\n'));
    }
}

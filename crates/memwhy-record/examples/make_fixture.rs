//! Copies recordings into the tests' folder, with nothing in them of the machine that made them.
//!
//! usage: make_fixture FOLDER RECORDING...

use std::path::Path;
use std::{env, fs, io};

use memwhy_record::*;

/// What a path keeps, from its last such part on, and what is put before that.
const ROOTS: [(&str, &str); 3] =
    [("/site-packages/", "/opt/venv/lib"), ("/tests/cases/", "/app"), ("/lib/python3", "/opt/python")];

fn neutral(path: &mut String) {
    // Generated code is named after the file that made it.
    path.truncate(path.find(" from /").unwrap_or(path.len()));
    if path.starts_with('/') {
        let rooted = ROOTS.iter().find_map(|(part, root)| Some(format!("{root}{}", &path[path.rfind(part)?..])));
        *path = rooted.unwrap_or_else(|| format!("/opt/{}", file_name(path)));
    }
}

fn scrub(body: &mut Body) {
    let in_frames = |frames: &mut [Frame]| frames.iter_mut().for_each(|frame| neutral(&mut frame.file));
    match body {
        Body::RunStart(start) => {
            start.command.iter_mut().for_each(neutral);
            start.command_digest = None;
            (start.working_folder, start.host_name) = ("/tmp/job".to_owned(), "node".to_owned());
            start.variables.retain(|it| {
                ["CUDA_MODULE", "PYTORCH_", "MALLOC_", "OMP_"].iter().any(|start| it.name.starts_with(start))
            });
        }
        Body::Machine(machine) => machine.kernel.truncate(machine.kernel.find('-').unwrap_or(machine.kernel.len())),
        Body::Software(software) => *software = Software { glibc: software.glibc.clone(), ..Software::default() },
        Body::Site(site) => in_frames(&mut site.frames),
        Body::CallPath(path) => in_frames(&mut path.frames),
        Body::ConfigFile(config) => neutral(&mut config.file),
        Body::Outline(outline) => neutral(&mut outline.file),
        Body::Distribution(it) => it.outlines.iter_mut().for_each(|outline| neutral(&mut outline.file)),
        Body::Look(look) => {
            look.holders.iter_mut().for_each(|holder| in_frames(holder.defined_at.as_mut_slice()));
            look.loops.iter_mut().for_each(|loops| in_frames(loops.frame.as_mut_slice()));
            let stacks = look.unheld.iter_mut().flat_map(|unheld| &mut unheld.native_stack);
            stacks.for_each(|frame| neutral(&mut frame.library_path));
        }
        Body::ModelCensus(census) => census.calls.iter_mut().for_each(|call| in_frames(call.frame.as_mut_slice())),
        _ => {}
    }
}

fn main() -> io::Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (folder, files) =
        arguments.split_first().ok_or_else(|| io::Error::other("usage: make_fixture FOLDER RECORDING..."))?;
    for file in files {
        let mut all: Vec<Record> = records(&fs::read(file)?).collect();
        all.iter_mut().flat_map(|record| &mut record.body).for_each(scrub);
        fs::write(Path::new(folder).join(file_name(file)), encode(&all))?;
    }
    Ok(())
}

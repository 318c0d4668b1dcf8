mod pools;

use memwhy_record::{Device, Site, SiteKind};
use memwhy_report::{Cause, Finding};

use super::{Detector, Rule};
use crate::attribution::{Found, UnheldPart, Verdict, growing_unheld};
use crate::evidence::Observed;

pub static CAUSE: Cause = Cause {
    name: "native-leak",
    mechanism: "A native library's own allocations (malloc or mmap) grow.",
    page: "\
A library written in C, C++ or Rust allocates memory and does not free it. That is a bug in the library, a cache with
no bound, or a handle that the program was meant to close. Python's own tools see none of it.

## How memwhy decides

It tracks every block of 128 KiB or more and a fair sample of the smaller ones, each with the library and the Python
line that asked for it. It reports a library whose live blocks keep growing while no Python object is found to own them.
A figure that comes from samples is given with its standard error.

Arrow, Polars and DuckDB have jemalloc or mimalloc built in, and only their arenas are seen. Such a pool is reported if it kept
growing from walk to walk with the iterations of one of your `for` loops. What is in it may then be objects that the loop keeps.

## What to change

- Check whether the call returns something that must be closed or released, and whether the library has a cache to bound.
- Try another version of the library. If it happens on one machine only, compare the two environments.
- Report it upstream with the function and the line that memwhy names. Until it is fixed, make the call in a worker
  process that is replaced now and then, as `multiprocessing.Pool(maxtasksperchild=N)` does.
",
};

pub(super) static RULE: Rule =
    Rule { cause: &CAUSE, detectors: &[Detector::Process(detect), Detector::Process(pools::detect)] };

fn detect(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    growing_unheld(observed, verdict, &CAUSE, library_on_host, explain)
}

fn library_on_host(site: &Site) -> Option<&str> {
    (site.kind() == SiteKind::Native && site.device == Device::HOST.0).then(|| site.library_name())
}

fn explain(finding: &mut Finding, library: &str, parts: &[&UnheldPart]) {
    let largest = &parts[0].unheld;
    finding.summary += &format!(", in {library}");
    for (depth, frame) in largest.native_stack.iter().enumerate() {
        let file = Some(memwhy_record::file_name(&frame.library_path))
            .filter(|name| !name.is_empty())
            .unwrap_or("the executable");
        let function = if frame.function.is_empty() { format!("{:#x}", frame.address) } else { frame.function.clone() };
        finding.prove(if depth == 0 { "native" } else { "from" }, format!("{function} in {file}"));
    }
    let call = if largest.mapped { "mmap" } else { "malloc" };
    finding.why = format!(
        "{library} takes this memory with `{call}` and does not give it back. No Python object was found to own it."
    );
    finding.fix = format!(
        "Check whether this call makes something that has to be closed or released, or fills a cache that can be bounded. If \
         not, it is a leak in {library}: try another version, and report it. Meanwhile a worker process that is replaced now and then contains it."
    );
}

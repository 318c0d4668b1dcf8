//! One look at the process: a pause in which everything is copied, then the work on the copy.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use memwhy_record::{BlindSpot, Clock, CudaSetup, Look, LookReason, SiteBytes};
use memwhy_system::pages::Pages;
use pyo3::Python;

use crate::alloc::{TRACKER, Tracker, libraries};
use crate::blocks::Blocks;
use crate::checked::Checked;
use crate::heap::{self, Heap, OverBudget, Reach, Walk};
use crate::holders::{self, Detail, ModuleNames};
use crate::inventory::Imports;
use crate::layout::cpython;
use crate::layout::rtti::Rtti;
use crate::layout::torch::Torch;
use crate::{census, cuda, own_heap};

pub struct Request {
    pub reason: LookReason,
    pub clock: Clock,
    /// The serial number of the last block that came through `fork`.
    pub inherited: u64,
    /// How much more memory the process can take.
    pub headroom: u64,
    pub detail: Detail,
}

#[derive(Default)]
pub struct Outcome {
    pub look: Look,
    pub module_names: ModuleNames,
    pub blind_spot: Option<BlindSpot>,
    pub cuda_setup: Option<CudaSetup>,
    pub imports: Imports,
}

struct Copy {
    time: f64,
    heap: Option<Result<Heap, OverBudget>>,
    blocks: Blocks,
    pages: Pages,
    own_mappings: Vec<Range<usize>>,
    reported_in_use: Option<u64>,
    gpus: Vec<cuda::Reading>,
    imports: Imports,
    cuda_setup: Option<CudaSetup>,
}

/// With less room than this, not even the smallest walk and its census fit.
const LEAST_HEADROOM: u64 = 32 << 20;

static PAUSING: AtomicBool = AtomicBool::new(false);
static WORKING_ON_COPY: AtomicBool = AtomicBool::new(false);

/// Whether a look holds the GIL.
pub fn is_pausing() -> bool {
    PAUSING.load(SeqCst)
}

/// Whether a look is past its pause, and so will end without the GIL.
pub fn is_working_on_copy() -> bool {
    WORKING_ON_COPY.load(SeqCst)
}

fn with_raised<R>(flag: &AtomicBool, action: impl FnOnce() -> R) -> R {
    flag.store(true, SeqCst);
    let result = action();
    flag.store(false, SeqCst);
    result
}

fn with_program_paused<R>(action: impl FnOnce(Python) -> R) -> Option<R> {
    Python::try_attach(|py| with_raised(&PAUSING, || action(py)))
}

/// It asks the loader, whose lock must not be waited for with the GIL held.
pub fn torch_reader() -> std::io::Result<Torch> {
    let (mut loaded, _) = libraries::list();
    loaded.sort_by_key(|library| library.range.start);
    Ok(Torch::new(Checked::open()?, Rtti::new(loaded)))
}

/// `None` if there is no room for it, or the interpreter is going away.
pub fn look(request: &Request) -> std::io::Result<Option<Outcome>> {
    if request.headroom < LEAST_HEADROOM {
        return Ok(None);
    }
    let own_bytes_before = own_heap::mapped_bytes();
    let torch = torch_reader()?;
    let reported_in_use = census::reported_in_use();
    let pause = |py: Python| -> std::io::Result<(Copy, Instant)> {
        let (began, time) = (Instant::now(), request.clock.now());
        // The work after the pause needs up to twice as much again, and the program goes on allocating meanwhile.
        let memory_budget = own_heap::mapped_bytes() + request.headroom / 4;
        let heap = cpython::is_known().then(|| {
            heap::walk(
                py,
                Walk {
                    torch,
                    at_exit: request.reason == LookReason::Exit,
                    memory_budget,
                    reach: Reach::Everything(None),
                },
            )
        });
        let gpus = cuda::read(py);
        let cuda_setup = (!gpus.is_empty()).then(|| cuda::setup(py)).flatten();
        let (blocks, pages) = blocks_and_pages()?;
        let reported_in_use = reported_in_use();
        Ok((
            Copy {
                time,
                heap,
                blocks,
                pages,
                own_mappings: own_heap::mappings(),
                reported_in_use,
                gpus,
                cuda_setup,
                imports: Imports::copy(py),
            },
            began,
        ))
    };
    let timed = |outcome: Outcome, pause: f64| {
        let (duration, own_bytes_most) = (request.clock.now() - outcome.look.time, own_heap::take_most_mapped());
        Outcome { look: Look { pause, duration, own_bytes_before, own_bytes_most, ..outcome.look }, ..outcome }
    };
    if request.reason == LookReason::LowHeadroom {
        // The program stays paused to the end, so that it cannot meet the limit while the copy takes up room.
        let whole = |py: Python| {
            pause(py).and_then(|(copy, began)| Ok(timed(work_on(copy, request)?, began.elapsed().as_secs_f64())))
        };
        return with_program_paused(whole).transpose();
    }
    let copied =
        with_program_paused(|py| pause(py).map(|(copy, began)| (copy, began.elapsed().as_secs_f64()))).transpose()?;
    let work = |copy| with_raised(&WORKING_ON_COPY, || work_on(copy, request));
    copied.map(|(copy, pause)| Ok(timed(work(copy)?, pause))).transpose()
}

/// An operation that does not need the GIL may allocate between the two readings; then they are taken again.
fn blocks_and_pages() -> std::io::Result<(Blocks, Pages)> {
    let on_host = |tracker: &mut Tracker| tracker.devices.first().map_or(0, |host| host.gauge.live);
    let mut attempts = 0;
    loop {
        let (blocks, before) =
            TRACKER.with(|tracker| (Blocks::copy(tracker), on_host(tracker))).ok_or(std::io::ErrorKind::Deadlock)?;
        let pages = Pages::read()?;
        attempts += 1;
        if attempts == 3 || TRACKER.with(on_host).is_some_and(|after| after.abs_diff(before) < 4 << 20) {
            return Ok((blocks, pages));
        }
    }
}

fn work_on(copy: Copy, request: &Request) -> std::io::Result<Outcome> {
    let Copy { time, heap, mut blocks, pages, own_mappings, reported_in_use, gpus, cuda_setup, imports } = copy;
    let mut outcome = Outcome {
        look: Look { time, reason: request.reason as i32, ..Look::default() },
        cuda_setup,
        imports,
        ..Outcome::default()
    };
    let blind = |what: &str, why: &str| Some(BlindSpot { what: what.to_owned(), why: why.to_owned() });
    let mut buffers = Vec::new();
    blocks.sort();
    match heap {
        None => {}
        Some(Err(OverBudget)) => outcome.blind_spot = blind("holders", "too little memory was left for a heap walk"),
        Some(Ok(mut heap)) => {
            holders::attach_native_blocks(&mut heap, &blocks, &pages, &mut Checked::open()?);
            let samples = blocks.join(&mut heap, &pages, request.inherited);
            let (module_names, owners) = holders::assign_roles(&mut heap);
            remember_roles(&heap, &blocks, &owners);
            outcome.module_names = module_names;
            outcome.look.loops = std::mem::take(&mut heap.loops);
            let held_outside = heap.shed();
            outcome.look.objects = heap.graph.node_count() as u64;
            outcome.look.holders = holders::summarize(&heap, &held_outside, &samples, request.detail);
            if heap.unread_tensors > heap.read_tensors {
                outcome.blind_spot = blind(
                    "which objects hold tensors",
                    "this PyTorch lays out its tensors in a way that memwhy does not know",
                );
            } else {
                outcome.look.unheld = blocks.unheld(&pages);
            }
            buffers = heap.buffers;
        }
    }
    let evidence = census::Evidence {
        pages: &pages,
        blocks: &blocks,
        buffers: &buffers,
        own_mappings: &own_mappings,
        reported_in_use,
    };
    outcome.look.census = Some(census::take(&evidence, &mut Checked::open()?));
    outcome.look.gpus = gpus.iter().map(|reading| cuda::take_census(reading, &blocks, &buffers)).collect();
    outcome.look.site_bytes =
        named_sites(&outcome.look).map(|site| SiteBytes { site, bytes: blocks.sites[site as usize].live }).collect();
    Ok(outcome)
}

fn named_sites(look: &Look) -> impl Iterator<Item = u32> + use<> {
    let origins = look.holders.iter().flat_map(|holder| &holder.holdings).flat_map(|holding| &holding.origins);
    let sites = origins
        .flat_map(|origins| &origins.sites)
        .chain(look.gpus.iter().flat_map(|gpu| &gpu.pinning))
        .map(|site| site.site)
        .chain(look.unheld.iter().map(|unheld| unheld.site));
    sites.collect::<BTreeSet<u32>>().into_iter()
}

/// A peak may come between two walks, so what a walk learns of a block is kept with the block.
fn remember_roles(heap: &Heap, blocks: &Blocks, owners: &[usize]) {
    TRACKER.with(|tracker| {
        for entry in &blocks.entries {
            let live = tracker.heap_block(entry.address).filter(|block| block.serial == entry.block.serial);
            if let Some((block, buffer)) = live.zip(entry.buffer) {
                block.role = heap.buffers[buffer].role;
                block.module = if owners[buffer] != 0 { owners[buffer] } else { block.module };
            }
        }
    });
}

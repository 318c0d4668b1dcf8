//! Makes a record of what was copied.

use std::collections::{BTreeMap, BTreeSet};

use memwhy_record::{BlindSpot, CudaSetup, Look, Role, SiteBytes, StepKind, VariableWalk};
use memwhy_system::symbols;

use super::blocks::{Blocks, Entry};
use super::copy::{Copied, Surroundings};
use super::fingerprint::Fingerprint;
use super::heap::Heap;
use super::holders::{self, Detail, ModuleNames};
use super::inventory::Imports;
use super::{Request, census, guard};
use crate::platform::checked::Checked;
use crate::platform::libraries;
use crate::tracking::TRACKER;

/// It is a message, since it may come from a copy of the process.
#[derive(prost::Message)]
pub struct Findings {
    #[prost(message, required, tag = "1")]
    pub look: Look,
    #[prost(btree_map = "uint64, string", tag = "2")]
    module_names: BTreeMap<u64, String>,
    #[prost(message, optional, tag = "3")]
    blind_spot: Option<BlindSpot>,
    #[prost(message, optional, tag = "4")]
    fingerprint: Option<Fingerprint>,
    #[prost(message, optional, tag = "5")]
    unfinished: Option<SiteBytes>,
    #[prost(message, required, tag = "6")]
    variables: VariableWalk,
    #[prost(message, repeated, tag = "7")]
    roles: Vec<BlockRole>,
}

#[derive(prost::Message)]
struct BlockRole {
    #[prost(uint64, tag = "1")]
    address: u64,
    #[prost(uint64, tag = "2")]
    serial: u64,
    #[prost(enumeration = "Role", tag = "3")]
    role: i32,
    /// Zero if it is no module's.
    #[prost(uint64, tag = "4")]
    module: u64,
}

pub struct Outcome {
    pub look: Look,
    pub module_names: ModuleNames,
    pub blind_spot: Option<BlindSpot>,
    pub cuda_setup: Option<CudaSetup>,
    pub imports: Imports,
    pub fingerprint: Option<Fingerprint>,
    /// The site of the largest array or Python object that was still being made, and so had no name yet.
    pub unfinished: Option<SiteBytes>,
    pub variables: VariableWalk,
}

impl Outcome {
    pub(super) fn of(findings: Findings, surroundings: Surroundings) -> Self {
        let Findings { look, module_names, blind_spot, fingerprint, unfinished, variables, roles } = findings;
        let Surroundings { cuda_setup, imports, .. } = surroundings;
        remember(&roles);
        let module_names = module_names.into_iter().map(|(address, name)| (address as usize, name)).collect();
        Self { look, module_names, blind_spot, cuda_setup, imports, fingerprint, unfinished, variables }
    }

    /// It waits for the loader. The supervisor finds better names in the files, if it and they are still there at the end.
    pub(super) fn name_native_functions(&mut self) {
        let (loaded, _) = libraries::list();
        for frame in self.look.unheld.iter_mut().flat_map(|unheld| &mut unheld.native_stack) {
            let library = loaded.iter().find(|library| library.path == frame.library_path);
            let name = library.and_then(|library| libraries::exported_name(library.base + frame.address as usize - 1));
            frame.function = name.map_or(String::new(), |name| symbols::demangle(&name));
        }
    }
}

pub(super) fn work_on(copy: Copied, surroundings: &Surroundings, request: &Request) -> Findings {
    let Copied { heap, fingerprint, mut blocks, pages, own_mappings } = copy;
    let &Surroundings { time, reported_in_use, ref gpus, compiled_variants, .. } = surroundings;
    let look = Look { time, reason: request.reason as i32, compiled_variants, ..Look::default() };
    let mut outcome = Findings { look, fingerprint, ..Findings::default() };
    let blind = |what: &str, why: &str| Some(BlindSpot { what: what.to_owned(), why: why.to_owned() });
    let mut buffers = Vec::new();
    blocks.sort();
    if let Some((mut heap, detail)) = heap {
        heap.settle_buffers();
        holders::attach_native_blocks(&mut heap, &blocks, &pages, &mut Checked::open());
        holders::attach_borrowed_data(&mut heap, &blocks);
        holders::attach_arrow_buffers(&mut heap, &pages, &mut Checked::open());
        let samples = blocks.join(&mut heap, &pages, request.inherited);
        if detail == Detail::FOR_TRACE {
            let held_outside = heap.shed();
            return Findings { variables: holders::list_variables(&heap, &held_outside, &blocks), ..outcome };
        }
        let (module_names, owners) = holders::assign_roles(&mut heap);
        outcome.roles = roles_of_blocks(&heap, &blocks, &owners);
        outcome.module_names = module_names.into_iter().map(|(address, name)| (address as u64, name)).collect();
        outcome.look.loops = std::mem::take(&mut heap.loops);
        outcome.look.is_in_autocast = holders::is_in_autocast(&heap);
        outcome.look.pinned_rounding = blocks.pinned_rounding();
        let held_outside = heap.shed();
        outcome.look.objects = heap.graph.node_count() as u64;
        outcome.look.holders = holders::summarize(&heap, &held_outside, &samples, detail);
        if heap.unread_tensors > heap.read_tensors {
            outcome.blind_spot = blind(
                "which objects hold tensors",
                "this PyTorch lays out its tensors in a way that memwhy does not know",
            );
        } else {
            outcome.look.unheld = blocks.unheld(&pages);
            let unnamed = blocks.unfinished(&outcome.look.unheld).into_iter().chain(in_temporary(&outcome.look));
            outcome.unfinished = unnamed.max_by_key(|site| site.bytes);
        }
        buffers = heap.buffers;
    }
    guard::check();
    let evidence = census::Evidence {
        pages: &pages,
        blocks: &blocks,
        buffers: &buffers,
        own_mappings: &own_mappings,
        reported_in_use,
    };
    outcome.look.census = Some(census::take(&evidence, &mut Checked::open()));
    outcome.look.gpus = gpus.iter().map(|reading| census::gpu::take(reading, &blocks, &buffers)).collect();
    outcome.look.site_bytes =
        named_sites(&outcome.look).map(|site| SiteBytes { site, bytes: blocks.sites[site as usize].live }).collect();
    outcome
}

/// The main site of the largest value on a frame's stack, such as the result of a call that is just returning.
fn in_temporary(look: &Look) -> Option<SiteBytes> {
    let temporaries = look.holders.iter().filter(|it| it.steps.iter().any(|step| step.kind() == StepKind::Temporary));
    let origins = temporaries.flat_map(|holder| &holder.holdings).flat_map(|holding| &holding.origins);
    origins.filter_map(|it| it.sites.first().cloned()).max_by_key(|site| site.bytes)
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

fn roles_of_blocks(heap: &Heap, blocks: &Blocks, owners: &[usize]) -> Vec<BlockRole> {
    let of_block = |entry: &Entry| {
        let (address, serial, buffer) = (entry.address as u64, entry.block.serial, entry.buffer?);
        let (role, module) = (heap.buffers[buffer].role, owners[buffer] as u64);
        (role != entry.block.role || module != 0).then_some(BlockRole { address, serial, role: role as i32, module })
    };
    blocks.entries.iter().filter_map(of_block).collect()
}

/// A peak may come between two walks, so what a walk learns of a block is kept with the block.
fn remember(roles: &[BlockRole]) {
    TRACKER.with(|tracker| {
        for found in roles {
            if let Some(block) = tracker.heap_block(found.address as usize).filter(|it| it.serial == found.serial) {
                block.role = found.role();
                block.module = if found.module != 0 { found.module as usize } else { block.module };
            }
        }
    });
}

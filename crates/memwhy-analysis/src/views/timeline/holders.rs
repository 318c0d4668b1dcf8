//! The trees of holders that the treemap draws.

use std::collections::{BTreeMap, BinaryHeap};

use memwhy_record::{Device, HolderKind, Look, Origins, Region, Resident, Site, SiteKind, Unheld, file_name};
use serde::Serialize;

use super::curves::placeless;
use super::{Detail, Places, rounded, spread};
use crate::evidence::{Held, HolderTree, Observed};

const MOST_PLACES: usize = 3;
const MOST_NATIVE_FRAMES: usize = 6;
const LEAST_UNHELD: u64 = 512 << 10;

/// One heap walk, on one device.
#[derive(Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Walk {
    pub seconds: f64,
    /// The one to show first: at the failure, or else the last at work.
    pub is_main: bool,
    /// Parents first. A parent's bytes include its children's.
    pub holders: Vec<Node>,
}

#[derive(Default, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(rename = "Holder"))]
pub struct Node {
    pub parent: Option<usize>,
    /// What this adds to its parent's path.
    pub step: String,
    pub kind: NodeKind,
    /// Of the largest member alone, with a tensor's dtype and shape.
    pub description: String,
    pub members: u64,
    pub bytes: u64,
    /// What letting go of it would free.
    pub exclusive: Option<u64>,
    pub also_held_by: Vec<String>,
    /// The places that allocated most of it, each with its estimated bytes.
    pub places: Vec<(usize, u64)>,
    /// When its oldest and its newest bytes were allocated.
    pub born: Option<(f64, f64)>,
    /// Innermost first.
    pub native_stack: Vec<String>,
    /// For blocks that no object holds: the native library that allocated them.
    pub library: Option<String>,
    /// If the members are a module's numbered children: each number, with the bytes of its tensors.
    pub layers: Vec<(u32, u64)>,
}

#[derive(Clone, Copy, Default, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(rename = "HolderKind"))]
#[serde(rename_all = "lowercase")]
pub enum NodeKind {
    Namespace,
    Tensor,
    Array,
    Graph,
    Garbage,
    Object,
    /// Blocks that no object holds.
    #[default]
    Unheld,
}

/// The sites of unheld blocks that share a library and a line, largest first.
struct Source<'a> {
    library: Option<&'a str>,
    line: String,
    sites: Vec<(&'a Unheld, &'a Site)>,
}

fn saturating_sum(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}

impl Source<'_> {
    fn bytes(&self) -> u64 {
        saturating_sum(self.sites.iter().map(|(unheld, _)| unheld.resident))
    }
}

pub fn walks(observed: &Observed, device: Device, places: &mut Places, detail: Detail) -> Vec<Walk> {
    let failed =
        observed.gpu_post_mortem().map(|found| found.1).filter(|_| observed.run.outcome.out_of_memory.is_some());
    let main = failed.or(observed.last_look()).filter(|look| look.objects > 0).or(observed.walks().next_back());
    let is_main = |look: &Look| main.is_some_and(|main| std::ptr::eq(main, look));
    let mut describer = Describer { observed, places, place_of_site: BTreeMap::new() };
    let walks = spread(observed.walks().collect(), detail.walks, |look| detail.walks > 0 && is_main(look))
        .into_iter()
        .map(|look| {
            let mut holders = describer.largest(&HolderTree::new(look), device, detail.holders);
            describer.add_unheld(&mut holders, look, device, detail.holders / 8);
            Walk { seconds: rounded(look.time), is_main: is_main(look), holders }
        });
    walks.filter(|walk| !walk.holders.is_empty()).collect()
}

fn kind_of(held: Held, is_snapshot: bool) -> NodeKind {
    match held.kind() {
        HolderKind::Globals | HolderKind::Locals => NodeKind::Namespace,
        _ if is_snapshot => NodeKind::Tensor,
        HolderKind::GarbageCycle | HolderKind::NativeCycle => NodeKind::Garbage,
        HolderKind::AutogradGraph => NodeKind::Graph,
        HolderKind::Tensor => NodeKind::Tensor,
        HolderKind::Array => NodeKind::Array,
        HolderKind::Object | HolderKind::Container | HolderKind::Traceback | HolderKind::NativeRoot => NodeKind::Object,
    }
}

struct Describer<'a> {
    observed: &'a Observed<'a>,
    places: &'a mut Places,
    place_of_site: BTreeMap<u32, Option<usize>>,
}

impl Describer<'_> {
    /// Grows the tree from its roots, always by the largest holder that is not in it yet.
    fn largest(&mut self, tree: &HolderTree, device: Device, most: usize) -> Vec<Node> {
        let mut met: Vec<(Held, Option<usize>)> = tree.roots(device).map(|root| (root, None)).collect();
        let mut waiting: BinaryHeap<_> = met.iter().enumerate().map(|(index, each)| (each.0.bytes(), index)).collect();
        let mut nodes = Vec::new();
        while let Some((bytes, index)) = waiting.pop().filter(|&(bytes, _)| bytes > 0 && nodes.len() < most) {
            let (held, parent) = met[index];
            for child in held.children() {
                waiting.push((child.bytes(), met.len()));
                met.push((child, Some(nodes.len())));
            }
            // Of several that share memory, the parent may be the one to let go of.
            let is_shared =
                held.ancestry().take(2).all(|above| above.is_namespace() || above.holding.exclusive < bytes);
            nodes.push(Node {
                parent,
                step: held.holder.step.clone(),
                kind: kind_of(held, self.observed.run.recording.is_snapshot),
                description: held.holder.description.clone(),
                members: held.holder.members,
                bytes,
                exclusive: Some(held.holding.exclusive).filter(|_| !held.is_namespace()),
                also_held_by: if is_shared { held.holder.also_held_by.clone() } else { Vec::new() },
                layers: held.holding.layers.iter().map(|layer| (layer.number, layer.bytes)).collect(),
                ..self.with_origins(held.holding.origins.as_slice())
            });
        }
        nodes
    }

    fn add_unheld(&mut self, nodes: &mut Vec<Node>, look: &Look, device: Device, most: usize) {
        let observed = self.observed;
        let with_site = look.unheld.iter().filter_map(|unheld| Some((unheld, observed.site(unheld.site)?)));
        let mut found: Vec<_> = with_site
            .filter(|(unheld, site)| {
                site.device == device.0 && site.kind() != SiteKind::Mapping && unheld.resident >= LEAST_UNHELD
            })
            .collect();
        found.sort_by_key(|(unheld, _)| std::cmp::Reverse(unheld.resident));
        drop_if_counted_twice(&mut found, nodes, look, device);
        if found.is_empty() {
            return;
        }
        let total = |sources: &[Source]| saturating_sum(sources.iter().map(Source::bytes));
        let mut sources = self.sources(found);
        let root = nodes.len();
        nodes.push(Node { step: "held by no Python object".to_owned(), bytes: total(&sources), ..Node::default() });
        sources.truncate(most);
        sources.sort_by_key(|source| source.library);
        for of_library in sources.chunk_by(|one, next| one.library == next.library) {
            let mut parent = root;
            if let Some(library) = of_library[0].library {
                parent = nodes.len();
                let step = library.to_owned();
                nodes.push(Node { parent: Some(root), step, bytes: total(of_library), ..self.of_sources(of_library) });
            }
            // A library with one line is one box.
            for source in of_library.chunks(1).filter(|_| parent == root || of_library.len() > 1) {
                let step = source[0].line.clone();
                nodes.push(Node { parent: Some(parent), step, bytes: total(source), ..self.of_sources(source) });
            }
        }
    }

    /// Largest first. One line has many sites, since they differ in their phase and their outer frames.
    fn sources<'a>(&self, found: Vec<(&'a Unheld, &'a Site)>) -> Vec<Source<'a>> {
        let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (unheld, site) in found {
            let library =
                Some(site.library.as_str()).filter(|name| site.kind() == SiteKind::Native && !name.is_empty());
            // The box around it already has the library's name.
            let unplaced = || match library {
                Some(_) => placeless(&Site { library: String::new(), ..site.clone() }),
                None => placeless(site),
            };
            let line = self.observed.place_of(site.id).map_or_else(unplaced, |place| place.short());
            by_name.entry((library, line)).or_default().push((unheld, site));
        }
        let mut sources: Vec<Source> =
            by_name.into_iter().map(|((library, line), sites)| Source { library, line, sites }).collect();
        sources.sort_by_key(|source| std::cmp::Reverse(source.bytes()));
        sources
    }

    fn of_sources(&mut self, sources: &[Source]) -> Node {
        let sites = || sources.iter().flat_map(|source| &source.sites);
        let are_tensors = sites().all(|(_, site)| site.kind() == SiteKind::Tensor);
        let origins: Vec<Origins> = sites().filter_map(|(unheld, _)| unheld.origins.clone()).collect();
        Node {
            description: if are_tensors { "tensors" } else { "blocks" }.to_owned(),
            library: sources[0].library.map(str::to_owned),
            native_stack: native_stack(sources[0].sites[0].0),
            ..self.with_origins(&origins)
        }
    }

    fn with_origins(&mut self, origins: &[Origins]) -> Node {
        let bytes = saturating_sum(origins.iter().map(|each| each.bytes));
        let mut by_place: BTreeMap<usize, u64> = BTreeMap::new();
        for site in origins.iter().flat_map(|each| &each.sites).filter(|site| site.bytes >= bytes / 50) {
            let place = self
                .place_of_site
                .entry(site.site)
                .or_insert_with(|| self.observed.place_of(site.site).map(|place| self.places.of_place(place)));
            if let Some(sum) = place.map(|place| by_place.entry(place).or_default()) {
                *sum = sum.saturating_add(site.bytes);
            }
        }
        let mut places: Vec<(usize, u64)> = by_place.into_iter().collect();
        places.sort_by_key(|place| std::cmp::Reverse(place.1));
        places.truncate(MOST_PLACES);
        let births = origins.iter().flat_map(|each| &each.births).map(|&birth| rounded(birth.into()));
        let born = births.clone().reduce(f64::min).zip(births.reduce(f64::max));
        Node { places, born, ..Node::default() }
    }
}

/// A block can be missed as a walk joins blocks to objects. It then has a holder and seems unheld too, which shows as
/// more tensors than PyTorch's allocator counts, or on the host as more than is resident.
fn drop_if_counted_twice(unheld: &mut Vec<(&Unheld, &Site)>, held: &[Node], look: &Look, device: Device) {
    let is_active = |part: &&Resident| matches!(part.region(), Region::Tensors | Region::Workspaces);
    let room: f64 = match look.gpus.iter().find(|gpu| gpu.device == device.0) {
        Some(gpu) => gpu.parts.iter().filter(is_active).map(|part| part.bytes as f64).sum(),
        None => look
            .census
            .as_ref()
            .filter(|_| device == Device::HOST)
            .map_or(f64::INFINITY, |census| census.resident as f64),
    };
    let takes_room = |site: &Site| device == Device::HOST || site.kind() == SiteKind::Tensor;
    let blocks = unheld.iter().filter(|(_, site)| takes_room(site)).map(|(unheld, _)| unheld.resident);
    let roots = held.iter().filter(|node| node.parent.is_none()).map(|node| node.bytes);
    if blocks.chain(roots).map(|bytes| bytes as f64).sum::<f64>() > 1.02 * room {
        unheld.retain(|(_, site)| !takes_room(site));
    }
}

fn native_stack(unheld: &Unheld) -> Vec<String> {
    let frames = unheld.native_stack.iter().take(MOST_NATIVE_FRAMES);
    frames
        .map(|frame| match (file_name(&frame.library_path), frame.function.as_str()) {
            (library, "") => format!("{library}+{:#x}", frame.address),
            (library, function) => format!("{function} ({library})"),
        })
        .collect()
}

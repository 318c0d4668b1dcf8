//! Holders by size, whether or not anything is wrong with them.

use memwhy_record::{Device, Recording};
use memwhy_report::{HolderPath, PeakBreakdown, Place, Settling, units};
use serde::Serialize;

use crate::attribution::{Search, credited_bytes};
use crate::evidence::{Held, HolderTree, Observed, Run, peaks};
use crate::growth::{Course, Growing};
use crate::{Thresholds, rules};

/// Without a pattern, a child is listed if it has this share of the largest holder.
const LEAST_SHARE: u64 = 50;
const DEEPEST: usize = 3;

/// One process on one device.
pub struct Listing {
    pub pid: u32,
    pub rank: Option<u32>,
    pub device: Device,
    /// A snapshot has no clock.
    pub seconds: Option<f64>,
    pub holders: Vec<Listed>,
    pub peak: Option<PeakBreakdown>,
}

#[derive(Serialize)]
pub struct Listed {
    /// How many listed holders this one lies within.
    pub depth: usize,
    #[serde(rename = "holder")]
    pub path: HolderPath,
    pub description: String,
    pub members: u64,
    pub bytes: u64,
    pub also_held_by: Vec<String>,
    pub trend: Option<String>,
    pub allocated_at: Option<Place>,
}

/// `pattern` is text to find in a holder's path or in the `file:line` that allocated it.
pub fn list_holders(recording: &Recording, pattern: Option<&str>) -> Vec<Listing> {
    let run = Run::new(recording, Thresholds::default());
    let mut listings = Vec::new();
    for observed in run.processes() {
        let Some(last) = observed.last_look().filter(|look| look.objects > 0).or(observed.walks().next_back()) else {
            continue;
        };
        let trees: Vec<HolderTree> = observed.walks().map(HolderTree::new).collect();
        let Some(walk) = trees.iter().position(|tree| std::ptr::eq(tree.look, last)) else { continue };
        let tree = &trees[walk];
        // A walk that found nothing large still has a listing, which tells it from no walk at all.
        let devices = Some(tree.devices()).filter(|all| !all.is_empty()).unwrap_or_else(|| vec![Device::HOST]);
        for device in devices.into_iter().rev() {
            let mut lister = Lister {
                observed: &observed,
                search: Search::new(&observed, &trees, walk, device, rules::special_cause),
                pattern,
                least: 0,
                found: Vec::new(),
            };
            let owners = by_size(&observed, tree.owners(device));
            lister.least = if pattern.is_some() {
                0
            } else {
                owners.first().map_or(0, |&largest| credited_bytes(&observed, largest) / LEAST_SHARE)
            };
            owners.into_iter().for_each(|owner| lister.visit(owner, 0));
            let peak = peaks::breakdowns(&observed).into_iter().find(|peak| peak.device == device && pattern.is_none());
            listings.push(Listing {
                pid: observed.process.pid,
                rank: observed.rank(),
                device,
                seconds: Some(last.time).filter(|_| !recording.is_snapshot),
                holders: lister.found,
                peak,
            });
        }
    }
    listings
}

fn by_size<'a>(observed: &Observed, holders: impl Iterator<Item = Held<'a>>) -> Vec<Held<'a>> {
    let mut holders: Vec<Held> = holders.collect();
    holders.sort_by_cached_key(|&held| std::cmp::Reverse(credited_bytes(observed, held)));
    holders
}

struct Lister<'a> {
    observed: &'a Observed<'a>,
    search: Search<'a>,
    pattern: Option<&'a str>,
    least: u64,
    found: Vec<Listed>,
}

impl<'a> Lister<'a> {
    fn visit(&mut self, held: Held<'a>, depth: usize) {
        let size = |held| credited_bytes(self.observed, held);
        if size(held) < self.least || depth >= DEEPEST {
            return;
        }
        // A holder that is nearly all one child says nothing that the child's path does not.
        let held = held
            .descent(0.95, size)
            .take_while(|below| below.index == held.index || !below.is_internal())
            .last()
            .unwrap_or(held);
        let suspect = self.search.single(held);
        let allocated_at = self.observed.main_place(suspect.sites());
        let matches =
            depth > 0 || self.pattern.is_none_or(|pattern| is_match(pattern, held.path(), allocated_at.as_ref()));
        if matches {
            let is_shared = held
                .ancestry()
                .take(2)
                .filter(|above| !above.is_namespace())
                .all(|above| above.holding.exclusive < held.bytes() / 2);
            self.found.push(Listed {
                depth,
                path: held.to_path(),
                description: match 2 * held.holding.through_graph > held.bytes() && !held.is_internal() {
                    true => format!("{} with its autograd graph", held.holder.description),
                    false => held.holder.description.clone(),
                },
                members: held.holder.members,
                bytes: credited_bytes(self.observed, held),
                also_held_by: if is_shared { held.holder.also_held_by.clone() } else { Vec::new() },
                trend: match &suspect.parts[0].decision.course {
                    Course::Growing(_) if self.observed.run.recording.is_snapshot => Some("growing".to_owned()),
                    Course::Growing(Growing { pace: Some(pace), .. }) => {
                        Some(format!("growing by {}", pace.iteration.pace(pace.bytes_each)))
                    }
                    Course::Growing(growing) => Some(format!("growing by {}", units::rate(growing.bytes_per_second))),
                    Course::Settled(Settling::ClearedPeriodically, _) => Some("cleared periodically".to_owned()),
                    _ => None,
                },
                allocated_at,
            });
        }
        let is_one_tensor = matches && held.kind() == memwhy_record::HolderKind::Tensor && held.children().count() == 1;
        let children = held.children().filter(|child| !(is_one_tensor && 10 * child.bytes() > 9 * held.bytes()));
        by_size(self.observed, children).into_iter().for_each(|child| self.visit(child, depth + usize::from(matches)));
    }
}

/// Whether the pattern is in the name or the place. `train.py:4` is not in `train.py:41`.
pub fn is_match(pattern: &str, name: &str, place: Option<&Place>) -> bool {
    let place = place.map_or(String::new(), |place| format!("{}:{}", place.file, place.line));
    let names_line = pattern.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
    name.contains(pattern)
        || if names_line { place.ends_with(pattern) } else { memwhy_record::file_name(&place).contains(pattern) }
}

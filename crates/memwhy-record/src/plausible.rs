//! The one check between a file and the analysis. A checksum shows that a record is as it was written, not that it makes
//! sense, so the analysis may rely on this instead: times are finite, sums of sizes do not overflow, trees are trees.

use crate::schema::*;

/// More than an address space holds.
const LARGEST_SIZE: u64 = 1 << 50;
const LARGEST_SUM: u64 = 1 << 58;
/// Three centuries.
const LONGEST_TIME: f64 = 1e10;
const MOST_DEVICES: u32 = 256;
const MOST_HOLDERS: usize = 20_000;
const DEEPEST_HOLDER: usize = 128;
/// Of all a look's paths when they are spelt out.
const MOST_PATH_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Check {
    pub(crate) is_absurd: bool,
    /// About what the record's lists take in memory.
    pub(crate) weight: usize,
    sum: u64,
}

impl Check {
    /// Also bounds the figures that may rightly be enormous, such as the size of a refused request.
    pub(crate) fn of(body: &mut Body) -> Self {
        let mut check = Self { weight: size_of::<Record>(), ..Self::default() };
        check.body(body);
        check
    }

    fn require(&mut self, holds: bool) {
        self.is_absurd |= !holds;
    }

    fn time(&mut self, seconds: f64) {
        self.require(seconds.abs() <= LONGEST_TIME);
    }

    fn sizes(&mut self, sizes: impl IntoIterator<Item = u64>) {
        for size in sizes {
            self.sum = self.sum.saturating_add(size);
            self.require(size <= LARGEST_SIZE && self.sum <= LARGEST_SUM);
        }
    }

    fn device(&mut self, device: u32) {
        self.require(device <= MOST_DEVICES);
    }

    fn each<T>(&mut self, list: &[T], mut check: impl FnMut(&mut Self, &T)) {
        self.weigh(list);
        list.iter().for_each(|item| check(self, item));
    }

    fn weigh<T>(&mut self, list: &[T]) {
        self.weight += size_of_val(list);
    }

    fn sample(&mut self, sample: &ProcessSample) {
        self.sizes([sample.resident, sample.anonymous, sample.peak_resident, sample.shared]);
        self.sizes([sample.proportional, sample.proportional_anonymous, sample.private].into_iter().flatten());
    }

    fn body(&mut self, body: &mut Body) {
        match body {
            Body::RunStart(start) => {
                self.time(start.unix_time);
                self.weigh(&start.command);
                self.weigh(&start.variables);
            }
            Body::RunEnd(end) => {
                self.time(end.time);
                self.sizes(end.peak_resident);
            }
            Body::LastSample(last) => {
                self.time(last.time);
                self.sample(&last.sample);
            }
            Body::ProcessSeen(ProcessSeen { time, .. })
            | Body::ProbeStart(ProbeStart { time, .. })
            | Body::WalkEvent(WalkEvent { time, .. })
            | Body::SharedMemoryFailure(SharedMemoryFailure { time })
            | Body::Mark(Mark { time, .. }) => self.time(*time),
            Body::Sweep(sweep) => {
                self.time(sweep.time);
                self.each(&sweep.processes, |check, sample| check.sample(sample));
                (sweep.dev_shm_used, sweep.dev_shm_size) =
                    (sweep.dev_shm_used.min(LARGEST_SIZE), sweep.dev_shm_size.min(LARGEST_SIZE));
                self.sizes(sweep.own_dev_shm);
                bound_limit(&mut sweep.limit);
            }
            Body::OutsideLook(look) => {
                self.time(look.time);
                self.census(&look.census);
            }
            Body::OutOfMemoryKill(kill) => {
                self.time(kill.time);
                self.weigh(&kill.victims);
                bound_limit(&mut kill.limit);
            }
            Body::Site(site) => {
                self.device(site.device);
                self.weigh(&site.frames);
            }
            Body::Tick(tick) => {
                self.time(tick.time);
                self.sizes([tick.anonymous]);
                for levels in [&tick.sites, &tick.devices] {
                    self.each(levels, |check, level| check.sizes([level.lowest, level.highest]));
                }
                tick.devices.iter().for_each(|level| self.device(level.of));
                self.weigh(&tick.work);
                self.time(tick.processor_time());
                self.each(&tick.samples, |check, sample| {
                    check.time(sample.time.into());
                    check.sizes([sample.allocations, sample.live]);
                });
                self.weigh(&tick.releases);
                self.each(&tick.reads, |check, reads| check.sizes([reads.allocations]));
            }
            Body::CallPath(path) => self.weigh(&path.frames),
            Body::Outline(outline) => self.outline(outline),
            Body::Distribution(distribution) => {
                self.weigh(&distribution.modules);
                self.each(&distribution.outlines, Self::outline);
            }
            Body::Look(look) => self.look(look),
            Body::Peak(peak) => {
                self.time(peak.time);
                self.device(peak.device);
                self.sizes([peak.bytes, peak.exact_bytes.unwrap_or(0)]);
                self.each(&peak.shares, |check, share| check.sizes([share.bytes, share.bytes_like_weights]));
            }
            Body::FailedAllocation(failure) => {
                self.time(failure.time);
                self.device(failure.device);
                failure.bytes = failure.bytes.min(i64::MAX as u64);
            }
            Body::Milestone(milestone) => {
                self.time(milestone.time);
                self.sizes([milestone.host_overhead, milestone.gpu_overhead.unwrap_or(0), milestone.in_driver]);
            }
            Body::CudaSetup(setup) => self.each(&setup.gpus, |check, gpu| check.device(gpu.device)),
            Body::Software(software) => {
                self.weigh(&software.packages);
                self.weigh(&software.modules);
                self.weigh(&software.sources);
                self.weigh(&software.package_folders);
                self.each(&software.libraries, |check, library| check.sizes([library.file_bytes]));
            }
            Body::ModelCensus(census) => self.models(census),
            Body::Trace(trace) => self.each(&trace.events, |check, event| {
                check.device(event.device);
                check.sizes([event.requested, event.granted, event.reserved]);
            }),
            Body::ConfigFile(config) => self.weigh(&config.keys),
            Body::Machine(_) | Body::BlindSpot(_) => {}
        }
    }

    fn outline(&mut self, outline: &Outline) {
        self.weigh(&outline.functions);
        self.weigh(&outline.loops);
        self.each(&outline.mentions, |check, mention| check.weigh(&mention.fields));
    }

    fn look(&mut self, look: &Look) {
        [look.time, look.pause, look.duration].into_iter().for_each(|seconds| self.time(seconds));
        self.sizes([look.objects, look.own_bytes_before, look.own_bytes_most]);
        self.tree(&look.holders);
        self.each(&look.holders, Self::holder);
        self.each(&look.unheld, |check, unheld| {
            check.sizes([unheld.resident]);
            check.origins(&unheld.origins);
            check.weigh(&unheld.native_stack);
        });
        self.each(&look.loops, |check, loops| check.weigh(&loops.positions));
        self.site_bytes(&look.site_bytes);
        self.site_bytes(&look.pinned_rounding);
        self.census(&look.census);
        self.each(&look.gpus, |check, gpu| {
            check.device(gpu.device);
            check.sizes([gpu.reported, gpu.card_bytes, gpu.card_used, Some(gpu.reserved)].into_iter().flatten());
            check.each(&gpu.parts, |check, part| check.sizes([part.bytes]));
            check.site_bytes(&gpu.pinning);
            check.each(&gpu.stream_caches, |check, &bytes| check.sizes([bytes]));
        });
    }

    fn models(&mut self, census: &ModelCensus) {
        self.time(census.time);
        self.device(census.device);
        let live = census.live.unwrap_or_default();
        self.sizes([
            census.anonymous,
            live.all,
            live.forward,
            live.backward,
            live.optimizer,
            live.forward_at_backward(),
        ]);
        self.require(census.modules.len() <= MOST_HOLDERS);
        let mut depths: Vec<usize> = Vec::new();
        self.each(&census.modules, |check, module| {
            let above = module.parent.map_or(Some(0), |parent| depths.get(parent as usize).copied());
            check.require(above.is_some_and(|depth| depth < DEEPEST_HOLDER));
            depths.push(above.unwrap_or(0) + 1);
            check.sizes([module.parameter_bytes, module.trainable_bytes, module.gradient_bytes, module.kept_bytes]);
            check.sizes([module.bytes_elsewhere]);
            check.shapes(module.weight.as_slice());
        });
        self.each(&census.optimizers, |check, optimizer| {
            check.sizes([optimizer.parameter_bytes, optimizer.largest_parameter_bytes, optimizer.state_bytes]);
        });
        self.each(&census.sites, |check, site| {
            check.sizes([site.live, site.unread, site.largest, site.largest_before, site.older])
        });
        self.each(&census.configurations, |check, configuration| check.weigh(&configuration.options));
        self.each(&census.calls, |check, call| {
            check.require(call.module.is_none_or(|module| (module as usize) < census.modules.len()));
            check.shapes(&call.tensors);
        });
        self.each(&census.cards, |check, card| {
            check.device(card.device);
            check.sizes([card.reported, card.card_bytes, card.card_used, card.cap].into_iter().flatten());
            check.sizes([card.reserved, card.foreign]);
        });
    }

    /// An expanded view may rightly have more elements than there is memory, so their users multiply as floats.
    fn shapes(&mut self, shapes: &[TensorShape]) {
        self.each(shapes, |check, shape| check.weigh(&shape.sizes));
    }

    fn tree(&mut self, holders: &[Holder]) {
        self.require(holders.len() <= MOST_HOLDERS);
        // Each holder's depth and the length of its path. Parents come first, so there is no cycle.
        let (mut paths, mut path_bytes): (Vec<(usize, usize)>, usize) = (Vec::new(), 0);
        for holder in holders {
            let above = holder.parent.map_or(Some((0, 0)), |parent| paths.get(parent as usize).copied());
            let Some((depth, length)) = above.filter(|&(depth, _)| depth < DEEPEST_HOLDER) else {
                return self.require(false);
            };
            let own = holder.step.len().max(holder.steps.iter().map(|step| 1 + step.name.len()).sum());
            paths.push((depth + 1, length + own));
            path_bytes += length + own;
        }
        self.require(path_bytes <= MOST_PATH_BYTES);
    }

    fn holder(&mut self, holder: &Holder) {
        self.weigh(&holder.modules);
        self.sizes([holder.members]);
        self.weigh(&holder.lineage);
        self.weigh(&holder.steps);
        self.weigh(&holder.counts);
        self.weigh(&holder.also_held_by);
        self.each(&holder.holdings, |check, holding| {
            check.device(holding.device);
            check.sizes([holding.bytes, holding.exclusive, holding.buffers, holding.unviewed, holding.copied]);
            check.sizes([
                holding.through_graph,
                holding.graph_nodes,
                holding.through_traceback,
                holding.extension_objects,
            ]);
            check.origins(&holding.origins);
            check.each(&holding.layers, |check, layer| check.sizes([layer.bytes]));
        });
    }

    fn origins(&mut self, origins: &Option<Origins>) {
        let Some(origins) = origins else { return };
        self.each(&origins.births, |check, &birth| check.time(birth.into()));
        self.sizes([origins.blocks, origins.bytes, origins.error]);
        self.site_bytes(&origins.sites);
    }

    fn site_bytes(&mut self, sites: &[SiteBytes]) {
        self.each(sites, |check, site| check.sizes([site.bytes]));
    }

    fn census(&mut self, census: &Option<Census>) {
        let Some(census) = census else { return };
        self.sizes([census.resident]);
        self.each(&census.parts, |check, part| check.sizes([part.bytes]));
    }
}

/// A cgroup with no limit has one near the largest number.
fn bound_limit(limit: &mut Option<Limit>) {
    if let Some(limit) = limit {
        (limit.bytes, limit.headroom) = (limit.bytes.min(LARGEST_SIZE), limit.headroom.min(LARGEST_SIZE));
    }
}

mod cards;
mod copy;
mod failure;
mod gathered;
mod spike;

use memwhy_record::{Device, Look, Role, SiteBytes};
use memwhy_report::units::{self, bytes};
use memwhy_report::{Cause, Evidence, Finding, Part, PeakBreakdown, Severity};

use super::{Detector, Rule, cuda_fragmentation, foreign_gpu_memory, other_processes};
use crate::attribution::{Found, Verdict, add_inner_line, owner_of_peak, size_and_place};
use crate::evidence::{Held, HolderTree, Observed, peaks};
use crate::step::Step;

pub static CAUSE: Cause = Cause {
    name: "peak",
    mechanism: "The memory ran out with no leak: what the step needs. As a note: one line sets a peak far above the rest of the run.",
    page: "\
Nothing piled up; one step needs more than there is.

## How memwhy decides

The kernel killed the process for memory, or an allocation failed and the program did not go on, and no other problem took
the room that it lacked. An error that the program caught and recovered from gives a note. The breakdown is of the tensors
and arrays that were alive at their high-water mark. `memwhy why` and the JSON give it for every run, by role, by module and
by line. After a failed allocation the finding also names the largest holders.

If earlier steps fitted, it says how many, and what differs in this one: a line that had not run, the model's mode, or a request that is
larger than any before. It names the operator that failed, and the shapes of the largest tensors that the running functions had.

If a model was at work, memwhy estimates what the whole step needs: the layers that had not yet run, the logits, the gradients
and the optimizer's state. It says how sure that is, and which limit was met.

In a job of several ranks it says how the one that ran out differs from the others. Where nothing ran out, a rank whose peak is 256 MiB and a
fifth above theirs is a note. In a process with several GPUs it says which had room.

Where nothing ran out, it is also a note if one line, or one call of a library, has temporaries without which the peak would be 256 MiB
and a fifth lower. Its bytes are then that difference, with what malloc and native pools took while the line ran. A model's training steps are the level of the run, and never such a line.
It is a note too if a tensor that large stands beside an array of its very size at the peak, and outlasts it.

## What to change

The finding ranks the changes that are not already made, each with what the step would then need. `memwhy shrink` and
`memwhy fit` measure what is only estimated here.

| Mostly | Remedy |
| --- | --- |
| activations | A smaller batch with gradient accumulation; checkpointing, with `use_reentrant=False`; `torch.autocast`; `torch.no_grad()` if no gradient is needed |
| logits | A smaller batch, or the head and the loss in chunks |
| attention scores | `scaled_dot_product_attention`, with inputs that its efficient kernels take |
| the optimizer's temporaries | `fused=True` or `foreach=False` |
| optimizer state | On several ranks, sharding with FSDP or ZeRO; Adafactor or SGD, an 8-bit optimizer, or offload |
| gathered weights | FSDP for each layer, and not only for the whole model |
| gathered state | A sharded checkpoint, or gathering into RAM |
| weights and gradients | bfloat16 weights, LoRA or frozen layers, or sharding |
| other | Whatever the named line makes: process it in pieces |

A T4, a V100 or an older card only emulates bfloat16, and its attention then takes far more memory. There, use autocast to float16 with a
`GradScaler`.
",
};

pub(super) static RULE: Rule = Rule {
    cause: &CAUSE,
    detectors: &[
        Detector::BeforeHolders(gathered::detect),
        Detector::Process(detect),
        Detector::Process(copy::detect),
        Detector::Process(spike::detect),
    ],
};

fn detect(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    let refusing = observed.process.failures.last().map(|failure| Device(failure.device));
    let devices = refusing.into_iter().chain([Device::HOST]);
    let mut refused_on =
        devices.filter(|&device| observed.was_refused_on(device)).map(|it| (it, Step::of(observed, it)));
    let Some((device, step)) = refused_on.find(|(device, step)| !is_explained(verdict, *device, step.as_ref())) else {
        return Vec::new();
    };
    let post_mortem = observed.post_mortem(device).filter(|_| !observed.run.outcome.killed_for_memory);
    let refused = post_mortem.map(|(failure, _)| failure);
    // A program that caught the error may have gone higher since.
    let caught_at = refused.filter(|_| !observed.ran_out_on(device)).map_or(f64::INFINITY, |failure| failure.time);
    let peak = peaks::highest_by(observed, device, caught_at);
    let (alive, breakdown) = (peak.map_or(0, |peak| peak.bytes), peak.map(|peak| peaks::break_down(observed, peak)));
    // If tensors and arrays are a small part of a process that was killed, they are not the story.
    let resident = observed.process.samples.last().map_or(0, |(_, sample)| sample.anonymous);
    if refused.is_none() && device == Device::HOST && 3 * alive < resident || refused.is_none() && alive == 0 {
        return Vec::new();
    }
    let mut finding = observed.finding(&CAUSE, observed.severity_of_running_out(), device, alive);
    let shares =
        peak.iter().flat_map(|peak| &peak.shares).map(|share| SiteBytes { site: share.site, bytes: share.bytes });
    let sites: Vec<_> = shares.chain(refused.map(|it| SiteBytes { site: it.site, bytes: it.bytes })).collect();
    finding.allocated_at = observed.main_place(sites.iter().cloned());
    if let Some(owner) = owner_of_peak(observed, &sites) {
        owner.add_to(observed, sites.iter().cloned(), &mut finding);
    }
    add_inner_line(observed, &sites, &mut finding);
    let roles = breakdown.as_ref().map_or(String::new(), |breakdown| format!(": {}", listed(&breakdown.by_role)));
    finding.summary = format!("{} was in tensors and arrays when the memory ran out{roles}", size_and_place(&finding));
    finding.why = "Nothing was found to pile up over the run: this step needs more than there is.".to_owned();
    if let Some(failure) = refused {
        let place = observed.place_of(failure.site).map_or(String::new(), |place| format!(" at {}", place.short()));
        finding.prove("refused", format!("a request for {}{place}", bytes(failure.bytes)));
        let holders = holders_when_refused(observed, post_mortem.and_then(|(_, look)| look), device, alive / 20);
        if !holders.is_empty() {
            finding.prove("by holder", listed(&holders));
        }
    }
    for (label, parts) in
        breakdown.iter().flat_map(|breakdown| [("by module", &breakdown.by_module), ("by line", &breakdown.by_line)])
    {
        if !parts.is_empty() {
            finding.prove(label, listed(&parts[..parts.len().min(3)]));
        }
    }
    finding.fix = match breakdown.filter(|_| refused.is_none_or(|failure| failure.bytes < 2 * alive)) {
        Some(breakdown) => remedies(&breakdown),
        None => "This one request is far larger than all that the program had. Check the shapes on that line, as an unintended broadcast \
            makes such a request, or work on it in pieces."
            .to_owned(),
    };
    peak.and_then(|peak| copy::Copy::at(observed, peak)?.advise(observed, &mut finding));
    step.iter().for_each(|step| explain_step(step, &mut finding));
    if let Some(census) = observed.models_at_failure(device) {
        failure::add(observed, census, refused, step.as_ref(), &mut finding);
        let lacking = step.as_ref().map(Step::shortfall).or(refused.map(|it| it.bytes));
        lacking.inspect(|&lacking| cards::add(census, step.as_ref(), lacking, &mut finding));
    }
    if !observed.run.recording.is_snapshot {
        let shrink = "Your command under `memwhy shrink` gets a plan of changes, each with the peak that it leaves.";
        finding.next_step = Some(finding.next_step.map_or(shrink.to_owned(), |fit| format!("{fit} {shrink}")));
    }
    vec![finding.into()]
}

/// Whether the fixes of other findings would have left the room that was lacking.
fn is_explained(verdict: &Verdict, device: Device, step: Option<&Step>) -> bool {
    // After an error that was caught, these are only notes.
    let takes_room = [&cuda_fragmentation::CAUSE, &foreign_gpu_memory::CAUSE, &other_processes::CAUSE];
    let on_device = verdict.findings.iter().filter(|other| other.device == device);
    let mut causes = on_device.filter(|other| other.severity == Severity::Problem || takes_room.contains(&other.cause));
    // A leak's tensors are among those that the estimate is made from, and may inflate it.
    let freed = |other: &Finding| if other.keeping.is_some() { 2 * other.bytes } else { other.bytes };
    let is_enough = |other: &Finding| other.remedies.iter().flatten().any(|remedy| remedy.fits == Some(true));
    causes.clone().any(|other| is_enough(other) || *other.cause == CAUSE)
        || causes.clone().next().is_some()
            && step.is_none_or(|step| causes.by_ref().map(freed).sum::<u64>() >= step.shortfall())
}

fn explain_step(step: &Step, finding: &mut Finding) {
    const MOST_PARTS: usize = 4;
    let (mut parts, remedies) = (step.parts(), step.remedies());
    parts.retain(|part| 30 * part.bytes >= step.needs());
    parts.truncate(MOST_PARTS);
    let place = if finding.device == Device::HOST { "RAM".to_owned() } else { finding.device.to_string() };
    let alive = std::mem::replace(&mut finding.summary, format!("{place} ran out: {}", step.against_room()));
    let lines = [("needs", listed(&parts)), ("estimate", step.sureness()), ("so far", alive)];
    // These tell of the part of the step that ran, and the JSON's `peaks` has them.
    let is_partial = |label| matches!(label, "by module" | "by line") || label == "by holder" && !step.has_other_data();
    finding.evidence.retain(|evidence| !is_partial(evidence.label));
    finding.evidence.splice(0..0, lines.map(|(label, text)| Evidence { label, text }));
    finding.why = step.mechanism();
    finding.fix = match remedies.first().filter(|best| best.fits != Some(false)) {
        Some(best) => best.in_full(),
        None => "No one setting of this program is expected to make it fit. Train fewer weights (LoRA), quantize them, shard them over \
            several GPUs (FSDP), or use shorter inputs."
            .to_owned(),
    };
    (finding.needs_bytes, finding.largest_batch) = (Some(step.needs_of_limit()), step.largest_batch());
    (finding.remedies, finding.next_step) = (Some(remedies), step.how_to_settle());
}

/// The largest few that had at least `least` bytes.
fn holders_when_refused(observed: &Observed, look: Option<&Look>, device: Device, least: u64) -> Vec<Part> {
    let Some(tree) = look.filter(|_| !observed.run.recording.is_snapshot).map(HolderTree::new) else {
        return Vec::new();
    };
    let large = tree.owners(device).filter(|owner| owner.bytes() >= least.max(units::MIB));
    let mut parts =
        peaks::largest_first(large.map(|owner| (owner.narrowed(Held::bytes).path().to_owned(), owner.bytes())));
    parts.truncate(3);
    parts
}

fn listed(parts: &[Part]) -> String {
    units::list(
        parts.iter().filter(|part| part.bytes >= units::MIB).map(|part| format!("{} {}", part.name, bytes(part.bytes))),
    )
}

/// Where no model was seen at work, or the recording has no census of it. For each role that has a fifth of the peak.
fn remedies(breakdown: &PeakBreakdown) -> String {
    let remedy = |part: &Part| {
        let (half, all) = (bytes(part.bytes / 2), bytes(part.bytes));
        match part.name.as_str() {
            name if name == Role::Activations.label() => format!(
                "Activations scale with the batch: halving it, with gradient accumulation, saves about {half} of them. Activation checkpointing \
                 (`torch.utils.checkpoint`, with `use_reentrant=False`) or, if no gradient is needed, `torch.no_grad()` saves most of the {all}."
            ),
            name if name == Role::OptimizerState.label() => {
                format!("An optimizer with little state (SGD, Adafactor) saves up to {all}.")
            }
            name if name == Role::Gradients.label() => {
                format!("Freezing layers saves their share of the {all} of gradients.")
            }
            name if name == Role::Parameters.label() => format!(
                "If the weights are float32, bfloat16 saves {half}, but do not use it on a T4, a V100 or an older card."
            ),
            _ => {
                let line =
                    breakdown.by_line.first().map_or(String::new(), |line| format!(", starting with {}", line.name));
                format!(
                    "{all} is data outside the model: work on it in pieces, or drop each part once it has been used{line}."
                )
            }
        }
    };
    breakdown.by_role.iter().filter(|part| 5 * part.bytes >= breakdown.bytes).map(remedy).collect::<Vec<_>>().join(" ")
}

use memwhy_record::{Device, Look, Role, SiteBytes};
use memwhy_report::units::{self, bytes};
use memwhy_report::{Cause, Finding, Part, PeakBreakdown};

use super::{Detector, Rule, cuda_fragmentation};
use crate::attribution::{Found, Verdict, size_and_place};
use crate::evidence::{Held, HolderTree, Observed, peaks};

pub static CAUSE: Cause = Cause {
    name: "peak",
    mechanism: "The memory ran out with no leak: what was alive at that moment.",
    page: "\
Nothing piled up; one step needs more than there is. What helps depends on what takes the room.

| Mostly | Remedy |
| --- | --- |
| activations | A smaller batch with gradient accumulation; `torch.utils.checkpoint`; `torch.autocast`; `torch.no_grad()` if no gradient is needed |
| optimizer state | SGD or Adafactor, an 8-bit optimizer, or sharding with FSDP or ZeRO |
| parameters and gradients | bfloat16 weights, freezing layers, or sharding |
| other | Whatever the named line makes: process it in pieces |

## How memwhy decides

The kernel killed the process for memory, or an allocation failed and the program did not go on, and no other problem
explains it. The breakdown is of the tensors and arrays that were alive at their high-water mark. `memwhy why` and the
JSON give it for every run, by role, by module and by line. After a refused allocation the finding also names the largest
holders, and says so if other processes had filled the GPU. An error that the program caught and recovered from gives
a note.
",
};

pub(super) static RULE: Rule = Rule { cause: &CAUSE, detectors: &[Detector::Process(detect)] };

fn detect(observed: &Observed, verdict: &Verdict) -> Vec<Found> {
    let refusing = observed.process.failures.last().map(|failure| Device(failure.device));
    let devices = refusing.into_iter().chain([Device::HOST]);
    let is_explained = |device| {
        let is_stranded = |other: &Finding| other.device == device && *other.cause == cuda_fragmentation::CAUSE;
        verdict.has_problem_on(device) || verdict.findings.iter().any(is_stranded)
    };
    let Some(device) = devices.into_iter().find(|&device| observed.was_refused_on(device) && !is_explained(device))
    else {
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
    finding.allocated_at = observed
        .main_place(shares.chain(refused.map(|failure| SiteBytes { site: failure.site, bytes: failure.bytes })));
    let roles = breakdown.as_ref().map_or(String::new(), |breakdown| format!(": {}", listed(&breakdown.by_role)));
    finding.summary = format!("{} was alive when the memory ran out{roles}", size_and_place(&finding));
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
    if let Some(taken) = taken_by_others(observed) {
        finding.why = format!(
            "Other processes had {} of the card, and without them the request would have fitted.",
            bytes(taken)
        );
        finding.fix = format!("End them or use another GPU; `nvidia-smi` lists them. Failing that: {}", finding.fix);
    }
    vec![finding.into()]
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

/// What other processes had of the GPU, if that is why it was full.
fn taken_by_others(observed: &Observed) -> Option<u64> {
    let (failure, _, gpu) = observed.gpu_post_mortem()?;
    // In a container NVML has no figure for this process, so its context is taken to be as large as they come.
    let own = gpu.reported.unwrap_or_else(|| gpu.parts.iter().map(|part| part.bytes).sum::<u64>() + units::GIB);
    let (free, others) = (gpu.card_bytes?.saturating_sub(gpu.card_used?), gpu.card_used?.saturating_sub(own));
    // The driver keeps up to a GiB for itself, and a cap set in the program fails requests on a card that has room.
    (free < failure.bytes + units::GIB
        && others > units::GIB.max(gpu.card_bytes? / 10)
        && free + others > failure.bytes)
        .then_some(others)
}

fn listed(parts: &[Part]) -> String {
    units::list(
        parts.iter().filter(|part| part.bytes >= units::MIB).map(|part| format!("{} {}", part.name, bytes(part.bytes))),
    )
}

/// For each role that has a fifth of the peak, largest first.
fn remedies(breakdown: &PeakBreakdown) -> String {
    let remedy = |part: &Part| {
        let (half, all) = (bytes(part.bytes / 2), bytes(part.bytes));
        match part.name.as_str() {
            name if name == Role::Activations.label() => format!(
                "Activations scale with the batch: halving it, with gradient accumulation, saves about {half} of them. Activation checkpointing \
                 (`torch.utils.checkpoint`) or, if no gradient is needed, `torch.no_grad()` saves most of the {all}."
            ),
            name if name == Role::OptimizerState.label() => {
                format!("An optimizer with little state (SGD, Adafactor) saves up to {all}.")
            }
            name if name == Role::Gradients.label() => {
                format!("Freezing layers saves their share of the {all} of gradients.")
            }
            name if name == Role::Parameters.label() => format!("If the weights are float32, bfloat16 saves {half}."),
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

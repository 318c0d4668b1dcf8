//! What an interactive shell keeps without being asked: every result that it showed, and the last error's frames.

use crate::holders::{Held, HolderTree};
use crate::observed::Observed;
use crate::rules::{growing_holder, traceback_holds_frames};
use crate::suspects::Search;
use crate::units::{self, bytes};
use crate::{Finding, Severity};

/// Such memory need not grow to be a fault, and these findings replace the general ones for the same holders.
pub fn add_findings(observed: &Observed, in_ipython: bool, findings: &mut Vec<Finding>) {
    let Some(look) = observed.walks().next_back() else { return };
    let trees = [HolderTree::new(look)];
    for device in trees[0].devices() {
        let search = Search::still(observed, &trees, device);
        let outputs: Vec<Held> = search.owners().filter(|&owner| in_ipython && is_output(owner)).collect();
        let errors: Vec<Held> = search.owners().filter(|&owner| is_last_error(owner)).collect();
        for (owners, explain) in [(outputs, explain_outputs as fn(&mut Finding, &[Held])), (errors, explain_error)] {
            let total = owners.iter().map(|owner| owner.bytes()).sum();
            let Some(&largest) = owners.iter().max_by_key(|owner| owner.bytes()) else { continue };
            if total < observed.thresholds().growth / 4 {
                continue;
            }
            let is_problem = observed.is_waste(total, observed.total_on(device, look));
            let mut finding = observed.finding(
                &growing_holder::CAUSE,
                if is_problem { Severity::Problem } else { Severity::Note },
                device,
                total,
            );
            finding.allocated_at = observed.main_place(search.single(largest).sites());
            finding.summary = crate::growth::headline(observed, &mut finding, None);
            finding.holder = Some(familiar_name(largest.path()));
            explain(&mut finding, &owners);
            let is_same = |other: &Finding| {
                let holder = other.holder.as_deref().filter(|_| other.device == device).unwrap_or_default();
                let is_below = |owner: &Held| {
                    holder
                        .strip_prefix(owner.path())
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
                };
                owners.iter().any(is_below)
            };
            findings.retain(|other| !is_same(other));
            findings.push(finding);
        }
    }
}

/// For a path that begins with `_7`: 7, and the rest.
fn from_output(path: &str) -> Option<(u32, &str)> {
    let (name, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    Some((name.strip_prefix('_')?.parse().ok()?, rest))
}

/// The probe names memory by these variables only if none of the user's leads to it.
fn is_output(owner: Held) -> bool {
    from_output(owner.path()).is_some()
        || matches!(owner.path(), "_" | "__" | "___")
            && owner.holder.also_held_by.iter().any(|other| other.contains("displayhook"))
}

fn is_last_error(owner: Held) -> bool {
    owner.path().starts_with("sys.last_")
}

/// `_7` is the shell's other name for `Out[7]`, which is the one that people know.
pub fn familiar_name(path: &str) -> String {
    from_output(path).map_or_else(|| path.to_owned(), |(number, rest)| format!("Out[{number}]{rest}"))
}

fn explain_outputs(finding: &mut Finding, owners: &[Held]) {
    let mut owners = owners.to_vec();
    owners.sort_by_key(|owner| std::cmp::Reverse(owner.bytes()));
    finding.summary += " is results that the notebook has shown";
    finding.prove(
        "outputs",
        units::list(
            owners.iter().take(5).map(|&owner| format!("{} {}", familiar_name(owner.path()), bytes(owner.bytes()))),
        ),
    );
    finding.why = "IPython keeps the value of each cell's last expression, as `Out[n]` and `_n`, and the latest as `_`. `del` on \
        your own name for it frees nothing."
        .to_owned();
    // `%reset out` would miss the copy of `_` that IPython hides from `%who`.
    let commands = units::list(owners.iter().take(5).map(|owner| format!("`%xdel {}`", owner.path())));
    finding.fix = format!("Run {commands}. To keep it from happening, end such a line with `;`, or `print` the value.");
}

fn explain_error(finding: &mut Finding, _: &[Held]) {
    finding.cause = &traceback_holds_frames::CAUSE;
    finding.summary += " belongs to the call that last failed";
    finding.why =
        "The shell keeps the last error for the debugger, and with it the local variables of every function that the \
        error passed through. That is why memory stays full after an out-of-memory error."
            .to_owned();
    // The shell has several references to it, and clearing the frames misses the copy of their locals that it made.
    finding.fix = "Run `1 / 0`, so that an empty error takes its place, and then `gc.collect()`.".to_owned();
}

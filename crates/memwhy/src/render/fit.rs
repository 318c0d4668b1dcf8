//! What `fit` prints.

use memwhy_fit::{Answer, Basis, Ending, LimitKind, Method, Need, Purpose, Refusal, Unseen};
use memwhy_record::Device;
use memwhy_report::Part;
use memwhy_report::units::{self, bytes};

use super::page::{BOLD, DIM, GREEN, Page, RED, YELLOW, paint};
use super::place_of;

pub const PLAN: &str = "The command will run several times: at a few small sizes, then at larger ones. Each run is ended \
    once its steps repeat. Ctrl-C gives the answer so far.";

pub fn title(number: usize, size: u64, purpose: Purpose) -> String {
    let why = match purpose {
        Purpose::Trace => "to trace it",
        Purpose::Check => "to check the model",
        Purpose::Prove => "to test the answer",
        Purpose::Search => "to search without a model",
    };
    format!("run {number}: size {size}, {why}")
}

/// What ended a run before its figures were whole.
fn mishap(need: &Need) -> Option<&'static str> {
    match need.ending? {
        Ending::OutOfMemory => Some("ran out of memory"),
        Ending::Failed => Some("failed"),
        _ => None,
    }
}

fn is_cut_short(need: &Need) -> bool {
    mishap(need).is_some()
}

/// Below the limit, but not by its margin.
fn is_too_near(answer: &Answer, need: &Need) -> bool {
    !need.fits && !is_cut_short(need) && (answer.planned_bytes + 1..=answer.limit_bytes).contains(&need.total_bytes)
}

/// The page has the same words, in `web/src/fit.ts`.
fn outcome(answer: &Answer, need: &Need) -> &'static str {
    let is_untried = need.ending.is_none() && answer.largest.is_some_and(|largest| need.size > largest);
    mishap(need).unwrap_or(match need.fits {
        true if is_untried => "may fit",
        true => "fits",
        false if is_too_near(answer, need) => "too near the limit",
        false => "does not fit",
    })
}

pub(super) fn margin(answer: &Answer) -> Option<String> {
    let free = |most: u64| 100.0 * (1.0 - most as f64 / answer.limit_bytes as f64);
    let (usable, planned) = (answer.usable_bytes, answer.planned_bytes);
    let of_predictions = if planned < usable && !answer.predictions.is_empty() {
        format!("; a size that was not run must leave {:.0}%", free(planned))
    } else {
        String::new()
    };
    (usable < answer.limit_bytes).then(|| {
        format!(
            "to fit is to leave {:.0}% of the limit free, so at most {}{of_predictions}",
            free(usable),
            bytes(usable)
        )
    })
}

pub(super) fn checked(answer: &Answer) -> Option<String> {
    let check = answer.checks.last()?;
    let (size, error) = (check.size, 100.0 * check.error);
    let what = if check.is_of_tensors { "peak of tensors" } else { "total" };
    // The last check may be good where an earlier one made `fit` give up on the model.
    let worst = answer.checks.iter().max_by(|a, b| a.error.abs().total_cmp(&b.error.abs()))?;
    let earlier = if answer.method == Method::RealRuns && worst.size != size {
        format!(", and at {} by {:+.1}%", worst.size, 100.0 * worst.error)
    } else {
        String::new()
    };
    Some(format!("at {size}, which the model had not seen, its {what} was off by {error:+.1}%{earlier}"))
}

pub fn step(title: &str, run: &Need, width: usize) -> String {
    let mut page = Page::new(width);
    let result = mishap(run).map_or_else(|| bytes(run.total_bytes), str::to_owned);
    page.with_aside("", 2, title, &format!("{result}, {}", units::duration(run.seconds.unwrap_or(0.0))));
    page.finish()
}

/// `has_failed` says that a run failed, and not for memory.
pub fn refusal(refusal: &Refusal, has_failed: bool) -> String {
    const SIZES: &str = "if it takes only some sizes, give --step, such as --step 32 for sizes from 64 on";
    match refusal {
        Refusal::FailsAtSmallest(run) if run.ending == Ending::Failed => {
            format!("the program fails at size {}, and not for memory; make it run first, or, {SIZES}", run.size)
        }
        Refusal::FailsAtSmallest(run) => format!(
            "the program runs out of memory even at size {}; `memwhy run` at that size says what the step needs, and what else to change",
            run.size
        ),
        Refusal::NoEffect(small, large) => {
            format!(
                "the program takes the same memory at sizes {small} and {large}; put {{}} where the batch or the length goes, or raise --time-limit if that ended the runs"
            )
        }
        Refusal::OneRun(size) if has_failed => {
            format!("the program ran only at size {size}, and a prediction needs two; {SIZES}")
        }
        Refusal::OneRun(size) => {
            format!(
                "only size {size} could be run here, and a prediction needs two; use a larger machine, or raise --max"
            )
        }
    }
}

fn limit_in_words(answer: &Answer) -> String {
    let (limit, place) = (bytes(answer.limit_bytes), place_of(answer.device));
    let rank = answer.rank.map_or(String::new(), |rank| format!(" (rank {rank} is the fullest)"));
    match answer.limit_kind {
        LimitKind::Card => format!("the {limit} that {place} has for it{rank}"),
        LimitKind::Cap => format!("the {limit} that `set_per_process_memory_fraction` allows on {place}{rank}"),
        LimitKind::Cgroup => format!("the cgroup's {limit}"),
        LimitKind::Machine => format!("the machine's {limit}"),
        LimitKind::Given if answer.device == Device::HOST => format!("{limit} of RAM"),
        LimitKind::Given => format!("a GPU of {limit}{rank}"),
    }
}

pub fn answer(answer: &Answer, width: usize) -> String {
    let mut page = Page::new(width);
    page.gap();
    write_headline(&mut page, answer);
    page.gap();
    page.line(paint(DIM, &format!("{:>10}  {:>9}  {:>9}", "size", "tensors", "in all")));
    let is_run = |need: &&Need| answer.runs.iter().any(|run| run.size == need.size);
    let mut rows: Vec<&Need> =
        answer.runs.iter().chain(answer.predictions.iter().filter(|need| !is_run(need))).collect();
    rows.sort_by_key(|need| need.size);
    for need in rows {
        let figure = |count| if is_cut_short(need) { "-".to_owned() } else { bytes(count) };
        let source = paint(DIM, if need.ending.is_some() { "run      " } else { "predicted" });
        let (size, tensors, total) = (need.size, figure(need.allocated_bytes), figure(need.total_bytes));
        page.line(format!("{size:>10}  {tensors:>9}  {total:>9}  {source}  {}", outcome(answer, need)));
    }
    page.gap();
    if let Some(formula) = formula(answer) {
        page.field("tensors", &formula);
    }
    let listed = |parts: &[Part]| {
        let large = parts.iter().filter(|part| 50 * part.bytes >= answer.peak_by_role[0].bytes);
        units::list(large.map(|part| format!("{} {}", part.name, bytes(part.bytes))))
    };
    for (label, lead, parts) in [
        ("peak", format!("at {}: ", answer.peak_size), &answer.peak_by_role),
        ("grows at", String::new(), &answer.peak_by_line),
    ] {
        if !parts.is_empty() && !listed(parts).is_empty() {
            page.field(label, &(lead + &listed(parts)));
        }
    }
    if let Some(checked) = checked(answer) {
        page.field("checked", &checked);
    }
    let has_near_miss = answer.runs.iter().chain(&answer.predictions).any(|need| is_too_near(answer, need));
    if let Some(margin) = margin(answer).filter(|_| has_near_miss) {
        page.field("margin", &margin);
    }
    page.gap();
    caveats(answer).iter().for_each(|caveat| page.wrapped(&format!("{}: ", paint(YELLOW, "caveat")), 2, caveat));
    page.finish().trim_end().to_owned() + "\n"
}

pub(super) fn caveats(answer: &Answer) -> Vec<String> {
    let fault = match answer.rough_error() {
        _ if answer.method == Method::RealRuns => Some("The runs' allocations do not line up".to_owned()),
        Some(error) => {
            Some(format!("The model's total is off by up to {:.0}% at the sizes that were run", 100.0 * error.abs()))
        }
        None => answer.is_overruled.then(|| "The model disagrees with the runs near the limit".to_owned()),
    };
    let rest = if answer.is_overruled { "real runs found the answer" } else { "the predictions are rough" };
    fault.map(|fault| format!("{fault}, so {rest}.")).into_iter().chain(answer.caveats.iter().cloned()).collect()
}

fn basis_in_words(answer: &Answer) -> String {
    match answer.basis {
        Basis::Prediction => "That is a prediction: it was not run.".to_owned(),
        Basis::Replay => {
            "That is a replay: the size was run with more room, and its allocations fit in the limit.".to_owned()
        }
        _ if !answer.verified => String::new(),
        Basis::WholeRun => "A real run proved it.".to_owned(),
        Basis::Steps { count, trains: true } => {
            format!("A real run proved it. That run had {count} steps, and saw no later evaluation or longer input.")
        }
        Basis::Steps { count, trains: false } => {
            format!(
                "A real run proved it. That run had {count} passes with no `backward()`, and saw no training or longer input."
            )
        }
    }
}

pub(super) fn write_headline(page: &mut Page, answer: &Answer) {
    let limit = limit_in_words(answer);
    let unseen = answer.unseen.map(|unseen| match unseen {
        Unseen::Training => "before it began to train",
        Unseen::Update => "before its optimizer's first update",
        Unseen::RepeatingSteps => "before its steps repeated",
    });
    if let Some(when) = unseen {
        let text = format!("The program was stopped {when}, and what follows holds only up to there.");
        page.wrapped(&format!("{} ", paint(YELLOW, "Incomplete.")), 2, &text);
    }
    match answer.largest {
        Some(size) => {
            let (style, fits) = if answer.verified { (GREEN, "fits") } else { (YELLOW, "should fit") };
            let (lead, link) = match answer.is_at_max {
                true => (format!("At least {size}"), ""),
                false => (format!("{size} is the largest size"), "that "),
            };
            let text = format!("{link}{fits} in {limit}. {}", basis_in_words(answer));
            page.wrapped(&format!("{} ", paint(style, &lead)), 2, text.trim_end());
        }
        None if answer.is_search => {
            page.wrapped(&format!("{} ", paint(RED, "No size")), 2, &format!("fits in {limit}."))
        }
        None => {
            for need in &answer.predictions {
                let verdict = match need.fits {
                    true => "which fits in",
                    false if need.total_bytes > answer.limit_bytes => "more than",
                    false if is_too_near(answer, need) => "which leaves too little of",
                    false => "but a real run that was no larger did not fit in",
                };
                let lead =
                    format!("{} ", paint(BOLD, &format!("Size {} needs {}", need.size, bytes(need.total_bytes))));
                page.wrapped(&format!("{}, ", lead.trim_end()), 2, &format!("{verdict} {limit}."));
            }
        }
    }
}

/// A line or a parabola through the three largest sizes, for the reader to work with.
pub(super) fn formula(answer: &Answer) -> Option<String> {
    let mut points: Vec<&Need> = answer.predictions.iter().chain(&answer.runs).filter(|it| !is_cut_short(it)).collect();
    points.sort_by_key(|need| need.size);
    let top = points.last()?;
    let below = |need: &Need| points.iter().rfind(|it| 3 * it.size <= 2 * need.size).copied();
    let middle = below(top)?;
    let point = |need: &Need| (need.size as f64, need.allocated_bytes as f64);
    let ((x1, y1), (x2, y2)) = (point(middle), point(top));
    let slope = (y2 - y1) / (x2 - x1);
    let fixed = y2 - slope * x2;
    let amount = |count: f64| bytes(count.max(0.0) as u64);
    let curved = below(middle).map(point).filter(|_| fixed < -0.02 * y2).map(|(x0, y0)| {
        let square = (slope - (y1 - y0) / (x1 - x0)) / (x2 - x0);
        let linear = slope - square * (x1 + x2);
        (
            x0,
            format!(
                "{} + {} x size + {} x size^2",
                amount(y2 - (linear + square * x2) * x2),
                amount(linear),
                amount(square)
            ),
        )
    });
    let (from, terms) = curved.unwrap_or_else(|| (x1, format!("{} + {} x size", amount(fixed), amount(slope))));
    (slope > 0.0).then(|| format!("about {terms}, for sizes from {from} to {x2}"))
}

//! What `try` prints.

use std::ffi::OsString;

use memwhy_analysis::trials::{Comparison, Ending, Setting, Trial};
use memwhy_record::Device;
use memwhy_report::Moment;
use memwhy_report::units::{self, bytes};

use super::page::{BOLD, DIM, GREEN, Page, YELLOW, paint, plain};

const FIGURES: [(&str, usize); 4] = [("peak", 9), ("at end", 9), ("growth", 13), ("time", 11)];

pub const PLAN: &str = "The command will run several times: once as it is, then once for each setting that might help. \
    Ctrl-C gives the results so far.";

fn name(setting: Option<&Setting>) -> &str {
    setting.map_or("as it is", |setting| &setting.name)
}

/// How many runs there will be is known only after the first.
pub fn title(number: usize, count: usize, setting: Option<&Setting>) -> String {
    format!("run {number}{}: {}", if number > 1 { format!(" of {count}") } else { String::new() }, name(setting))
}

fn mishap(trial: &Trial) -> Option<String> {
    Some(match (trial.ending, trial.exit_code, trial.signal) {
        (Ending::Finished, ..) => return None,
        (Ending::TimeLimit, ..) => "stopped at the time limit".to_owned(),
        (Ending::OutOfMemory, ..) => "ran out of memory".to_owned(),
        (_, Some(code), _) => format!("failed with exit code {code}"),
        (.., Some(signal)) => format!("ended by {}", super::signal_name(signal)),
        _ => "failed".to_owned(),
    })
}

pub fn step(title: &str, trial: &Trial, width: usize) -> String {
    let mut page = Page::new(width);
    let ending = mishap(trial).unwrap_or_else(|| "finished".to_owned());
    page.with_aside("", 2, title, &format!("{ending} after {}", units::duration(trial.seconds)));
    page.finish()
}

pub fn last_words(lines: &[String]) -> String {
    lines.iter().map(|line| format!("  {} {}\n", paint(DIM, "|"), plain(line))).collect()
}

/// Without `command`, which may have a secret, only the words to put before it are given.
pub fn table(comparison: &Comparison, command: Option<&[OsString]>, width: usize) -> String {
    let mut page = Page::new(width);
    let Some(baseline) = comparison.trials.first() else {
        page.gap();
        page.line("Interrupted before the first run ended, so nothing was measured.");
        return page.finish();
    };
    baseline.usage.iter().for_each(|usage| write_device(&mut page, comparison, usage.device));
    page.gap();
    match comparison.best.map(|best| &comparison.trials[best]) {
        Some(best) => write_best(&mut page, comparison, best, command),
        None => write_no_help(&mut page, comparison),
    }
    let remaining = &comparison.trials[comparison.best.unwrap_or(0)].problems;
    for problem in remaining.iter().take(3) {
        let holder = problem.holder.as_ref().map_or(String::new(), |holder| format!(", held by {holder}"));
        page.gap();
        let lead = format!("{}: ", paint(YELLOW, &format!("remaining problem[{}]", problem.cause.name)));
        page.wrapped(&lead, 2, &format!("{}{holder}", problem.summary));
    }
    if !remaining.is_empty() {
        page.wrapped("  ", 2, "`memwhy run` says why, and what to change in the program.");
    }
    let mut caveat = |text: &str| {
        page.gap();
        page.wrapped(&format!("{}: ", paint(YELLOW, "caveat")), 2, text);
    };
    if !comparison.untried.is_empty() {
        caveat(&format!("Interrupted before {}.", units::list(comparison.untried.iter().map(|setting| &setting.name))));
    }
    if comparison.best.is_some() && baseline.ending == Ending::TimeLimit {
        caveat("The runs were stopped, so their times say nothing of speed, and a slower one did less of the work.");
    }
    page.finish()
}

fn write_device(page: &mut Page, comparison: &Comparison, device: Device) {
    let columns = |cells: [String; 4]| -> String {
        cells.iter().zip(FIGURES).map(|(cell, (_, width))| format!("{cell:>width$}")).collect()
    };
    let figures_width: usize = FIGURES.iter().map(|figure| figure.1).sum();
    let longest = comparison.trials.iter().map(|trial| name(trial.setting.as_ref()).chars().count()).max().unwrap_or(0);
    // In a narrow terminal, a name has a line to itself.
    let name_width = Some(longest + 3).filter(|names| names + figures_width <= page.width).unwrap_or(0);
    let write_row = |page: &mut Page, style, name: &str, figures: &str| {
        if name_width == 0 {
            page.line(paint(style, name));
        }
        page.line(paint(style, &format!("{:name_width$}{figures}", if name_width == 0 { "" } else { name })));
    };
    page.gap();
    write_row(page, BOLD, &device.to_string(), &columns(FIGURES.map(|figure| figure.0.to_owned())));
    for (index, trial) in comparison.trials.iter().enumerate() {
        let usage = trial.usage.iter().find(|usage| usage.device == device);
        let [peak, last, growth] = usage.map_or(["-"; 3].map(str::to_owned), |usage| {
            let growth = if usage.bytes_per_second > 0.0 {
                super::short_rate(usage.bytes_per_second)
            } else {
                "none".to_owned()
            };
            [bytes(usage.peak_bytes), bytes(usage.last_bytes), growth]
        });
        let time =
            if trial.seconds < 1000.0 { format!("{:.1} s", trial.seconds) } else { units::duration(trial.seconds) };
        let (mark, style) = if comparison.best == Some(index) { ('*', GREEN) } else { (' ', anstyle::Style::new()) };
        write_row(
            page,
            style,
            &format!("{mark} {}", name(trial.setting.as_ref())),
            &columns([peak, last, growth, time]),
        );
        let is_news = index == 0 || trial.ending != Ending::TimeLimit || comparison.trials[0].ending != trial.ending;
        mishap(trial).filter(|_| is_news).inspect(|mishap| page.line(paint(DIM, &format!("    {mishap}"))));
    }
}

fn write_best(page: &mut Page, comparison: &Comparison, best: &Trial, command: Option<&[OsString]>) {
    let baseline = &comparison.trials[0];
    let mut story = match comparison.saving {
        _ if baseline.ending == Ending::OutOfMemory => "keeps the program from running out of memory".to_owned(),
        Some(saving) => format!(
            "saves {} of the {} {} {}",
            bytes(saving.bytes()),
            bytes(saving.before_bytes),
            units::in_place(saving.device),
            if saving.moment == Moment::Peak { "at the peak" } else { "at the end" }
        ),
        None => "helps".to_owned(),
    };
    if baseline.ending == Ending::Finished {
        let extra = best.seconds - baseline.seconds;
        story += &match extra > 0.2f64.max(0.05 * baseline.seconds) {
            true => format!(", and took {:.0}% longer in this one run", 100.0 * extra / baseline.seconds),
            false => ", and took no longer in this one run".to_owned(),
        };
    } else if best.setting.iter().flat_map(|it| it.variables.keys()).any(|name| name.contains("MALLOC_")) {
        story += ". Its cost in time was not measured, and it can more than double the CPU time";
    }
    let (variables, settings) =
        best.setting.as_ref().map(|it| (it.variables.clone(), &it.settings[..])).unwrap_or_default();
    let edits = settings.iter().filter(|it| it.file.is_some() || command.is_none()).map(|it| {
        let place = it.file.as_ref().zip(it.line).map_or(String::new(), |(file, line)| format!(" at {file}:{line}"));
        format!("`{}` to {}{place}", it.key, it.value_text())
    });
    let edits = Some(units::list(edits)).filter(|it| !it.is_empty()).map_or(String::new(), |it| format!(", set {it}"));
    let how = match command {
        None if variables.is_empty() => {
            return page.wrapped(
                &format!("{}: ", paint(GREEN, "best")),
                2,
                &format!("{} {story}. To use it{edits}.", name(best.setting.as_ref())),
            );
        }
        None => format!("{edits}, put this before your command"),
        Some(_) if edits.is_empty() => String::new(),
        Some(_) => format!("{edits}, and run"),
    };
    page.wrapped(
        &format!("{}: ", paint(GREEN, "best")),
        2,
        &format!("{} {story}. To use it{how}:", name(best.setting.as_ref())),
    );
    let assignments = variables.iter().map(|(name, value)| format!("{name}={}", memwhy_report::shell::quoted(value)));
    let words = assignments.chain(command.into_iter().flatten().map(memwhy_report::shell::quoted));
    page.gap();
    page.line(format!("  {}", paint(BOLD, &words.collect::<Vec<_>>().join(" "))));
}

fn write_no_help(page: &mut Page, comparison: &Comparison) {
    let (verdict, story) = match (comparison.trials.len() - 1, comparison.untried.len()) {
        (0, 0) => (
            "nothing helps",
            "No setting was worth a run. Settings can only give back memory that lies idle, and either little does or \
             they are on already. --all tries the others anyway.",
        ),
        (_, 0) if comparison.trials[0].ending == Ending::OutOfMemory => {
            ("nothing helps", "No setting was seen to keep the program from running out of memory.")
        }
        (_, 0) => ("nothing helps", "No setting saved more than two runs differ by."),
        _ => ("no verdict", "Nothing has helped so far."),
    };
    page.wrapped(&format!("{}: ", paint(YELLOW, verdict)), 2, story);
}

use std::path::PathBuf;

use anyhow::{Result, bail};
use memwhy_analysis::diff::{self, BriefDiff, Increase};
use memwhy_report::Brief;

use super::gate::FAILED_CHECK;
use super::output::{Form, Output};
use super::{ThresholdFlags, sizes};
use crate::input::{Input, read_run};
use crate::render::{self, Stream};

/// `git bisect run` skips a commit for this.
const NOT_COMPARABLE: u8 = 125;

/// Show what changed between two runs: the peak, the findings, the memory and the environment
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A recording, a brief report, or a PyTorch snapshot pickle
    before: PathBuf,
    /// The one to compare it with
    after: PathBuf,
    /// Exit with 3 if a device's peak rose by more than this, or the memory ran out; with 125 if the later run failed otherwise
    #[arg(long, value_name = "SIZE|PERCENT", value_parser = increase)]
    fail_on_increase: Option<Increase>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the peaks and the new problems as Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Write a page that works offline
    #[arg(long, value_name = "OUT", conflicts_with_all = ["json", "markdown"])]
    html: Option<PathBuf>,
    /// List every row, holder and difference, however small
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    thresholds: ThresholdFlags,
}

const EXAMPLES: &str = "\
Examples:
  memwhy diff laptop.memwhy server.memwhy   why only there?
  memwhy diff leaky.memwhy mended.memwhy    did the fix work?
  memwhy diff --fail-on-increase 5% baseline.json job.memwhy";

fn increase(text: &str) -> Result<Increase, &'static str> {
    let increase = sizes::share(text).map(Increase::Share).or(sizes::with_unit(text).ok().map(Increase::Bytes));
    increase.ok_or("expected a size with its unit, such as 100MiB, or a percentage, such as 5%")
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let (files, thresholds) = ([&arguments.before, &arguments.after], arguments.thresholds.thresholds());
    let page = arguments.html.as_deref().map(|path| Output::new(path, "--html", &files, Form::PAGE)).transpose()?;
    let (text, summary) = match (read_run(&arguments.before)?, read_run(&arguments.after)?) {
        (Input::Recording(before), Input::Recording(after)) => {
            let (diff, summary) = diff::diff(&before, &after, thresholds);
            let names = files.map(|file| file.display().to_string());
            let text = match page {
                Some(page) => {
                    page.write(render::html::diff(&diff, names, &before, &after)?.as_bytes()).map(|()| String::new())?
                }
                None if arguments.json => render::json(&diff)?,
                None => render::diff(&diff, arguments.all, Stream::Out.width()),
            };
            (text, summary)
        }
        _ if page.is_some() => bail!("a brief report has too little for a page; give --html two recordings"),
        (before, after) => {
            let [before, after] = [before, after].map(|input| match input {
                Input::Recording(recording) => Brief::of(&memwhy_analysis::analyse(&[*recording], thresholds)),
                Input::Brief(brief) => brief,
            });
            let summary = BriefDiff::of(&before, &after);
            (
                if arguments.json {
                    render::json(&summary)?
                } else {
                    render::brief_diff(&summary, Stream::Out.width())
                },
                summary,
            )
        }
    };
    Stream::Out.print(&if arguments.markdown {
        render::markdown(&summary, arguments.fail_on_increase)
    } else {
        text
    })?;
    Ok(arguments.fail_on_increase.map_or(0, |increase| judge(&summary, increase)))
}

/// Says why on stderr, and gives the exit code.
fn judge(diff: &BriefDiff, increase: Increase) -> u8 {
    let failures = diff.failures(increase);
    failures.iter().for_each(|failure| render::complain(&format!("over --fail-on-increase. {failure}")));
    match diff.caveats.first() {
        _ if !failures.is_empty() => FAILED_CHECK,
        Some(why) => {
            render::complain(why);
            NOT_COMPARABLE
        }
        None => 0,
    }
}

//! What `--json --brief` prints. Each item of a list has a line, so that a baseline's history is easy to read.

use memwhy_report::{Brief, SCHEMA};
use serde::Serialize;

use super::clipped;

const MOST_BYTES: usize = 4096;

#[derive(Clone, Copy)]
struct Most {
    findings: usize,
    remedies: usize,
    holders: usize,
    lines: usize,
    letters: usize,
    devices: usize,
}

const fn most([findings, remedies, holders, lines, letters, devices]: [usize; 6]) -> Most {
    Most { findings, remedies, holders, lines, letters, devices }
}

/// The first that fits is taken. In the last, even names in which each letter needs an escape do.
const CUTS: [Most; 8] = [
    most([3, 3, 3, 12, 1000, 17]),
    most([2, 2, 3, 10, 1000, 17]),
    most([1, 2, 2, 8, 1000, 17]),
    most([1, 1, 1, 6, 600, 17]),
    most([1, 1, 0, 3, 400, 17]),
    most([1, 1, 0, 0, 300, 17]),
    most([1, 0, 0, 0, 120, 17]),
    most([0, 0, 0, 0, 60, 17]),
];

pub fn brief(brief: &Brief) -> String {
    let mut texts = CUTS.into_iter().map(|most| as_json(&cut(brief.clone(), most)));
    texts.find(|text| text.len() <= MOST_BYTES).unwrap_or_default()
}

fn cut(mut brief: Brief, most: Most) -> Brief {
    let clip = |text: &mut String| *text = clipped(text, most.letters);
    // The host comes last, and is kept.
    brief.usage.drain(brief.usage.len().min(most.devices).saturating_sub(1)..brief.usage.len().saturating_sub(1));
    for usage in &mut brief.usage {
        usage.largest.truncate(most.holders);
        usage.lines.truncate(most.lines);
    }
    brief.caveats.truncate(1);
    brief.caveats.iter_mut().for_each(clip);
    brief.findings.truncate(most.findings);
    for finding in &mut brief.findings {
        [&mut finding.summary, &mut finding.why, &mut finding.fix]
            .into_iter()
            .chain(&mut finding.holder)
            .for_each(clip);
        finding.remedies.iter_mut().for_each(|remedies| remedies.truncate(most.remedies));
    }
    brief
}

fn as_json(brief: &Brief) -> String {
    fn compact(value: &impl Serialize) -> String {
        serde_json::to_string(value).unwrap_or_default().replace('\x7f', "\\u007f")
    }
    fn list(items: &[impl Serialize]) -> String {
        format!("[{}]", items.iter().map(|item| format!("\n  {}", compact(item))).collect::<Vec<_>>().join(","))
    }
    let Brief { outcome, usage, inconclusive, caveats, findings } = brief;
    let (outcome, usage, caveats, findings) = (compact(outcome), list(usage), list(caveats), list(findings));
    format!(
        "{{\"schema\":{SCHEMA},\n\"outcome\":{outcome},\n\"usage\":{usage},\n\"inconclusive\":{inconclusive},\n\"caveats\":{caveats},\n\
         \"findings\":{findings}}}\n"
    )
}

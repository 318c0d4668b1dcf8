//! What `why` prints.

use memwhy_analysis::{Listed, Listing};
use memwhy_report::units::{self, bytes};

use super::ledger;
use super::page::{BOLD, Page, paint};

const MOST_LINES: usize = 40;
const MOST_LINES_AT_FIRST: usize = 10;

/// What `attach` prints first.
pub fn holders_now(listings: &[Listing], name_processes: bool, width: usize) -> String {
    let mut page = Page::new(width);
    for listing in listings {
        let process = if name_processes { format!(" in pid {}", listing.pid) } else { String::new() };
        let what =
            if listing.holders.is_empty() { "nothing holds half a MiB or more" } else { "what holds the memory now" };
        page.gap();
        page.line(format!("{}  {what}{process}", paint(BOLD, &listing.device.to_string())));
        listing.holders.iter().take(MOST_LINES_AT_FIRST).for_each(|holder| write_holder(&mut page, holder));
    }
    page.finish()
}

pub fn holders(listings: &[Listing], pattern: Option<&str>, width: usize) -> String {
    let mut page = Page::new(width);
    let several = listings.iter().any(|listing| listing.pid != listings[0].pid);
    for listing in listings.iter().filter(|listing| !listing.holders.is_empty()) {
        let rank = listing.rank.map_or(String::new(), |rank| format!(" (rank {rank})"));
        let process = if several { format!(" in pid {}{rank}", listing.pid) } else { String::new() };
        page.gap();
        let when = |seconds: f64| {
            listing.seconds.map_or(String::new(), |_| format!(", {} into the run", units::duration(seconds)))
        };
        let heading = format!("holders{process}{}", when(listing.seconds.unwrap_or(0.0)));
        page.wrapped(&format!("{}  ", paint(BOLD, &listing.device.to_string())), 2, &heading);
        listing.holders.iter().take(MOST_LINES).for_each(|holder| write_holder(&mut page, holder));
        if listing.holders.len() > MOST_LINES {
            page.line(format!(
                "{:>10}  {} more; give a pattern to narrow the list",
                "...",
                listing.holders.len() - MOST_LINES
            ));
        }
        if let Some(peak) = &listing.peak {
            page.gap();
            page.wrapped("", 0, &format!("Tensors and arrays peaked at {}{}.", bytes(peak.bytes), when(peak.seconds)));
            for (label, parts) in
                [("by role", &peak.by_role), ("by module", &peak.by_module), ("by line", &peak.by_line)]
            {
                Some(ledger::parts(parts, 6)).filter(|text| !text.is_empty()).inspect(|text| page.field(label, text));
            }
        }
    }
    if listings.iter().all(|listing| listing.holders.is_empty()) {
        page.wrapped("", 0, &why_none(!listings.is_empty(), pattern));
    }
    page.finish().trim_start_matches('\n').to_owned()
}

/// One list for all processes and devices, in the order of the text.
pub fn as_data(listings: &[Listing]) -> Vec<serde_json::Value> {
    let of_listing = |listing: &Listing| {
        let entry = |holder: &Listed| {
            let mut entry = serde_json::json!(holder);
            (entry["pid"], entry["rank"]) = (listing.pid.into(), listing.rank.into());
            (entry["device"], entry["seconds"]) = (listing.device.to_string().into(), listing.seconds.into());
            entry
        };
        listing.holders.iter().map(entry).collect::<Vec<_>>()
    };
    listings.iter().flat_map(of_listing).collect()
}

fn why_none(has_walk: bool, pattern: Option<&str>) -> String {
    match (has_walk, pattern) {
        (false, _) => {
            "The program's objects were never examined, so this recording names no holders; `memwhy report` says why."
                .to_owned()
        }
        (true, Some(pattern)) => format!("No holder of half a MiB or more has `{pattern}` in its path or its line."),
        (true, None) => "Nothing holds half a MiB or more.".to_owned(),
    }
}

pub fn write_holder(page: &mut Page, holder: &Listed) {
    let what = if holder.members > 1 {
        format!("{} x {}", units::count(holder.members), holder.description)
    } else {
        holder.description.clone()
    };
    let shared =
        (!holder.also_held_by.is_empty()).then(|| format!("shared with {}", units::list(&holder.also_held_by)));
    let details = [Some(what), holder.allocated_at.as_ref().map(|place| place.short()), holder.trend.clone(), shared];
    let details = details.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let lead = format!("{:>10}  {}", bytes(holder.bytes), "  ".repeat(holder.depth));
    page.with_aside(&lead, lead.len() + 2, &holder.path, &details);
}

//! What `memwhy size` prints.

use std::path::Path;

use memwhy_install::size::{Removable, Survey};
use memwhy_report::units::{self, MIB, bytes};

use super::doctor::write_commands;
use super::page::{BOLD, DIM, GREEN, Page, YELLOW, paint, plain};

const MOST_PACKAGES: usize = 15;
const MOST_ROWS: usize = 8;

pub fn survey(survey: &Survey, width: usize) -> String {
    let mut page = Page::new(width);
    let roots = units::list(survey.roots.iter().map(|root| root.display()));
    page.line(format!("{} in {}", paint(BOLD, &bytes(survey.total_bytes)), plain(&roots)));
    if let Some(removable) = &survey.removable {
        write_removable(&mut page, survey, removable);
        write_worth_trying(&mut page, survey, removable);
    }
    if let Some(cpu_build) = &survey.cpu_build {
        page.gap();
        let text = format!(
            "The run used no GPU. If it never will, PyTorch's CPU build does without {} of CUDA's libraries:",
            bytes(cpu_build.bytes)
        );
        page.wrapped("", 0, &text);
        write_commands(&mut page, &cpu_build.commands);
    }

    let packages = survey.packages.iter().map(|package| {
        let remark = match (package.removable, &package.kept_because) {
            (Some(true), _) => "can go".to_owned(),
            (_, Some(reason)) => format!("stays: {reason}"),
            _ => String::new(),
        };
        (package.bytes, format!("{} {}", package.name, package.version), remark)
    });
    write_table(&mut page, "By package", packages, MOST_PACKAGES);
    if !survey.packages.is_empty() {
        write_row(&mut page, survey.other_bytes, "in no package", "");
    }
    let libraries = survey.libraries.iter().map(|library| {
        let remark = match (library.removable, library.loaded) {
            (Some(true), _) => "can go",
            (_, Some(false)) => "not loaded, but may be",
            _ => "",
        };
        (library.bytes, short(survey, &library.path), remark.to_owned())
    });
    write_table(&mut page, "Large libraries", libraries, MOST_ROWS);
    let identical = survey.identical.iter().filter(|group| group.bytes >= MIB).map(|group| {
        let copies = units::list(group.paths[1..].iter().map(|path| short(survey, path)));
        (group.bytes, short(survey, &group.paths[0]), format!("= {copies}"))
    });
    write_table(
        &mut page,
        "Identical files, and what hard links would save (--json has the commands)",
        identical,
        MOST_ROWS,
    );
    let caches =
        survey.caches.iter().map(|cache| (cache.bytes, cache.path.display().to_string(), cache.command.clone()));
    write_table(&mut page, "Installers' caches, which can go", caches, MOST_ROWS);

    page.gap();
    survey.caveats.iter().for_each(|caveat| page.wrapped(&format!("{}: ", paint(YELLOW, "caveat")), 2, caveat));
    if survey.removable.is_none() && survey.caveats.is_empty() {
        page.line(paint(
            DIM,
            "For what a program does without: memwhy run -o FILE SCRIPT, then memwhy size --used-by FILE",
        ));
    }
    page.finish().trim_end().to_owned() + "\n"
}

fn write_removable(page: &mut Page, survey: &Survey, removable: &Removable) {
    page.gap();
    if removable.commands.is_empty() {
        return page.line("Nothing can go: the recorded run used it all, or may need it.");
    }
    let share = 100.0 * removable.bytes as f64 / survey.total_bytes.max(1) as f64;
    let headline = paint(GREEN, &format!("{} can go", bytes(removable.bytes)));
    page.line(format!("{headline} ({share:.0}%): the recorded run never imported or loaded it"));
    if !removable.packages.is_empty() {
        let total =
            survey.packages.iter().filter(|package| package.removable == Some(true)).map(|package| package.bytes).sum();
        let names = removable.packages.iter().take(MOST_ROWS).cloned();
        let more =
            removable.packages.len().checked_sub(MOST_ROWS).filter(|&more| more > 0).map(|more| format!("{more} more"));
        page.wrapped(&format!("{:>11}  ", bytes(total)), 13, &format!("packages: {}", units::list(names.chain(more))));
    }
    write_rows(
        page,
        removable.files.iter().map(|file| (file.bytes, short(survey, &file.path), String::new())),
        MOST_ROWS,
    );
    page.field(
        "why",
        "A recording shows one run. Code that it did not reach, or other hardware, may need more, so test the result.",
    );
    page.field("remove", "Nothing has been deleted. These commands do it:");
    write_commands(page, &removable.commands);
}

fn write_worth_trying(page: &mut Page, survey: &Survey, removable: &Removable) {
    let packages: Vec<_> =
        survey.packages.iter().filter(|package| removable.worth_trying.contains(&package.name)).collect();
    let total: u64 = packages.iter().map(|package| package.bytes).sum();
    if total >= MIB {
        let names = units::list(packages.iter().map(|package| &package.name));
        page.gap();
        page.wrapped("", 0, &format!(
            "Another {} is worth a try: {names}. The run did not import these, but a package that it did import tests for them. Uninstall them and see whether the program minds.",
            bytes(total)
        ));
    }
}

/// From the folder of packages, or else from the environment's.
fn short(survey: &Survey, path: &Path) -> String {
    let site = path.ancestors().find(|folder| folder.ends_with("site-packages") || folder.ends_with("dist-packages"));
    let mut bases = site.into_iter().chain(survey.roots.iter().map(|root| root.as_path()));
    bases.find_map(|base| path.strip_prefix(base).ok()).unwrap_or(path).display().to_string()
}

fn write_table(page: &mut Page, title: &str, rows: impl Iterator<Item = (u64, String, String)>, most: usize) {
    let mut rows = rows.peekable();
    if rows.peek().is_some() {
        page.gap();
        page.line(paint(BOLD, title));
        write_rows(page, rows, most);
    }
}

fn write_rows(page: &mut Page, rows: impl Iterator<Item = (u64, String, String)>, most: usize) {
    let rows: Vec<_> = rows.collect();
    let (shown, rest) = rows.split_at(if rows.len() > most + 1 { most } else { rows.len() });
    let widest = shown.iter().map(|(_, name, _)| name.chars().count()).max().unwrap_or(0);
    shown.iter().for_each(|(size, name, remark)| write_row(page, *size, &format!("{name:widest$}"), remark));
    if !rest.is_empty() {
        write_row(page, rest.iter().map(|row| row.0).sum(), &format!("{} more", rest.len()), "");
    }
}

fn write_row(page: &mut Page, size: u64, name: &str, remark: &str) {
    let remark = if remark.is_empty() { String::new() } else { paint(DIM, remark) };
    page.line(format!("{:>11}  {}  {remark}", bytes(size), plain(name)));
}

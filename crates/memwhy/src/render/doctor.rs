//! What `memwhy doctor` prints.

use memwhy_install::doctor::{Diagnosis, Fault};
use memwhy_report::Severity;

use super::page::{BLUE, BOLD, GREEN, Page, RED, paint};

pub fn diagnosis(diagnosis: &Diagnosis, width: usize) -> String {
    let mut page = Page::new(width);
    if !diagnosis.has_problem() {
        page.line(format!("{}.", paint(GREEN, "No problem found in this installation")));
    }
    diagnosis.findings.iter().for_each(|fault| write_fault(&mut page, fault));
    page.gap();
    page.field("python", &format!("{} at {}", diagnosis.python_version, diagnosis.python));
    let torch = diagnosis.torch.as_ref().zip(diagnosis.accelerator.as_ref());
    let absent = || "not installed; --python chooses another environment".to_owned();
    page.field(
        "torch",
        &torch.map_or_else(absent, |(version, accelerator)| format!("{version}, built for {accelerator}")),
    );
    page.field("driver", diagnosis.nvidia_driver.as_deref().unwrap_or("none from NVIDIA was found"));
    page.field("checked", &format!("packages: {}, native modules: {}", diagnosis.packages, diagnosis.native_modules));
    page.finish().trim_start_matches('\n').to_owned()
}

fn write_fault(page: &mut Page, fault: &Fault) {
    let (style, severity) = if fault.severity == Severity::Problem { (RED, "problem") } else { (BLUE, "note") };
    page.gap();
    page.wrapped(&format!("{}: ", paint(style, &format!("{severity}[{}]", fault.cause.name))), 2, &fault.summary);
    fault.evidence.iter().for_each(|evidence| page.field(evidence.label, &evidence.text));
    page.field("why", &fault.why);
    page.field("fix", &fault.advice);
    write_commands(page, &fault.commands);
}

/// Each on one line however long, so that it can be pasted.
pub(super) fn write_commands(page: &mut Page, commands: &[String]) {
    commands.iter().for_each(|command| page.line(format!("{:13}{}", "", paint(BOLD, command))));
}

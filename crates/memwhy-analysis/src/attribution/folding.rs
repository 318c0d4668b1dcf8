//! Makes one finding of those that are the same fault seen in two places.

use memwhy_report::Finding;

use super::size_and_place;

/// Tensors on a GPU have their graph's nodes on the host; and one call may leave memory in several native libraries.
fn is_same_fault(a: &Finding, b: &Finding) -> bool {
    let is_same_call =
        a.library.is_some() && b.library.is_some() && a.allocated_at.is_some() && a.allocated_at == b.allocated_at;
    a.keeping.is_some()
        && b.keeping.is_some()
        && (is_same_call || a.holder.is_some() && a.holder == b.holder && a.device != b.device)
}

pub fn fold(findings: &mut Vec<Finding>) {
    findings.sort_by_key(|finding| (finding.severity, std::cmp::Reverse(finding.bytes)));
    for finding in std::mem::take(findings) {
        let library = finding.library.as_ref().map_or(String::new(), |library| format!(", in {library}"));
        match findings.iter_mut().find(|graver| is_same_fault(graver, &finding)) {
            Some(graver) => graver.prove("also", size_and_place(&finding) + &library),
            None => findings.push(finding),
        }
    }
}

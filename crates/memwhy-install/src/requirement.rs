//! What one package asks of another.

use std::str::FromStr;

use memwhy_system::packages::normalise;
use pep440_rs::{Version, VersionSpecifiers};

#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    pub name: String,
    pub extras: Vec<String>,
    /// As in `>=2.1,<3`. Empty for any version.
    pub versions: String,
    /// The extra of the asking package that this belongs to.
    pub only_for_extra: Option<String>,
    /// It depends on the platform or the Python, which is not worked out.
    pub is_conditional: bool,
}

impl Requirement {
    /// From a `Requires-Dist` line: `torch[extra] (>=2.1) ; marker`.
    pub fn parse(line: &str) -> Self {
        let (wanted, marker) = line.trim().split_once(';').unwrap_or((line.trim(), ""));
        let name_ends = wanted.find(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).unwrap_or(wanted.len());
        let (name, rest) = wanted.split_at(name_ends);
        let (extras, versions) =
            rest.trim().strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", rest));
        let extra = marker.split_once("extra").and_then(|(_, rest)| rest.split(['"', '\'']).nth(1));
        Self {
            name: normalise(name),
            extras: extras.split_terminator(',').map(normalise).collect(),
            versions: if versions.contains('@') { String::new() } else { versions.replace(['(', ')', ' '], "") },
            only_for_extra: extra.map(normalise),
            is_conditional: !marker.trim().is_empty(),
        }
    }

    /// From conda's `depends`: `pytorch >=2.13.0,<2.14.0a0 cpu*`.
    pub fn parse_conda(line: &str) -> Self {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap_or_default().to_owned();
        let versions = match words.next() {
            None | Some("*") => String::new(),
            Some(bare) if bare.starts_with(|c: char| c.is_ascii_digit()) => {
                format!("=={}.*", bare.trim_end_matches(['.', '*']))
            }
            Some(range) => range.to_owned(),
        };
        Self { name, extras: Vec::new(), versions, only_for_extra: None, is_conditional: false }
    }

    /// What cannot be parsed excludes nothing. A nightly or a vendor's build passes for the release that it leads to.
    pub fn excludes(&self, version: &str) -> bool {
        let (Ok(wanted), Ok(version)) = (VersionSpecifiers::from_str(&self.versions), Version::from_str(version))
        else {
            return false;
        };
        !wanted.contains(&version) && !wanted.contains(&version.only_release())
    }

    /// As an installer takes it.
    pub fn spec(&self) -> String {
        let extras = if self.extras.is_empty() { String::new() } else { format!("[{}]", self.extras.join(",")) };
        format!("{}{extras}{}", self.name, self.versions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_requirement_is_read() {
        let plain = Requirement::parse("Torch (>=2.14.0, <3)");
        assert_eq!((plain.spec().as_str(), plain.is_conditional), ("torch>=2.14.0,<3", false));
        let marked = Requirement::parse("cuda_toolkit[cublas, cufft]==13.0.2; os_name == 'posix' and extra == 'GPU'");
        assert_eq!(marked.spec(), "cuda-toolkit[cublas,cufft]==13.0.2");
        assert_eq!(marked.only_for_extra.as_deref(), Some("gpu"));
        assert_eq!(Requirement::parse("torch @ file:///torch.whl").spec(), "torch");
        assert_eq!(Requirement::parse_conda("pytorch 2.1.* cpu*").spec(), "pytorch==2.1.*");
    }

    #[test]
    fn only_a_version_that_is_surely_outside_is_excluded() {
        let excludes = |line, version| Requirement::parse(line).excludes(version);
        assert!(excludes("torch==2.11.0", "2.12.0") && excludes("torch>=2.14", "2.11.0+cu130"));
        assert!(!excludes("torch==2.11.0", "2.11.0+cu130") && !excludes("torch>=2.6.0", "2.6.0a0+ecf3bae"));
        assert!(!excludes("torch", "2.0") && !excludes("torch>=two", "1.0") && !excludes("torch>=2", "unknown"));
    }
}

//! Sizes as the command line gives them.

use memwhy_report::units::MIB;

/// A bare number would be bytes, which is seldom what was meant.
pub fn with_unit(text: &str) -> Result<u64, &'static str> {
    let has_unit = text.trim_end().ends_with(char::is_alphabetic) || text == "0";
    let bytes = parse_size::parse_size(text).ok().filter(|&bytes| (has_unit || bytes >= MIB) && bytes < 1 << 50);
    bytes.ok_or("expected a size with its unit, such as 24GiB")
}

pub fn in_mib_or_with_unit(text: &str) -> Result<u64, &'static str> {
    text.parse::<u32>().map(|mib| u64::from(mib) * MIB).or_else(|_| with_unit(text))
}

/// `5%` as 0.05. `None` if it is no percentage.
pub fn share(text: &str) -> Option<f64> {
    text.strip_suffix('%')?.trim_end().parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0).map(|it| it / 100.0)
}

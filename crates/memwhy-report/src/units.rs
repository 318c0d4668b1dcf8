//! Quantities in words.

use memwhy_record::Device;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

pub fn bytes(count: u64) -> String {
    let scaled = |unit: u64| count as f64 / unit as f64;
    match count {
        0..1024 => format!("{count} B"),
        1024..MIB => format!("{:.0} KiB", scaled(1024)),
        _ if count < 10 * MIB => format!("{:.1} MiB", scaled(MIB)),
        _ if count < 1000 * MIB => format!("{:.0} MiB", scaled(MIB)),
        _ => format!("{:.1} GiB", scaled(GIB)),
    }
}

/// What follows a size: `of RAM`, `on cuda:0`.
pub fn in_place(device: Device) -> String {
    if device == Device::HOST { "of RAM".to_owned() } else { format!("on {device}") }
}

pub fn signed_bytes(count: i64) -> String {
    format!("{}{}", if count < 0 { "-" } else { "" }, bytes(count.unsigned_abs()))
}

/// In the shortest period over which it comes to a MiB.
pub fn rate(bytes_per_second: f64) -> String {
    let periods = [(1.0, "second"), (60.0, "minute")];
    let (seconds, name) =
        periods.into_iter().find(|(seconds, _)| bytes_per_second * seconds >= MIB as f64).unwrap_or((3600.0, "hour"));
    format!("{} per {name}", bytes((bytes_per_second * seconds) as u64))
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} minutes", seconds / 60.0),
        ..172_800.0 => format!("{:.0} hours", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

/// With commas between thousands.
pub fn count(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}

/// `a`, `a and b`, `a, b and c`.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_take_the_unit_that_suits_them() {
        assert_eq!(
            [5, 2048, 3 * MIB / 2, 250 * MIB, 1010 * MIB].map(bytes),
            ["5 B", "2 KiB", "1.5 MiB", "250 MiB", "1.0 GiB"]
        );
        assert_eq!([3e6, 1e5, 1e3].map(rate), ["2.9 MiB per second", "5.7 MiB per minute", "3.4 MiB per hour"]);
        assert_eq!([2.04, 600.0, 36_000.0].map(duration), ["2.0 s", "10 minutes", "10 hours"]);
        assert_eq!((count(1_002_030), list([1, 2, 3])), ("1,002,030".to_owned(), "1, 2 and 3".to_owned()));
    }
}

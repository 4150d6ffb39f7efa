//! Numbers as people read them.

use std::time::{Duration, UNIX_EPOCH};

use crate::recording::{MILLISECOND, SECOND};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}

pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub fn time(nanoseconds: u64) -> String {
    match nanoseconds {
        ..MILLISECOND => format!("{} µs", nanoseconds.div_ceil(1000)),
        MILLISECOND..999_500_000 => {
            let milliseconds = nanoseconds as f64 / MILLISECOND as f64;
            let three_digits = 10f64.powi(2 - milliseconds.log10() as i32);
            format!("{} ms", (milliseconds * three_digits).round() / three_digits)
        }
        _ => format!("{:.2} s", nanoseconds as f64 / SECOND as f64),
    }
}

pub fn rough_time(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h", seconds / 3600),
    }
}

pub fn bytes(bytes: u64) -> String {
    match bytes {
        ..KIB => format!("{bytes} B"),
        KIB..MIB => format!("{} KiB", bytes / KIB),
        MIB..GIB => format!("{} MiB", bytes / MIB),
        _ => format!("{:.1} GiB", bytes as f64 / GIB as f64),
    }
}

/// A little is not rounded to nothing.
pub fn percent(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        share if part > 0 && share <= 0.5 => "under 1%".into(),
        share => format!("{share:.0}%"),
    }
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / SECOND as f64
}

/// In UTC, from nanoseconds since the Unix epoch.
pub fn wall_clock(unix_time: u64) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(unix_time)).to_string()
}

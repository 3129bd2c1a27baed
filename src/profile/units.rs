//! Figures and names, as every report spells them.

use std::time::Duration;

use bytesize::ByteSize;

pub(super) const UNKNOWN: &str = "-";

/// At least three significant digits, and no exponent.
pub(super) fn number(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 4.0) } else { 0.0 };
    format!("{value:.0$}", decimals as usize)
}

/// Milliseconds, with decimals that line up in a column.
pub(super) fn ms_column(time: Duration) -> String {
    format!("{:.4}", time.as_secs_f64() * 1e3)
}

pub(super) fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{} s", number(seconds)),
        seconds => format!("{} ms", number(seconds * 1e3)),
    }
}

/// A rate with its SI prefix: `4.21 TB/s`.
pub(super) fn rate(value: Option<f64>, unit: &str) -> String {
    let Some(value) = value.filter(|&value| value > 0.0) else { return UNKNOWN.into() };
    let power = ((value * 1.0005).log10() / 3.0).clamp(0.0, 5.0) as usize;
    let prefix = ["", "k", "M", "G", "T", "P"][power];
    format!("{} {prefix}{unit}", number(value / 1e3f64.powi(power as i32))).trim_end().to_owned()
}

pub(super) fn percent(share: f64) -> String {
    match share * 100.0 {
        tiny if tiny > 0.0 && tiny < 0.05 => "<0.1%".into(),
        small @ ..9.95 => format!("{small:.1}%"),
        percent => format!("{percent:.0}%"),
    }
}

pub(super) fn bytes(count: Option<u64>) -> String {
    or_unknown(count.map(ByteSize))
}

pub(super) fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or(UNKNOWN.into(), |value| value.to_string())
}

/// `text` with whatever could steer a terminal, or reorder a line, spelled out.
pub(super) fn printable(text: &str) -> String {
    let steers = |letter: char| {
        letter.is_control()
            || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let spell =
        |it: char| if steers(it) { it.escape_default().collect() } else { String::from(it) };
    text.chars().map(spell).collect()
}

/// The first of many names.
pub(super) fn some_of(names: &[String], most: usize, join: &str) -> String {
    match names.split_at_checked(most) {
        Some((first, rest)) if rest.len() > 1 => {
            format!("{} and {} more", first.join(join), rest.len())
        }
        _ => names.join(join),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        let times = [6_738_000, 73_600, 48].map(|micros| time(Duration::from_micros(micros)));
        assert_eq!(times, ["6.74 s", "73.6 ms", "0.0480 ms"]);
        let rates = [4.3e12, 999.9e9, 12.0, 0.0].map(|value| rate(Some(value), "B/s"));
        assert_eq!(rates, ["4.30 TB/s", "1.000 TB/s", "12.0 B/s", "-"]);
        assert_eq!([0.0, 1e-5, 0.031, 0.86].map(percent), ["0.0%", "<0.1%", "3.1%", "86%"]);
    }
}

//! Versions of sources, and the ranges that recipes test them with.

use std::cmp::Ordering;

use serde::Deserialize;

/// The leading numbers of a version: `6.0+git2023` has 6 and 0.
pub fn numbers(version: &str) -> Vec<u64> {
    let version = version.trim().trim_start_matches('v');
    let end = version.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(version.len());
    version[..end].split('.').map_while(|part| part.parse().ok()).collect()
}

/// Bounds that must all hold. Each compares as many numbers as it spells out, so `<=7.0` admits 7.0.2.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Range {
    written: String,
    bounds: Vec<(&'static [Ordering], Vec<u64>)>,
}

impl Range {
    pub fn contains(&self, version: &str) -> bool {
        let actual = numbers(version);
        self.bounds.iter().all(|(allowed, bound)| {
            let padded = actual.iter().chain(std::iter::repeat(&0)).take(bound.len());
            allowed.contains(&padded.cmp(bound))
        })
    }
}

impl std::fmt::Display for Range {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.written)
    }
}

impl serde::Serialize for Range {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl TryFrom<String> for Range {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        use Ordering::{Equal, Greater, Less};
        let parse = |bound: &str| {
            let (operator, version) = bound.split_at(bound.find(|c: char| c.is_ascii_digit())?);
            let allowed: &[Ordering] = match operator.trim() {
                "" | "=" | "==" => &[Equal],
                "!=" => &[Less, Greater],
                "<" => &[Less],
                "<=" => &[Less, Equal],
                ">" => &[Greater],
                ">=" => &[Greater, Equal],
                _ => return None,
            };
            let parts = version.trim().trim_end_matches(".*").split('.').map(|part| part.parse().ok());
            Some((allowed, parts.collect::<Option<_>>()?))
        };
        match written.split(',').map(parse).collect() {
            Some(bounds) => Ok(Self { written, bounds }),
            None => Err(format!("`{written}` is not a version range such as `>=6.1, <7`")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(range: &str, version: &str) -> bool {
        Range::try_from(range.to_owned()).unwrap().contains(version)
    }

    #[test]
    fn bounds_compare_as_many_numbers_as_they_spell() {
        assert!(holds(">=6.1, <7", "6.4.3") && !holds(">=6.1, <7", "7.0.0") && !holds(">=6.1, <7", "6.0+git2023"));
        assert!(holds("=7.0", "7.0.2") && holds("<=7.0", "7.0.2") && !holds(">7.0", "7.0.2"));
        assert!(holds(">=7.9", "7.10") && holds(">=20.0.0", "20") && holds("20.*", "20.0.0git"));
    }

    #[test]
    fn malformed_ranges_are_refused() {
        for range in ["", "~7", ">=6 <7", "seven", "7.x"] {
            assert!(Range::try_from(range.to_owned()).is_err(), "{range}");
        }
    }

    #[test]
    fn exactly_one_of_less_equal_and_greater_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut version = || (0..random.usize(1..4)).map(|_| random.u8(0..3).to_string()).collect::<Vec<_>>().join(".");
        for _ in 0..2000 {
            let (bound, actual) = (version(), version());
            let [less, equal, greater, at_least] =
                ["<", "=", ">", ">="].map(|op| holds(&format!("{op}{bound}"), &actual));
            assert_eq!(less as u8 + equal as u8 + greater as u8, 1, "{actual} against {bound}");
            assert_eq!(at_least, !less);
        }
    }
}

//! Counts and lists, in English.

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as "brokers 1, 2 and 3". There is at least one.
pub(super) fn brokers(ids: &[impl ToString]) -> String {
    match &Vec::from_iter(ids.iter().map(ToString::to_string))[..] {
        [others @ .., last] if !others.is_empty() => {
            format!("brokers {} and {last}", others.join(", "))
        }
        only => format!("broker {}", only.concat()),
    }
}

//! Where Ottla knowingly answers otherwise than Kafka. `docs/compatibility.md` gives the reasons.

/// One field of one reply on which the brokers disagree.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mismatch {
    pub(crate) case: &'static str,
    pub(crate) step: String,
    pub(crate) path: String,
    pub(crate) ottla: String,
    pub(crate) kafka: String,
}

pub(crate) struct Difference {
    /// The first cell of its row in `docs/compatibility.md`.
    pub(crate) name: &'static str,
    pub(crate) explains: fn(&Mismatch) -> bool,
}

pub(crate) const KNOWN: &[Difference] = &[];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_exactly_the_known_differences() {
        let manual = include_str!("../../../../docs/compatibility.md");
        let section =
            manual.split("\n## ").find(|section| section.starts_with("Known differences"));
        let rows = section.unwrap().lines().filter_map(|line| line.strip_prefix("| ")).skip(1);
        let documented: Vec<_> = rows.filter_map(|row| row.split(" |").next()).collect();
        assert_eq!(documented, KNOWN.iter().map(|difference| difference.name).collect::<Vec<_>>());
    }
}

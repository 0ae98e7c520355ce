//! Holds a topic against its producers' ledgers.

use std::fmt;

use anyhow::{Context, Result, ensure};

use super::PARTITIONS;
use super::producer::Producer;
use crate::batch::Record;

/// Counts of records.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Findings {
    /// Acknowledged, and where the acknowledgement said.
    pub(super) kept: u64,
    /// Acknowledged, and not in the log.
    pub(super) lost: u64,
    /// In the log, though the crash came before the acknowledgement.
    pub(super) unacknowledged: u64,
}

impl fmt::Display for Findings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kept, lost, unacknowledged } = self;
        write!(
            formatter,
            "{kept} acknowledged records kept, {lost} lost; {unacknowledged} others kept"
        )
    }
}

/// Fails on a record that is repeated, out of order, damaged, moved or never sent.
pub(super) fn audit(
    mut read: impl FnMut(i32) -> Result<Vec<Record>>,
    topic: &str,
    producers: &[Producer],
) -> Result<Findings> {
    let mut findings = Findings::default();
    for partition in 0..PARTITIONS {
        read(partition)
            .and_then(|log| findings.add(partition, &log, producers))
            .with_context(|| format!("in {topic}-{partition}"))?;
    }
    Ok(findings)
}

impl Findings {
    fn add(&mut self, partition: i32, log: &[Record], producers: &[Producer]) -> Result<()> {
        // For each producer, the offset of each of its sequence numbers.
        let mut places = vec![Vec::new(); producers.len()];
        for Record { offset, value, .. } in log {
            let owner = producers.iter().position(|one| value.starts_with(&one.id.to_be_bytes()));
            let owner = owner.with_context(|| format!("no producer sent offset {offset}"))?;
            let (producer, due) = (&producers[owner], places[owner].len() as i32);
            ensure!(
                *value == producer.value(partition, due),
                "offset {offset} should be record {due} of producer {}, but starts with {:02x?}",
                producer.id,
                &value[..value.len().min(16)],
            );
            places[owner].push(*offset);
        }

        let mut kept = 0;
        for (producer, places) in producers.iter().zip(places) {
            let here =
                producer.acknowledged.iter().filter(|(batch, _)| batch.partition == partition);
            for (batch, offset) in here {
                let Some(found) =
                    places.get(batch.sequence as usize..(batch.sequence + batch.count) as usize)
                else {
                    self.lost += batch.count as u64;
                    continue;
                };
                ensure!(
                    found.iter().copied().eq(*offset..offset + i64::from(batch.count)),
                    "{batch:?} of producer {} was acknowledged at {offset}, but is at {found:?}",
                    producer.id,
                );
                kept += batch.count as u64;
            }
        }
        self.kept += kept;
        self.unacknowledged += log.len() as u64 - kept;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crash::producer::Batch;

    /// Audits a log of these sequence numbers, of which 0 and 1 were acknowledged at `offset`.
    fn audit_of(sequences: &[i32], offset: i64) -> Result<Findings> {
        let mut producer = Producer::new(7, 20, 1);
        producer.acknowledged.insert((Batch { partition: 0, sequence: 0, count: 2 }, offset));
        let record = |(offset, &sequence)| Record {
            offset,
            timestamp: 0,
            value: producer.value(0, sequence).into(),
        };
        let log: Vec<_> = (0..).zip(sequences).map(record).collect();
        let mut findings = Findings::default();
        findings.add(0, &log, &[producer]).map(|()| findings)
    }

    #[test]
    fn a_record_in_doubt_may_be_kept() -> Result<()> {
        assert_eq!(audit_of(&[0, 1, 2], 0)?, Findings { kept: 2, lost: 0, unacknowledged: 1 });
        Ok(())
    }

    #[test]
    fn a_missing_acknowledged_batch_is_counted_as_lost() -> Result<()> {
        assert_eq!(audit_of(&[], 0)?, Findings { kept: 0, lost: 2, unacknowledged: 0 });
        Ok(())
    }

    #[test]
    fn a_repeat_a_gap_and_a_wrong_offset_are_errors() {
        assert!(audit_of(&[0, 1, 0, 1], 0).is_err());
        assert!(audit_of(&[0, 1, 3], 0).is_err());
        assert!(audit_of(&[0, 1], 2).is_err());
    }
}

//! A compacted topic whose keys are written and deleted, and what its replicas then hold.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::join_all;
use madsim::task::spawn;
use madsim::time::sleep;
use ottla_client::{ProducerConfig, ProducerRecord, Receipt};
use ottla_wire::{Compression, Records};

use crate::history::{Description, Event, Partition, Table, TableEvent, Topic};
use crate::time::demand_none;
use crate::{Dice, Node, World};

pub(super) const TABLE: Partition =
    Partition { topic: Topic { number: 201, generation: 0 }, index: 0 };

pub(super) fn draw(dice: &mut Dice) -> Description {
    let settings = [
        ("cleanup.policy", "compact".to_owned()),
        ("internal.segment.bytes", dice.scale(1024..=8192).to_string()),
        ("index.interval.bytes", dice.scale(16..=1024).to_string()),
        ("delete.retention.ms", dice.scale(0..=500).to_string()),
        ("max.compaction.lag.ms", dice.scale(512..=2000).to_string()),
        ("min.cleanable.dirty.ratio", dice.pick(&["0", "0.5"]).to_owned()),
    ];
    Description {
        partitions: 1,
        settings: settings.map(|(name, value)| (name.to_owned(), value)).into(),
    }
}

pub(super) async fn keep_writing(world: World) {
    let mut dice = world.dice();
    let compression = dice.pick(&[Compression::None, Compression::None, Compression::Lz4]);
    let config = ProducerConfig {
        compression,
        batch_bytes: 512,
        create_topics: false,
        ..Default::default()
    };
    let (producer, keys) = (world.client().await.producer(config), dice.scale(4..=255) as u8);
    let record = |world: &World, event| world.record(Event::Table { partition: TABLE, event });
    let mut outcomes = Vec::new();
    for serial in (0u32..).take_while(|_| !world.is_healed()) {
        let (key, is_tombstone) = (dice.range(0..keys), dice.chance(0.25));
        record(&world, TableEvent::Sent { serial, key, is_tombstone });
        let mut sent = ProducerRecord::new(TABLE.topic.name(), serial.to_be_bytes().to_vec())
            .with_key(vec![key]);
        sent.value.take_if(|_| is_tombstone);
        let (delivery, world) = (producer.send(sent).await, world.clone());
        outcomes.push(spawn(async move {
            if let Ok(Receipt { offset: Some(offset), .. }) = async { delivery?.await }.await {
                record(&world, TableEvent::Acknowledged { serial, offset });
            }
        }));
        if dice.chance(0.3) {
            sleep(dice.millis(1..=100)).await;
        }
    }
    join_all(outcomes).await;
}

/// Waits until every replica's files are compacted to the end, and records what they hold.
pub(crate) async fn audit_table(world: &World) {
    let Some(topic) = world.image().topic(&TABLE.topic.name()).cloned() else { return };
    // A write whose outcome is unknown may still be on its way.
    sleep(Duration::from_secs(5)).await;
    for node in topic.partitions[0].replicas.iter().map(|id| world.node(*id)) {
        demand_none("the table to be compacted", || read(world, &node).err()).await;
        let table = read(world, &node).expect("it has just been read");
        world.record(Event::Table { partition: TABLE, event: TableEvent::Held(table) });
    }
}

fn read(world: &World, node: &Node) -> Result<Table, String> {
    let (mut table, mut seen, mut end) = (Table::new(), BTreeSet::new(), Default::default());
    for path in node.segments(TABLE) {
        let mut bytes =
            Bytes::copy_from_slice(node.disk().contents(&path).expect("it was just listed"));
        while !bytes.is_empty() {
            let records = Records::new(&bytes).map_err(|error| format!("{path:?}: {error}"))?;
            bytes.advance(records.header().len);
            end = records.header().next_offset();
            for record in records.map(|record| record.expect("its checksum is right")) {
                let key = record.key.expect("a compacted topic takes no record without one")[0];
                if !seen.insert(key) {
                    return Err(format!(
                        "node {} has key {key} again at offset {}",
                        node.id(),
                        record.offset
                    ));
                }
                table.extend(record.value.map(|mut value| (key, (record.offset, value.get_u32()))));
            }
        }
    }
    let view = world.replica(node, TABLE).filter(|view| view.end == end);
    view.map(|_| table).ok_or_else(|| format!("node {}'s files end at {end}", node.id()))
}

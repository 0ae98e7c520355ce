//! A compacted topic whose keys are written and deleted, and what its replicas then hold.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::join_all;
use madsim::task::{JoinHandle, spawn, spawn_local};
use madsim::time::sleep;
use ottla_client::{
    ConsumerConfig, Error, OffsetQuery, Producer, ProducerConfig, ProducerRecord, Seek,
};
use ottla_wire::{Compression, Offset, Record, Records};

use super::reader::address;
use crate::history::{Description, Event, Partition, Table, TableEvent, Topic};
use crate::time::demand_none;
use crate::{Dice, Node, Operator, World};

pub const TABLE: Partition = Partition { topic: Topic { number: 201, generation: 0 }, index: 0 };

/// Writes and deletes the keys of [`TABLE`].
pub struct TableWriter {
    world: World,
    producer: Producer,
    serial: u32,
}

impl TableWriter {
    /// Creates the topic, with these settings beside its policy.
    pub async fn create(
        world: &World,
        settings: &[(&str, String)],
        config: ProducerConfig,
    ) -> Self {
        let settings = settings.iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
        let settings = settings.chain([("cleanup.policy".to_owned(), "compact".to_owned())]);
        let description = Description { partitions: 1, settings: settings.collect() };
        Operator::new(world).create(TABLE.topic, description).await;
        // Whatever reads or writes every topic would not know what to make of this one.
        world.set_topic(TABLE.topic, None);
        let config = ProducerConfig { batch_bytes: 512, create_topics: false, ..config };
        TableWriter {
            world: world.clone(),
            producer: world.client().await.producer(config),
            serial: 0,
        }
    }

    /// The task says whether the write was acknowledged.
    pub async fn send(&mut self, key: u8, is_tombstone: bool) -> JoinHandle<bool> {
        let (world, serial) = (self.world.clone(), self.serial);
        self.serial += 1;
        let record = move |event| world.record(Event::Table { partition: TABLE, event });
        record(TableEvent::Sent { serial, key, is_tombstone });
        let mut sent = ProducerRecord::new(TABLE.topic.name(), serial.to_be_bytes().to_vec())
            .with_key(vec![key]);
        sent.value.take_if(|_| is_tombstone);
        let delivery = self.producer.send(sent).await;
        spawn(async move {
            let offset = async { delivery?.await }.await.ok().and_then(|receipt| receipt.offset);
            offset.inspect(|&offset| record(TableEvent::Acknowledged { serial, offset })).is_some()
        })
    }
}

/// Creates the topic, and then writes until the faults are over.
pub(super) async fn start_writing(world: World) -> JoinHandle<()> {
    let mut dice = world.dice();
    let settings = [
        ("internal.segment.bytes", dice.scale(1024..=8192).to_string()),
        ("index.interval.bytes", dice.scale(16..=1024).to_string()),
        ("delete.retention.ms", dice.scale(0..=500).to_string()),
        ("max.compaction.lag.ms", dice.scale(128..=2000).to_string()),
        ("min.cleanable.dirty.ratio", dice.pick(&["0.0", "0.5"]).to_owned()),
    ];
    let compression = dice.pick(&[Compression::None, Compression::None, Compression::Lz4]);
    let config = ProducerConfig { compression, ..Default::default() };
    let writer = TableWriter::create(&world, &settings, config).await;
    spawn_local(keep_writing(world, writer, dice))
}

async fn keep_writing(world: World, mut writer: TableWriter, mut dice: Dice) {
    let (keys, mut outcomes) = (dice.scale(4..=255) as u8, Vec::new());
    while !world.is_healed() {
        outcomes.push(writer.send(dice.range(0..keys), dice.chance(0.25)).await);
        if dice.chance(0.3) {
            sleep(dice.millis(1..=100)).await;
        }
    }
    join_all(outcomes).await;
}

/// Waits until every replica's files are compacted to the end, and records what they hold and
/// what a consumer reads.
pub async fn audit_table(world: &World) {
    let Some(topic) = world.image().topic(&TABLE.topic.name()).cloned() else { return };
    // A write whose outcome is unknown may still be on its way.
    sleep(Duration::from_secs(5)).await;
    for node in topic.partitions[0].replicas.iter().map(|id| world.node(*id)) {
        demand_none("the table to be compacted", || read(world, &node).err()).await;
        let table = read(world, &node).expect("it has just been read");
        world.record(Event::Table { partition: TABLE, event: TableEvent::Held(table) });
    }
    let table = loop {
        match consume(world).await {
            Ok(table) => break table,
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    };
    world.record(Event::Table { partition: TABLE, event: TableEvent::Held(table) });
}

/// What a consumer makes of the topic, in fetches so small that some find only what has gone.
async fn consume(world: &World) -> Result<Table, Error> {
    let (client, partition) = (world.client().await, address(TABLE));
    let end = client.admin().list_offset(&partition, OffsetQuery::Latest).await?;
    let max_partition_bytes = world.dice().scale(32..=4096) as i32;
    let mut consumer =
        client.consumer(ConsumerConfig { max_partition_bytes, ..Default::default() });
    consumer.assign(partition.clone(), Seek::Offset(Offset(0)));
    let mut table = Table::new();
    while consumer.position(&partition) < end.map(|end| end.offset) {
        for record in consumer.poll(Duration::from_millis(200)).await? {
            let key = record.key.expect("a compacted topic takes no record without one")[0];
            match record.value {
                Some(mut value) => table.insert(key, (record.offset, value.get_u32())),
                None => table.remove(&key),
            };
        }
    }
    Ok(table)
}

/// The records in a replica's files, and the offset at which those end.
pub fn stored_rows(node: &Node) -> Result<(Vec<Record>, Offset), String> {
    let (mut rows, mut end) = (Vec::new(), Offset(0));
    for path in node.segments(TABLE) {
        let mut bytes =
            Bytes::copy_from_slice(node.disk().contents(&path).expect("it was just listed"));
        while !bytes.is_empty() {
            let records = Records::new(&bytes).map_err(|error| format!("{path:?}: {error}"))?;
            bytes.advance(records.header().len);
            end = records.header().next_offset();
            rows.extend(records.map(|record| record.expect("its checksum is right")));
        }
    }
    Ok((rows, end))
}

fn read(world: &World, node: &Node) -> Result<Table, String> {
    let ((rows, end), id) = (stored_rows(node)?, node.id());
    let (mut table, mut seen) = (Table::new(), BTreeSet::new());
    for Record { key, value, offset, .. } in rows {
        let key = key.expect("a compacted topic takes no record without one")[0];
        if !seen.insert(key) {
            return Err(format!("node {id} has key {key} again at offset {offset}"));
        }
        table.extend(value.map(|mut value| (key, (offset, value.get_u32()))));
    }
    let view = world.replica(node, TABLE).filter(|view| view.end == end);
    view.map(|_| table).ok_or_else(|| format!("node {id}'s files end at {end}"))
}

//! Fills a node's disk, and checks that this is a pause and not a failure.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError;

use super::image::Image;
use crate::{Launch, Node, batch, wait};

const DISK_MIB: u64 = 256;
const RECORD_BYTES: usize = 16 << 10;

/// Of a batch that is journalled, and of one that may go straight to its segment.
const BATCH_RECORDS: [i64; 2] = [1, 40];

/// The topics that are there to be deleted: one whole, and the records of the other.
const DOOMED: &str = "doomed";
const TRIMMED: &str = "trimmed";
const BALLAST_RECORDS: i64 = 1500;

const GROWING: &str = "growing";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Filler {
    Producer,
    /// Another program's file, which takes the last free byte.
    Outsider,
}

/// Fills a disk in each way, with and without a restart while it is full. Needs root.
pub fn run() -> Result<()> {
    for filler in [Filler::Producer, Filler::Outsider] {
        for restart in [false, true] {
            let case =
                format!("filled by {filler:?}, {} restart", if restart { "with a" } else { "no" });
            let mut trial = Trial::new(filler)?;
            if let Err(error) = trial.run(restart) {
                eprintln!("The log of the last node to start:\n{}", trial.node.process.log()?);
                return Err(error.context(case));
            }
            eprintln!("{case}: passed");
        }
    }
    Ok(())
}

struct Trial {
    filler: Filler,
    /// Dropped before the image, which cannot be unmounted under it.
    node: Node,
    image: Image,
    producer: i64,
}

/// A topic of one partition, in which each record's value follows from its offset.
struct Log {
    topic: &'static str,
    acknowledged: i64,
    batches: usize,
}

impl Trial {
    fn new(filler: Filler) -> Result<Self> {
        let image = Image::mount(DISK_MIB)?;
        let launch = Launch::new()?.quiet().set("log.dirs", image.path().join("data").display());
        let node = launch.set("log.segment.bytes", 2 << 20).set("num.shards", 2).start()?;
        Ok(Self { filler, producer: node.connect()?.init_producer()?, node, image })
    }

    fn run(&mut self, restart: bool) -> Result<()> {
        let [mut doomed, mut trimmed, mut growing] =
            [DOOMED, TRIMMED, GROWING].map(|topic| Log { topic, acknowledged: 0, batches: 0 });
        for log in [&mut doomed, &mut trimmed, &mut growing] {
            self.node.connect()?.create_topic(log.topic, 1, &[])?;
            while log.acknowledged < BALLAST_RECORDS {
                ensure!(self.append(log)?, "the disk was full before the test began");
            }
        }

        self.fill(&mut growing)?;
        if restart {
            let status = self.node.process.terminate()?;
            ensure!(status.success(), "SIGTERM on a full disk ended the node with {status}");
            self.take_free_space()?;
            self.node = self.node.launch.start().context("cannot restart on a full disk")?;
        }
        for log in [&doomed, &trimmed, &growing] {
            self.check(log, 0).context("cannot read from a full disk")?;
        }

        let kept_from = trimmed.acknowledged - 10;
        self.take_free_space()?;
        let trimming = self.node.connect()?.delete_records(TRIMMED, 0, kept_from);
        trimming.context("cannot delete records on a full disk")?;
        self.take_free_space()?;
        self.node
            .connect()?
            .delete_topic(DOOMED)
            .context("cannot delete a topic on a full disk")?;
        if self.filler == Filler::Outsider {
            fs::remove_file(self.outside_file())?;
        }
        for _ in 0..4 {
            wait::until("writes to resume", || self.append(&mut growing))?;
        }

        // Nothing that was said while the disk was full may have rested on memory alone.
        self.node.process.kill()?;
        self.node = self.node.launch.start()?;
        ensure!(self.node.connect()?.topics()? == [GROWING, TRIMMED], "the deleted topic is back");
        self.check(&trimmed, kept_from)?;
        self.check(&growing, 0)
    }

    fn fill(&self, log: &mut Log) -> Result<()> {
        self.take_free_space()?;
        while self.append(log)? {
            let acknowledged_mib = (log.acknowledged as u64 * RECORD_BYTES as u64) >> 20;
            ensure!(acknowledged_mib <= DISK_MIB, "more was acknowledged than the disk can hold");
            self.take_free_space()?;
        }
        eprintln!("refused a producer with {} KiB free", self.image.free_bytes()? >> 10);
        Ok(())
    }

    /// Sends the log's next batch, and says whether it was taken. It may be refused only for now.
    fn append(&self, log: &mut Log) -> Result<bool> {
        wait::ensure_not_interrupted()?;
        let offsets = log.acknowledged..log.acknowledged + BATCH_RECORDS[log.batches % 2];
        let mut batch = batch::build(&offsets.clone().map(value).collect::<Vec<_>>());
        batch::stamp(&mut batch, self.producer, offsets.start as i32);
        match self.node.connect()?.produce(log.topic, 0, &batch) {
            Ok(offset) if offset == offsets.start => {
                log.acknowledged = offsets.end;
                log.batches += 1;
                Ok(true)
            }
            Ok(offset) => bail!("the batch for offset {} was put at {offset}", offsets.start),
            Err(error) if error.downcast_ref().is_some_and(ResponseError::is_retriable) => {
                Ok(false)
            }
            Err(error) => {
                Err(error.context("a producer got something other than a retriable error"))
            }
        }
    }

    /// A batch that was refused with a retriable error may be in the log all the same.
    fn check(&self, log: &Log, from: i64) -> Result<()> {
        let records = self.node.connect()?.read(log.topic, 0)?;
        let offsets = records.iter().map(|record| record.offset);
        ensure!(
            offsets.take_while(|&offset| offset < log.acknowledged).eq(from..log.acknowledged),
            "{} has {} records, and not those from {from} to {}",
            log.topic,
            records.len(),
            log.acknowledged,
        );
        let wrong = records.iter().find(|record| record.value != value(record.offset));
        wrong.map_or(Ok(()), |record| bail!("{} is wrong at offset {}", log.topic, record.offset))
    }

    /// Lets the outsider, if there is one, write until not one more block can be had.
    fn take_free_space(&self) -> Result<()> {
        if self.filler != Filler::Outsider {
            return Ok(());
        }
        let mut file = File::options().create(true).append(true).open(self.outside_file())?;
        for size in [1 << 20, 4096] {
            let block = vec![0; size];
            let error = loop {
                if let Err(error) = file.write_all(&block) {
                    break error;
                }
            };
            ensure!(error.kind() == ErrorKind::StorageFull, "cannot fill the disk: {error}");
            // This gives back the blocks that ext4 had set aside for delayed allocation.
            file.sync_all()?;
        }
        Ok(())
    }

    fn outside_file(&self) -> PathBuf {
        self.image.path().join("outsider")
    }
}

fn value(offset: i64) -> Vec<u8> {
    offset.to_be_bytes().repeat(RECORD_BYTES / 8)
}

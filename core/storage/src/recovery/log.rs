//! The third step of recovery: bring one log from its checkpoint to the end of its files.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

use bytes::Bytes;
use ottla_machine::{DiskError, FilePath, WriteMode, probe};
use ottla_wire::{BatchHeader, LeaderEpoch, Offset, Timestamp};

use super::survey::{Folder, Origin};
use super::{RecoveredLog, Recovery, StartError, with_room};
use crate::checkpoint::Saved;
use crate::compaction::swap;
use crate::contents::Contents;
use crate::layout::SegmentFile;
use crate::log::Stage;
use crate::scan::{Cursor, Interest, Scan, Visitor, WINDOW_BYTES};
use crate::segment::Segment;
use crate::{Epochs, Ledger, LogSpec, limits};

/// Gives the log, and the files that must be synced before it is checkpointed.
pub(super) async fn restore<L: Ledger>(
    recovery: &Recovery<'_>,
    folder: Folder<L>,
) -> Result<(RecoveredLog<L>, Vec<FilePath>), StartError> {
    let path = folder.path(recovery);
    let Folder { spec, id, directory, origin, mut contents, mut durable, watermark } = folder;
    let (lens, to_sync) = Default::default();
    let mut files = Files { recovery, spec: &spec, path, watermark, lens, to_sync };
    if origin != Origin::Missing && files.list().await? {
        swap::recover(recovery.io.disk(), &files.path, contents.as_mut()).await?;
        files.list().await?;
    }
    if origin == Origin::Moved && contents.is_none() {
        durable = durable.max(files.bases().next_back().unwrap_or_default());
    }
    let first = files.bases().next().map_or(spec.start, |base| base.min(spec.start));
    let mut checkpointed = contents.unwrap_or_else(|| Contents::new(first));
    checkpointed.drop_segments(spec.start, Offset(i64::MAX));

    let extended = match origin {
        Origin::Missing => Err("its folder is gone".to_owned()),
        _ => files.extend(checkpointed.clone(), durable).await?,
    };
    let contents = match extended {
        Ok(contents) => contents,
        Err(damage) if recovery.accept_loss => {
            tracing::warn!("{:?} is damaged: {damage}; going on with what is whole", files.path);
            files.salvage(checkpointed.ledger, durable).await?
        }
        Err(damage) => {
            probe!("log is damaged at start-up");
            let first = if spec.has_peers { "unless a peer refills it, " } else { "" };
            tracing::error!(
                "{:?} is offline: {damage}; {first}restore it and restart, or start once with \
                 --accept-loss to go on with what is whole",
                files.path
            );
            // What the journal held has been replayed, and is not to be lost as well.
            let from = checkpointed.active().base;
            let to_sync = files.paths_from(from);
            let saved = Saved { id, contents: checkpointed, durable, watermark };
            return Ok((RecoveredLog { spec, directory, saved, stage: Stage::Damaged }, to_sync));
        }
    };
    if origin != Origin::Checkpointed {
        let write = async || id.write(recovery.io.disk(), &files.path).await;
        let written = with_room(recovery.io, write).await?;
        files.to_sync.extend(written);
    }
    let saved = Saved::new(id, files.tidy(contents).await?, watermark);
    let to_sync = files.to_sync;
    Ok((RecoveredLog { spec, directory, saved, stage: Stage::Open }, to_sync))
}

/// The files in one log's folder.
struct Files<'a> {
    recovery: &'a Recovery<'a>,
    spec: &'a LogSpec,
    path: PathBuf,
    watermark: Offset,
    lens: BTreeMap<(Offset, SegmentFile), u64>,
    to_sync: Vec<FilePath>,
}

impl Files<'_> {
    /// Says whether compaction has left any.
    async fn list(&mut self) -> Result<bool, DiskError> {
        let entries = self.recovery.io.disk().list(self.path.as_path()).await?;
        let named =
            entries.iter().filter_map(|file| Some((SegmentFile::parse(&file.name)?, file.len)));
        self.lens = named.collect();
        Ok(entries.iter().any(|file| swap::is_of_a_swap(&file.name)))
    }

    fn len(&self, base: Offset, file: SegmentFile) -> u64 {
        self.lens.get(&(base, file)).copied().unwrap_or(0)
    }

    fn bases(&self) -> impl DoubleEndedIterator<Item = Offset> {
        self.lens.keys().filter(|(_, file)| *file == SegmentFile::Log).map(|(base, _)| *base)
    }

    /// The segments from this base on, and the folder if there are any.
    fn paths_from(&self, from: Offset) -> Vec<FilePath> {
        let bases = self.bases().filter(|base| *base >= from);
        let mut paths: Vec<_> =
            bases.map(|base| SegmentFile::Log.path(&self.path, base).into()).collect();
        if !paths.is_empty() {
            paths.push(self.path.as_path().into());
        }
        paths
    }

    /// Adds the batches that follow the checkpoint, up to the first that is not whole. Says what
    /// is wrong if that leaves the log short of what was durable.
    async fn extend<L: Ledger>(
        &mut self,
        mut contents: Contents<L>,
        durable: Offset,
    ) -> Result<Result<Contents<L>, String>, DiskError> {
        for segment in &contents.segments {
            let found = self.len(segment.base, SegmentFile::Log);
            if found < segment.len {
                let Segment { base, len, .. } = segment;
                return Ok(Err(format!("segment {base} has {found} of its {len} bytes")));
            }
        }
        loop {
            contents = self.keep_whole_batches(contents, durable).await?;
            let end = contents.end();
            if contents.active().len == 0 || !self.lens.contains_key(&(end, SegmentFile::Log)) {
                let damage =
                    || format!("it was durable up to offset {durable} and is whole up to {end}");
                return Ok(if end < durable { Err(damage()) } else { Ok(contents) });
            }
            contents.roll(end);
        }
    }

    /// Reads every segment afresh and keeps what is whole at the start of each. The offsets of
    /// what is lost stay unused.
    ///
    /// A log with peers keeps only what comes before its first gap. With a gap, it would pass for
    /// the equal of a peer that ends where it does.
    async fn salvage<L: Ledger>(
        &mut self,
        mut ledger: L,
        durable: Offset,
    ) -> Result<Contents<L>, DiskError> {
        probe!("log salvaged");
        let bases: Vec<_> = self.bases().collect();
        // Only the checkpoint knows of the batches that have been deleted.
        ledger.truncate(bases.iter().copied().fold(self.spec.start, Offset::min));
        let mut contents = Contents { ledger, ..Contents::new(Offset(0)) };
        for base in bases {
            let leaves_gap = base > contents.end().max(self.spec.start);
            if base >= contents.end() && !(leaves_gap && self.spec.has_peers) {
                contents.roll(base);
                contents = self.keep_whole_batches(contents, durable).await?;
            }
        }
        if contents.end() < durable && !self.spec.has_peers {
            contents.roll(durable);
        }
        Ok(contents)
    }

    /// Extends the active segment from its file.
    ///
    /// Bytes that are not known to be durable are written again. After a failed sync they may be
    /// in the page cache only, marked clean, where a sync alone would not reach them.
    async fn keep_whole_batches<L: Ledger>(
        &mut self,
        contents: Contents<L>,
        durable: Offset,
    ) -> Result<Contents<L>, DiskError> {
        let base = contents.active().base;
        let Some(&len) = self.lens.get(&(base, SegmentFile::Log)) else { return Ok(contents) };
        let path = FilePath::from(SegmentFile::Log.path(&self.path, base));
        let Appender { contents, unproven_from, .. } = self.scan(contents, len, durable).await?;
        if let Some(start) = unproven_from {
            probe!("unsynced batches kept");
            self.rewrite(&path, start..contents.active().len).await?;
        }
        self.to_sync.push(path);
        Ok(contents)
    }

    async fn scan<L: Ledger>(
        &self,
        contents: Contents<L>,
        end: u64,
        durable: Offset,
    ) -> Result<Appender<L>, DiskError> {
        let (io, active) = (self.recovery.io, contents.active());
        let path = SegmentFile::Log.path(&self.path, active.base).into();
        let scan = Scan {
            path,
            from: Cursor::new(active.len, active.end),
            end,
            window_bytes: WINDOW_BYTES,
        };
        let appender = Appender {
            contents,
            index_interval: self.spec.config.index_interval_bytes,
            newest_epoch: self.spec.leader_epoch,
            now: io.wall_clock(),
            durable,
            watermark: self.watermark,
            unproven_from: None,
        };
        Ok(scan.run(io.disk(), appender).await?.visitor)
    }

    async fn rewrite(&self, path: &FilePath, range: Range<u64>) -> Result<(), DiskError> {
        let (io, disk) = (self.recovery.io, self.recovery.io.disk());
        for start in range.clone().step_by(WINDOW_BYTES as usize) {
            let window = start..range.end.min(start + WINDOW_BYTES);
            let (bytes, _) = disk.inspect(path.clone(), window, Bytes::copy_from_slice).await?;
            let write = async || {
                disk.write(path.clone(), start, vec![bytes.clone()], WriteMode::Cached).await
            };
            with_room(io, write).await?;
        }
        Ok(())
    }

    /// Makes the folder hold what the contents say, and nothing else.
    async fn tidy<L: Ledger>(
        &mut self,
        mut contents: Contents<L>,
    ) -> Result<Contents<L>, DiskError> {
        let (io, disk) = (self.recovery.io, self.recovery.io.disk());
        if self.spec.start > contents.end() {
            // The epochs of the records that it skips are unknown, and no follower may pass for
            // having them.
            contents.epochs = Epochs::default();
        }
        if self.spec.start >= contents.end() {
            contents.roll(self.spec.start);
        }
        let active = contents.active().base;
        for segment in &mut contents.segments {
            if segment.has_damaged_index
                || self.len(segment.base, SegmentFile::OffsetIndex) < segment.offsets.stored_len()
                || self.len(segment.base, SegmentFile::TimeIndex) < segment.times.stored_len()
            {
                self.reindex::<L>(segment, segment.base != active).await?;
            }
        }
        for (&(base, file), &len) in &self.lens {
            let wanted = contents.segment_mut(base).map(|segment| segment.file_len(file));
            let path = FilePath::from(file.path(&self.path, base));
            match wanted {
                Some(wanted) if len > wanted => {
                    if file == SegmentFile::Log {
                        probe!("torn tail cut");
                        let cut = len - wanted;
                        tracing::info!("cut {cut} bytes after the last whole batch of {path:?}");
                    }
                    disk.truncate(path, wanted).await?;
                }
                Some(_) => {}
                None => {
                    self.to_sync.retain(|synced| *synced != path);
                    disk.remove(path).await?;
                }
            }
        }
        for write in
            contents.index_writes(limits::index_entries(self.recovery.config)).collect::<Vec<_>>()
        {
            self.to_sync.extend(with_room(io, async || write.run(disk, &self.path).await).await?);
            contents.handle_index_written(&write);
        }
        self.to_sync.push(self.path.as_path().into());
        self.to_sync.sort();
        self.to_sync.dedup();
        Ok(contents)
    }

    /// A segment with a damaged batch cannot be indexed in full, and is read without an index.
    async fn reindex<L: Ledger>(
        &self,
        segment: &mut Segment,
        is_sealed: bool,
    ) -> Result<(), DiskError> {
        probe!("index rebuilt");
        let scanned = self.scan(Contents::<L>::new(segment.base), segment.len, segment.end).await?;
        let mut rebuilt = scanned.contents.active().clone();
        if is_sealed {
            rebuilt.seal();
        }
        if rebuilt.len == segment.len {
            rebuilt.first_tombstone = segment.first_tombstone;
            *segment = rebuilt;
        } else {
            segment.has_damaged_index = true;
        }
        Ok(())
    }
}

struct Appender<L: Ledger> {
    contents: Contents<L>,
    index_interval: u64,
    newest_epoch: LeaderEpoch,
    now: Timestamp,
    durable: Offset,
    watermark: Offset,
    /// The position of the first batch that is not known to be durable.
    unproven_from: Option<u64>,
}

impl<L: Ledger> Visitor for Appender<L> {
    fn interest(&self, header: &BatchHeader) -> Interest {
        let oldest_epoch = self.contents.epochs.latest().unwrap_or_default();
        match (oldest_epoch..=self.newest_epoch).contains(&header.leader_epoch) {
            true => Interest::Read,
            false => Interest::Damaged,
        }
    }

    fn read(&mut self, position: u64, header: &BatchHeader, _: &[u8]) -> ControlFlow<()> {
        if header.next_offset() > self.durable {
            self.unproven_from.get_or_insert(position);
        }
        self.contents.append(header, self.index_interval, self.now, self.watermark);
        ControlFlow::Continue(())
    }
}

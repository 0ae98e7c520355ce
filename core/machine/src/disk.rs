//! Disk operations as futures.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

use crate::{
    DirectoryEntry, DiskError, DiskErrorKind, DiskOp, DiskOutput, FilePath, Inspector, Io,
    OpenFile, Space, WriteMode,
};

/// The file system. [`DiskOp`] says what each operation promises.
///
/// An operation starts when its future is first polled, and goes on if the future is dropped.
#[derive(Clone, Copy)]
pub struct Disk<'a>(pub(crate) &'a Io);

impl Disk<'_> {
    pub async fn lock(self, path: impl Into<FilePath>) -> Result<(), DiskError> {
        self.run(DiskOp::Lock { path: path.into() }).await
    }

    pub async fn create_directory(self, path: impl Into<FilePath>) -> Result<(), DiskError> {
        self.run(DiskOp::CreateDirectory { path: path.into() }).await
    }

    /// A directory's entries, sorted by name.
    pub async fn list(self, path: impl Into<FilePath>) -> Result<Vec<DirectoryEntry>, DiskError> {
        let DiskOutput::Entries(mut entries) =
            self.0.start(DiskOp::List { path: path.into() }).await?
        else {
            panic!("a listing gives entries");
        };
        entries.sort();
        Ok(entries)
    }

    pub async fn write(
        self,
        path: impl Into<FilePath>,
        position: u64,
        chunks: Vec<Bytes>,
        mode: WriteMode,
    ) -> Result<(), DiskError> {
        self.run(DiskOp::Write { path: path.into(), position, chunks, mode }).await
    }

    pub async fn allocate(self, path: impl Into<FilePath>, len: u64) -> Result<(), DiskError> {
        self.run(DiskOp::Allocate { path: path.into(), len }).await
    }

    pub async fn truncate(self, path: impl Into<FilePath>, len: u64) -> Result<(), DiskError> {
        self.run(DiskOp::Truncate { path: path.into(), len }).await
    }

    pub async fn sync(
        self,
        paths: impl IntoIterator<Item = impl Into<FilePath>>,
    ) -> Result<(), DiskError> {
        let paths: Vec<_> = paths.into_iter().map(Into::into).collect();
        if paths.is_empty() {
            return Ok(());
        }
        self.run(DiskOp::Sync { paths }).await
    }

    pub async fn rename(
        self,
        from: impl Into<FilePath>,
        to: impl Into<FilePath>,
    ) -> Result<(), DiskError> {
        self.run(DiskOp::Rename { from: from.into(), to: to.into() }).await
    }

    pub async fn remove(self, path: impl Into<FilePath>) -> Result<(), DiskError> {
        self.run(DiskOp::Remove { path: path.into() }).await
    }

    pub async fn space(self, path: impl Into<FilePath>) -> Result<Space, DiskError> {
        match self.0.start(DiskOp::Space { path: path.into() }).await? {
            DiskOutput::Space(space) => Ok(space),
            _ => panic!("asking for space gives space"),
        }
    }

    /// Runs a function over as much of the range as the file has, away from the shard's thread.
    pub async fn inspect<T: Send + 'static>(
        self,
        path: impl Into<FilePath>,
        range: Range<u64>,
        inspect: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Result<(T, OpenFile), DiskError> {
        let inspector: Inspector = Box::new(|bytes| Box::new(inspect(bytes)));
        match self.0.start(DiskOp::Inspect { path: path.into(), range, inspector }).await? {
            DiskOutput::Inspected { value, file } => {
                Ok((*value.downcast().expect("an inspection gives its function's value"), file))
            }
            _ => panic!("an inspection gives a value"),
        }
    }

    /// The whole of a small file, or `None` if there is no such file.
    pub async fn read(self, path: impl Into<FilePath>) -> Result<Option<Bytes>, DiskError> {
        match self.inspect(path, 0..u64::MAX, Bytes::copy_from_slice).await {
            Ok((contents, _)) => Ok(Some(contents)),
            Err(error) if error.kind == DiskErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Durably replaces a file. A crash leaves the old contents or the new, and perhaps a file of
    /// the same name with `.tmp` added.
    pub async fn replace(self, path: &Path, chunks: Vec<Bytes>) -> Result<(), DiskError> {
        let temporary = FilePath::from(path.with_added_extension("tmp"));
        self.remove(temporary.clone()).await?;
        self.write(temporary.clone(), 0, chunks, WriteMode::Synced).await?;
        self.rename(temporary, path).await?;
        self.sync(path.parent()).await
    }

    async fn run(self, op: DiskOp) -> Result<(), DiskError> {
        self.0.start(op).await.map(drop)
    }
}

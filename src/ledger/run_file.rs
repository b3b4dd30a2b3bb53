//! A small JSON file that one process keeps locked for as long as it runs.
//!
//! Other processes read the file, and can tell from the lock whether its owner is alive. The file
//! is overwritten in place and padded with spare room, so that it can still be written when the
//! disk is full.

use std::{
    fs::{File, TryLockError},
    io::{self, Read, Seek, Write},
    path::PathBuf,
};

use serde::{Serialize, de::DeserializeOwned};

use crate::system::files;

const MAX_PROCESSES: u32 = 64;
const SPARE_BYTES: usize = 2048;
const MAX_BYTES: u64 = 4 << 20;

/// The files `NAME-1`, `NAME-2` and so on.
pub struct RunFiles {
    pub folder: PathBuf,
    pub name: &'static str,
}

/// The run file that this process has claimed. The lock is released on drop.
pub struct RunFile {
    pub number: u32,
    file: File,
    /// A file of its own is locked, since Windows lets nobody else read a locked one.
    _lock: File,
    /// The file's length in bytes, padding included.
    size: usize,
}

impl RunFiles {
    /// Locks the lowest-numbered file that no live process holds. Fails if the folder cannot be
    /// written or all the files are held.
    pub fn claim(&self) -> io::Result<RunFile> {
        let mut problem = io::Error::other(format!("{MAX_PROCESSES} processes use it already"));
        for number in 1..=MAX_PROCESSES {
            match self.try_to_claim(number) {
                Ok(Some(file)) => return Ok(file),
                Ok(None) => {}
                Err(error) => problem = error,
            }
        }
        Err(problem)
    }

    /// `None` if another process holds the file.
    fn try_to_claim(&self, number: u32) -> io::Result<Option<RunFile>> {
        let file = files::open(&self.path(number))?;
        let lock = files::open(&self.lock_path(number))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(RunFile {
                number,
                size: file.metadata()?.len() as usize,
                file,
                _lock: lock,
            })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The numbers of the files that exist, other than `own`.
    pub fn others(&self, own: Option<u32>) -> impl Iterator<Item = u32> {
        let numbers = (1..=MAX_PROCESSES).filter(move |number| Some(*number) != own);
        numbers.take_while(|number| self.path(*number).exists())
    }

    /// The value in file `number`. `None` if that file is missing, empty or being written.
    pub fn read<T: DeserializeOwned>(&self, number: u32) -> Option<T> {
        let mut bytes = Vec::new();
        File::open(self.path(number))
            .ok()?
            .take(MAX_BYTES)
            .read_to_end(&mut bytes)
            .ok()?;
        // Only the first value counts. What follows is padding, or the tail of a longer old value.
        serde_json::Deserializer::from_slice(&bytes)
            .into_iter()
            .next()?
            .ok()
    }

    /// Whether a live process holds the lock on file `number`.
    pub fn is_held(&self, number: u32) -> bool {
        File::open(self.lock_path(number))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    fn path(&self, number: u32) -> PathBuf {
        self.folder.join(format!("{}-{number}", self.name))
    }

    fn lock_path(&self, number: u32) -> PathBuf {
        self.path(number).with_extension("lock")
    }
}

impl RunFile {
    pub fn write(&mut self, value: &impl Serialize) -> io::Result<()> {
        let bytes = serde_json::to_vec(value)?;
        while bytes.len() + SPARE_BYTES > self.size && self.grow().is_ok() {}
        if bytes.len() > self.size {
            // Keep the old value whole rather than write only a part of the new one.
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.file.rewind()?;
        self.file.write_all(&bytes)
    }

    fn grow(&mut self) -> io::Result<()> {
        self.file.seek(io::SeekFrom::Start(self.size as u64))?;
        self.file.write_all(&[b' '; 2 * SPARE_BYTES])?;
        self.size += 2 * SPARE_BYTES;
        Ok(())
    }
}

//! Private files. A write goes to a temporary file in the same folder, which is synced and then
//! renamed into place. A new file can be read only by its owner.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

/// Writes a new file, and fails if `path` exists.
pub fn create(path: &Path, text: &str) -> io::Result<()> {
    write_temp(path, text)?.persist_noclobber(path)?;
    Ok(())
}

/// Writes or overwrites a file. An existing file keeps its permissions, and a symlink is followed.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let temp = write_temp(&path, text)?;
    if let Ok(old) = path.metadata() {
        temp.as_file().set_permissions(old.permissions())?;
    }
    temp.persist(path)?;
    Ok(())
}

fn write_temp(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Creates a folder and its missing parents, for their owner alone.
pub fn create_folder(path: &Path) -> io::Result<()> {
    super::private_folders().recursive(true).create(path)
}

/// Opens a file to read and write, and creates it and its folder if need be.
pub fn open(path: &Path) -> io::Result<fs::File> {
    create_folder(path.parent().unwrap_or(path))?;
    super::private_files()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
}

/// A temporary folder, for files that may hold a key.
pub fn temporary_folder() -> io::Result<TempDir> {
    let make = |path: &Path| super::private_folders().create(path);
    let made = tempfile::Builder::new()
        .prefix("standin-")
        .disable_cleanup(true)
        .make(make)?;
    Ok(TempDir(made.path().to_owned()))
}

/// A folder that is removed when this is dropped.
pub struct TempDir(PathBuf);

impl TempDir {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TempDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Reads a file, unless it belongs to another user.
pub fn read_own(path: &Path) -> Option<Vec<u8>> {
    super::is_own(&path.metadata().ok()?).then(|| fs::read(path).ok())?
}

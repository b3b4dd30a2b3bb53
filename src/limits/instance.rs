//! The name under which an instance reports its spend. It is kept beside the ledger, because a restart reads that
//! spend back from there and must not report it under a second name.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::Path,
};

use crate::{config::Fingerprint, protocol::random_id};

const MOST_IN_ONE_FOLDER: usize = 64;

pub struct Instance {
    pub name: String,
    /// Locked, so that another instance with the same folder takes the next file.
    _file: Option<File>,
}

impl Instance {
    pub fn claim(folder: &Path) -> Self {
        let _ = fs::create_dir_all(folder);
        let claim = |number| {
            let path = folder.join(format!("instance-{number}"));
            let mut file = File::options()
                .read(true)
                .append(true)
                .create(true)
                .open(path)
                .ok()?;
            file.try_lock().ok()?;
            let mut stored = String::new();
            if file.read_to_string(&mut stored).ok()? == 0 {
                stored = random_id("");
                file.write_all(stored.as_bytes()).ok()?;
            }
            Some((stored, Some(file)))
        };
        let (stored, _file) = (1..=MOST_IN_ONE_FOLDER)
            .find_map(claim)
            .unwrap_or_else(|| (random_id(""), None));
        Self {
            name: format!("{:016x}", Fingerprint::of([stored]).0),
            _file,
        }
    }
}

//! Hashing the files under a directory, as they all were at one moment.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use ring::digest;
use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
};

use crate::{reload::Files, source::Hash};

const MAX_ENTRIES: usize = 10_000;
const MAX_MIB: u64 = 64;
const MAX_DEPTH: usize = 32;
const ATTEMPTS: usize = 5;
/// The link that kubelet swaps to update a whole volume at once.
const DATA: &str = "..data";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0:?}: {1}")]
    Io(PathBuf, String),
    #[error("{0:?} is a loop of symbolic links")]
    Loop(PathBuf),
    #[error("{0:?} is a FIFO or a device, which has no content to compare")]
    Special(PathBuf),
    #[error("{0:?} has more than {MAX_ENTRIES} files and directories")]
    TooMany(PathBuf),
    #[error("{0:?} holds more than {MAX_MIB} MiB")]
    TooLarge(PathBuf),
    #[error("{0:?} is more than {MAX_DEPTH} directories deep")]
    TooDeep(PathBuf),
    #[error("{0:?} changes faster than it can be read")]
    Busy(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directory {
    pub path: PathBuf,
    /// Files that do not count, relative to `path`.
    pub skip: BTreeSet<String>,
}

impl From<PathBuf> for Directory {
    fn from(path: PathBuf) -> Self {
        Self {
            path,
            skip: BTreeSet::new(),
        }
    }
}

/// Reads `directory`. Each directory that matters is passed to `entering` before it is read, so that a watch which is
/// set up there misses nothing.
pub fn scan(directory: &Directory, entering: &mut dyn FnMut(&Path)) -> Result<Files, Error> {
    for _ in 0..ATTEMPTS {
        let mut walk = Walk {
            directory,
            entering,
            files: Files::new(),
            seen: Vec::new(),
            ancestors: Vec::new(),
            entries: 0,
            bytes: 0,
        };
        let root = &directory.path;
        let result = walk
            .look(root)
            .map_err(failure(root))
            .and_then(|metadata| walk.descend(root, "", &metadata));
        // An error, too, may only be the trace of a swap.
        let same = |(path, version): &(PathBuf, _)| {
            fs::metadata(path).is_ok_and(|now| Version::of(&now) == *version)
        };
        if walk.seen.iter().all(same) {
            return result.map(|()| walk.files);
        }
    }
    Err(Error::Busy(directory.path.clone()))
}

/// Shows that something was written to or replaced during a walk. It is never taken to show that content is the same.
#[derive(PartialEq)]
struct Version {
    identity: (u64, u64),
    size: u64,
    changed: (i64, i64),
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        let (identity, changed) = (
            (metadata.dev(), metadata.ino()),
            (metadata.ctime(), metadata.ctime_nsec()),
        );
        Self {
            identity,
            size: metadata.len(),
            changed,
        }
    }
}

struct Walk<'a> {
    directory: &'a Directory,
    entering: &'a mut dyn FnMut(&Path),
    files: Files,
    seen: Vec<(PathBuf, Version)>,
    ancestors: Vec<(u64, u64)>,
    entries: usize,
    bytes: u64,
}

impl Walk<'_> {
    fn look(&mut self, path: &Path) -> io::Result<Metadata> {
        let metadata = fs::metadata(path)?;
        self.seen.push((path.to_owned(), Version::of(&metadata)));
        Ok(metadata)
    }

    fn descend(&mut self, path: &Path, prefix: &str, metadata: &Metadata) -> Result<(), Error> {
        let identity = Version::of(metadata).identity;
        if self.ancestors.contains(&identity) {
            return Err(Error::Loop(path.to_owned()));
        }
        if self.ancestors.len() > MAX_DEPTH {
            return Err(Error::TooDeep(self.directory.path.clone()));
        }
        self.ancestors.push(identity);
        (self.entering)(path);
        for entry in fs::read_dir(path).map_err(failure(path))? {
            self.entries += 1;
            if self.entries > MAX_ENTRIES {
                return Err(Error::TooMany(self.directory.path.clone()));
            }
            self.visit(&entry.map_err(failure(path))?.path(), prefix)?;
        }
        self.ancestors.pop();
        Ok(())
    }

    fn visit(&mut self, path: &Path, prefix: &str) -> Result<(), Error> {
        let name = text(path.file_name().unwrap_or_default());
        if name == DATA {
            // kubelet adds and removes the links beside it only after the swap, so they are no consistent view.
            let metadata = self.look(path).map_err(failure(path))?;
            return self.descend(path, prefix, &metadata);
        }
        let (key, link) = (format!("{prefix}{name}"), fs::read_link(path).ok());
        let housekeeping = name.starts_with("..") || name == ".git" || name == "lost+found";
        if housekeeping
            || self.directory.skip.contains(&key)
            || link.as_ref().is_some_and(|to| to.starts_with(DATA))
        {
            return Ok(());
        }
        let metadata = match self.look(path) {
            // A link to nothing is as absent to the app.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            found => found.map_err(failure(path))?,
        };
        if metadata.is_dir() {
            return self.descend(path, &format!("{key}/"), &metadata);
        }
        if metadata.file_type().is_socket() {
            return Ok(());
        }
        if !metadata.is_file() {
            return Err(Error::Special(path.to_owned()));
        }
        if let Some(home) = link
            .and_then(|_| fs::canonicalize(path).ok())
            .as_deref()
            .and_then(Path::parent)
        {
            (self.entering)(home);
        }
        self.bytes = self.bytes.saturating_add(metadata.len());
        if self.bytes > MAX_MIB << 20 {
            return Err(Error::TooLarge(self.directory.path.clone()));
        }
        self.files
            .insert(key, hash_file(path, metadata.len()).map_err(failure(path))?);
        Ok(())
    }
}

/// The same as [`crate::source::hash`] of the content, without holding it.
fn hash_file(path: &Path, size: u64) -> io::Result<Hash> {
    // Opening would block if a FIFO had just taken the file's place.
    let file = rustix::fs::open(
        path,
        OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    let mut file = File::from(file).take(size);
    let mut context = digest::Context::new(&digest::SHA256);
    context.update(&size.to_be_bytes());
    let mut buffer = [0; 16 << 10];
    loop {
        match file.read(&mut buffer)? {
            0 => return Hash::try_from(context.finish().as_ref()).map_err(io::Error::other),
            count => context.update(&buffer[..count]),
        }
    }
}

/// Escapes a name that is not UTF-8, so that two such names stay apart.
fn text(name: &OsStr) -> String {
    name.to_str().map_or_else(
        || name.as_encoded_bytes().escape_ascii().to_string(),
        str::to_owned,
    )
}

fn failure(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| match Errno::from_io_error(&error) {
        Some(Errno::LOOP) => Error::Loop(path.to_owned()),
        _ => Error::Io(path.to_owned(), error.to_string()),
    }
}

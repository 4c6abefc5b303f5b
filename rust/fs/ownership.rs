//! Giving a tree to a group, for a pod's fsGroup.

use std::ffi::CStr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::path::DecInt;

use super::Failure;
use super::tree::{Visitor, split, walk};

/// How many entries are visited between two looks at whether the caller has given up.
const BATCH: u64 = 1024;
const DESCRIPTORS: &str = "/proc/self/fd";

pub struct Wanted {
    pub group: u32,
    /// Bits to add to the mode.
    pub file_bits: u32,
    pub directory_bits: u32,
}

/// How many entries could not be changed or looked into, and why the first could not.
#[derive(Default)]
pub struct Skipped {
    pub count: u64,
    pub first: String,
}

struct Changer<F> {
    wanted: Wanted,
    is_cancelled: F,
    visited: u64,
    skipped: Skipped,
    /// /proc/self/fd. Finding it again for each file would cost more than the change itself.
    descriptors: OwnedFd,
    /// Whether the last entry needed a change. The next is then opened without a first look.
    changing: bool,
}

fn is_directory(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Directory
}

impl Wanted {
    /// None for an entry that needs no change.
    fn mode(&self, stat: &Stat) -> Option<u32> {
        let bits = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Symlink => return None,
            FileType::Directory => self.directory_bits,
            _ => self.file_bits,
        };
        (stat.st_gid != self.group || stat.st_mode & bits != bits).then_some(stat.st_mode & 0o7777 | bits)
    }
}

impl<F> Changer<F> {
    fn refuse(&mut self, errno: Errno, name: &CStr) {
        if self.skipped.count == 0 {
            self.skipped.first = format!("{}: {errno}", name.to_string_lossy());
        }
        self.skipped.count += 1;
    }

    /// Works on a descriptor, so that a container cannot swap in a symlink to a file of the node.
    fn change(&mut self, file: &OwnedFd, stat: &Stat, name: &CStr) {
        let (group, mode) = (self.wanted.group, self.wanted.mode(stat));
        self.changing = mode.is_some();
        let Some(mode) = mode else { return };
        let mut result = Ok(());
        if stat.st_gid != group {
            result = fs::chownat(file, c"", None, Some(Gid::from_raw(group)), AtFlags::EMPTY_PATH);
        }
        let chmod =
            |()| fs::chmodat(&self.descriptors, DecInt::from_fd(file), Mode::from_raw_mode(mode), AtFlags::empty());
        match result.and_then(chmod) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(errno) => self.refuse(errno, name),
        }
    }

    /// Changes an entry, but a directory only if that is `leaving`. Says whether it is one.
    fn open_and_change(&mut self, parent: BorrowedFd<'_>, name: &CStr, leaving: bool) -> Result<bool, Errno> {
        let file = fs::openat(parent, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        let stat = fs::fstat(&file)?;
        if leaving || !is_directory(&stat) {
            self.change(&file, &stat, name);
        }
        Ok(is_directory(&stat))
    }

    fn attempt(&mut self, parent: BorrowedFd<'_>, name: &CStr, leaving: bool) {
        match self.open_and_change(parent, name, leaving) {
            Ok(_) | Err(Errno::NOENT) => {}
            Err(errno) => self.refuse(errno, name),
        }
    }
}

impl<F: FnMut() -> bool> Visitor for Changer<F> {
    fn entry(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> Result<bool, Errno> {
        self.visited += 1;
        if self.visited % BATCH == 0 && (self.is_cancelled)() {
            return Err(Errno::CANCELED);
        }
        if let Some(Ok(is_directory)) = self.changing.then(|| self.open_and_change(parent, name, false)) {
            return Ok(is_directory);
        }
        let stat = match fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(errno @ (Errno::ACCESS | Errno::PERM)) => return self.unreadable(errno, name).map(|()| false),
            result => result?,
        };
        if !is_directory(&stat) && self.wanted.mode(&stat).is_some() {
            self.attempt(parent, name, false);
        }
        Ok(is_directory(&stat))
    }

    fn unreadable(&mut self, errno: Errno, name: &CStr) -> Result<(), Errno> {
        if !matches!(errno, Errno::ACCESS | Errno::PERM) {
            return Err(errno);
        }
        self.refuse(errno, name);
        Ok(())
    }

    fn enter(&mut self, _: BorrowedFd<'_>) -> Result<bool, Errno> {
        Ok(true)
    }

    fn leave(&mut self, parent: BorrowedFd<'_>, name: &CStr) -> Result<(), Errno> {
        self.attempt(parent, name, true);
        Ok(())
    }
}

/// Each directory is changed after its content.
pub fn set_group(path: &Path, wanted: Wanted, is_cancelled: impl FnMut() -> bool) -> Result<Skipped, Failure> {
    let failed = |errno| Failure(errno, path.to_owned());
    let (parent, base, name) = split(path).map_err(failed)?;
    fs::statat(&parent, &name, AtFlags::SYMLINK_NOFOLLOW).map_err(failed)?; // the walk passes over what is missing
    let descriptors = fs::open(DESCRIPTORS, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .map_err(|errno| Failure(errno, DESCRIPTORS.into()))?;
    let mut changer =
        Changer { wanted, is_cancelled, visited: 0, skipped: Skipped::default(), descriptors, changing: false };
    walk(parent, base, name, &mut changer)?;
    Ok(changer.skipped)
}

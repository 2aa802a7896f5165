//! Files and folders.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::windows::{
        fs::{FileExt as _, OpenOptionsExt},
        io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle},
    },
    path::Path,
    ptr,
};

use windows_sys::Win32::{
    Foundation::{ERROR_ACCESS_DENIED, ERROR_ALREADY_EXISTS, GetLastError},
    Storage::FileSystem::{
        BY_HANDLE_FILE_INFORMATION, FILE_BASIC_INFO, FILE_FLAG_BACKUP_SEMANTICS, FILE_INFO_BY_HANDLE_CLASS,
        FILE_READ_ATTRIBUTES, FILE_STANDARD_INFO, FileBasicInfo, FileStandardInfo, GetFileInformationByHandle,
        GetFileInformationByHandleEx, LockFileEx,
    },
    System::{
        IO::{DeviceIoControl, OVERLAPPED},
        Ioctl::FSCTL_SET_SPARSE,
        Threading::CreateMutexW,
    },
};

use super::check;
use crate::{Stamp, Time};

pub const DELETES_FILES_IN_USE: bool = false;
/// Those need a privilege.
pub const LINKS_ARE_SYMBOLIC: bool = false;

pub trait FileExt {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

/// Calls `transfer` with how many of the bytes are done, until all are.
fn until_done(
    bytes: usize,
    end: io::ErrorKind,
    mut transfer: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < bytes {
        done += Some(transfer(done)?).filter(|&count| count > 0).ok_or(end)?;
    }
    Ok(())
}

impl FileExt for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.seek_read(buffer, offset)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        until_done(buffer.len(), io::ErrorKind::UnexpectedEof, |done| {
            self.seek_read(&mut buffer[done..], offset + done as u64)
        })
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        until_done(bytes.len(), io::ErrorKind::WriteZero, |done| self.seek_write(&bytes[done..], offset + done as u64))
    }
}

/// # Safety
/// `T` must be the struct of that class.
unsafe fn information<T: Default>(file: &File, class: FILE_INFO_BY_HANDLE_CLASS) -> io::Result<T> {
    let mut found = T::default();
    // SAFETY: it fills the struct that it is lent.
    check(unsafe {
        GetFileInformationByHandleEx(file.as_raw_handle(), class, (&raw mut found).cast(), size_of::<T>() as u32)
    })?;
    Ok(found)
}

fn time(ticks_since_1601: i64) -> Time {
    const TICKS_A_SECOND: i64 = 10_000_000;
    const SECONDS_BEFORE_1970: i64 = 11_644_473_600;
    Time {
        seconds: ticks_since_1601 / TICKS_A_SECOND - SECONDS_BEFORE_1970,
        nanoseconds: ticks_since_1601 % TICKS_A_SECOND * 100,
    }
}

pub fn stamp_of(file: &File) -> io::Result<Stamp> {
    let mut facts = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: each fills the struct of its kind.
    let times: FILE_BASIC_INFO = unsafe {
        check(GetFileInformationByHandle(file.as_raw_handle(), &mut facts))?;
        information(file, FileBasicInfo)?
    };
    let joined = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    Ok(Stamp {
        device: facts.dwVolumeSerialNumber.into(),
        inode: joined(facts.nFileIndexHigh, facts.nFileIndexLow),
        size: joined(facts.nFileSizeHigh, facts.nFileSizeLow),
        written: time(times.LastWriteTime),
        changed: time(times.ChangeTime),
    })
}

/// A folder too.
fn open_to_ask(path: &Path) -> io::Result<File> {
    File::options().access_mode(FILE_READ_ATTRIBUTES).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

pub fn stamp_at(path: &Path) -> io::Result<Stamp> {
    stamp_of(&open_to_ask(path)?)
}

pub fn stdin_as_file() -> io::Result<File> {
    io::stdin().as_handle().try_clone_to_owned().map(File::from)
}

pub fn bytes_on_disk(path: &Path) -> io::Result<u64> {
    // SAFETY: the struct is that of the class.
    let sizes: FILE_STANDARD_INFO = unsafe { information(&open_to_ask(path)?, FileStandardInfo) }?;
    Ok(sizes.AllocationSize as u64)
}

pub fn allow_holes(file: &File) {
    let handle = file.as_raw_handle();
    // SAFETY: this request has no buffers.
    unsafe { DeviceIoControl(handle, FSCTL_SET_SPARSE, ptr::null(), 0, ptr::null_mut(), 0, &mut 0, ptr::null_mut()) };
}

/// NTFS journals the names in a folder by itself.
pub fn sync(path: &Path) -> io::Result<()> {
    if path.is_dir() { Ok(()) } else { File::options().write(true).open(path)?.sync_all() }
}

/// Nobody can write bytes that are locked so. This locks one far past the end, which [`File::lock`] covers too.
pub fn lock_shared(file: &File) -> io::Result<()> {
    let mut place = OVERLAPPED::default();
    place.Anonymous.Anonymous.OffsetHigh = 1 << 30;
    // SAFETY: the handle is synchronous, so it is done with the struct when it returns.
    check(unsafe { LockFileEx(file.as_raw_handle(), 0, 0, 1, 0, &mut place) })
}

pub fn link(target: &Path, link: &Path) -> io::Result<()> {
    fs::hard_link(link.with_file_name(target), link)
}

/// They are inherited from the folder.
pub fn with_usual_permissions(_: &mut tempfile::Builder, _is_folder: bool) {}

/// A folder cannot be locked, so this is an object of the system's that is named after it.
pub struct Claim {
    _named: OwnedHandle,
}

impl Claim {
    pub fn new(path: &Path) -> Result<Self, TryLockError> {
        let Stamp { device, inode, .. } = stamp_at(path).map_err(TryLockError::Error)?;
        let name: Vec<u16> = format!("Global\\kerncast-{device:x}-{inode:x}\0").encode_utf16().collect();
        // SAFETY: the name ends with a NUL, and the handle is new.
        let (code, handle) = unsafe {
            let handle = CreateMutexW(ptr::null(), 0, name.as_ptr());
            (GetLastError(), (!handle.is_null()).then(|| OwnedHandle::from_raw_handle(handle)))
        };
        match (code, handle) {
            (ERROR_ALREADY_EXISTS | ERROR_ACCESS_DENIED, _) => Err(TryLockError::WouldBlock),
            (_, Some(handle)) => Ok(Self { _named: handle }),
            (_, None) => Err(TryLockError::Error(io::Error::from_raw_os_error(code as i32))),
        }
    }
}

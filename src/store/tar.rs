//! Lists tar archives. Members come in any order, so an archive is listed before it is read.
//!
//! The `tar` crate parses each header, but this module steps from one header to the next. The
//! crate's own iterator reads a name of any length into memory, and knows only one of the sparse
//! formats.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header, PaxExtensions};

use super::codec::{self, Codec};
use super::file::{Home, StoredFile};
use super::io::{IoMode, Stream};
use super::name::{Role, is_in_non_wal_directory, lower_case_name};
use super::sparse::SparseMap;
use crate::error::{Error, ErrorKind, Result, StoreFailure};
use crate::format::page::starts_a_segment;
use crate::limits;

const BLOCK: u64 = 512;
/// How many bytes are read to identify a member that is itself compressed: enough to decompress its
/// first block.
const COMPRESSED_HEAD: u64 = 9 << 20;

/// Returns the members that look like WAL or belong with it, and the damage that ended the archive
/// early, if any.
pub(crate) fn list(archive: &StoredFile, mode: IoMode) -> Result<(Vec<StoredFile>, Option<Error>)> {
    let mut members = Vec::new();
    let flaw = walk(archive, mode, |walk, member, path| {
        members.extend(walk.keep_if_wal(member, path)?);
        Ok(())
    })?;
    Ok((members, flaw))
}

/// Calls `take` with every regular member and its path, without keeping the members' contents. In a
/// compressed archive, the first bytes of members named as WAL, history, backup label or control
/// files are cached in `head`. Returns the damage that ended the archive early, if any.
pub(crate) fn index(
    archive: &StoredFile,
    mut take: impl FnMut(&Path, StoredFile),
) -> Result<Option<Error>> {
    walk(archive, IoMode::Read, |walk, member, path| {
        let kept = if member.name.role == Role::Unknown {
            None
        } else {
            walk.keep_if_wal(member.clone(), path)?
        };
        take(path, kept.unwrap_or(member));
        Ok(())
    })
}

/// Calls `take` with each member's path and contents, until it breaks. `take` need not read the
/// contents. Returns the damage that ended the archive early, if any.
pub(crate) fn read_members(
    archive: &StoredFile,
    mut take: impl FnMut(&Path, Stream<'_>) -> ControlFlow<()>,
) -> Result<Option<Error>> {
    walk(archive, IoMode::Read, |walk, member, path| {
        let mut stored = (&mut walk.input).take(member.len);
        let flow = take(path, member.with_holes(Box::new(&mut stored)));
        walk.position += member.len - stored.limit();
        if flow.is_break() { Err(Failure::Stopped) } else { Ok(()) }
    })
}

/// Calls `visit` for each regular member, with the input positioned at the member's data, which
/// `visit` may read. Returns the damage that ended the archive early, if any.
fn walk(
    archive: &StoredFile,
    mode: IoMode,
    visit: impl FnMut(&mut Walk<'_>, StoredFile, &Path) -> Result<(), Failure>,
) -> Result<Option<Error>> {
    let input = archive.open(0, mode).map_err(|error| Error::io(&archive.label, error))?;
    let (codec, input) = codec::unwrap(input, &archive.label)?;
    Ok(match (Walk { archive, mode, codec, input, position: 0 }).run(visit) {
        Ok(()) | Err(Failure::Stopped) => None,
        Err(Failure::Limit(what, limit)) => {
            let message = format!("a tar member's {what} is over the limit of {limit} bytes");
            return Err(Error::new(ErrorKind::Limit, message).in_file(&archive.label));
        }
        Err(Failure::Read(error)) if StoreFailure::is_in(&error) => {
            return Err(Error::io(&archive.label, error));
        }
        Err(Failure::Machine(error)) => return Err(error),
        Err(Failure::Read(error)) if codec.is_some() || error.raw_os_error().is_some() => {
            Some(Codec::explain(codec, error, &archive.label))
        }
        Err(Failure::Read(error)) => Some(damaged(archive, error)),
        Err(Failure::Malformed(why)) => Some(damaged(archive, why)),
    })
}

fn damaged(archive: &StoredFile, why: impl std::fmt::Display) -> Error {
    let message = format!("the tar archive is truncated or damaged: {why}");
    Error::new(ErrorKind::Truncated, message).in_file(&archive.label)
}

enum Failure {
    /// The caller wants no more members.
    Stopped,
    Read(io::Error),
    Malformed(&'static str),
    /// A failure unrelated to the archive's contents, such as a lack of memory or a lost
    /// connection.
    Machine(Error),
    /// A member's name or header is too long. Holds which of the two it is, and the limit in bytes.
    Limit(&'static str, u64),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Read(error)
    }
}

/// What the GNU long-name and PAX extended headers before a member say about that member.
#[derive(Default)]
struct Extensions {
    name: Option<Vec<u8>>,
    stored_len: Option<u64>,
    /// A sparse member's length with its holes.
    real_len: Option<u64>,
    /// The sparse map, flattened: the offset and then the length of each stored part.
    map: Vec<u64>,
    /// Sparse format 1.0: the map is text at the start of the member's data.
    has_map_in_data: bool,
}

struct Walk<'a> {
    archive: &'a StoredFile,
    mode: IoMode,
    codec: Option<Codec>,
    input: Stream<'static>,
    position: u64,
}

impl Walk<'_> {
    fn run(
        &mut self,
        mut visit: impl FnMut(&mut Self, StoredFile, &Path) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut extensions = Extensions::default();
        // `next_header` reads on past the zero blocks that end an archive, because another archive
        // may have been appended with `cat`.
        while let Some(header) = self.next_header()? {
            let len = header.entry_size()?;
            match header.entry_type() {
                EntryType::GNULongName => {
                    let name = self.read_extension(len, "name", limits::TAR_NAME_BYTES)?;
                    extensions.name = name.split(|&byte| byte == 0).next().map(<[u8]>::to_vec);
                }
                EntryType::XHeader => {
                    let pax = self.read_extension(len, "header", limits::TAR_HEADER_BYTES)?;
                    extensions.add(&pax)?;
                }
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let (member, path) = self.member(&header, std::mem::take(&mut extensions))?;
                    let (len, data_start) = (member.len, self.position);
                    visit(self, member, &path)?;
                    self.skip(len - (self.position - data_start))?;
                }
                EntryType::GNULongLink | EntryType::XGlobalHeader => self.skip(len)?,
                _ => {
                    extensions = Extensions::default();
                    self.skip(len)?;
                }
            }
        }
        Ok(())
    }

    fn next_header(&mut self) -> Result<Option<Header>, Failure> {
        const CHECKSUM: std::ops::Range<usize> = 148..156;
        /// The most bytes of zeros to skip in search of another header. It is more than tar's
        /// padding at the end of an archive, whatever the blocking factor.
        const LONGEST_PADDING: u64 = 16 << 20;
        let first = self.position;
        while self.position - first < LONGEST_PADDING {
            let is_past_end_marker = self.position > first;
            let block = self.read(BLOCK)?;
            let is_blank = block.iter().all(|&byte| byte == 0);
            if block.len() < BLOCK as usize {
                let truncated = Failure::Read(io::ErrorKind::UnexpectedEof.into());
                return if is_past_end_marker { Ok(None) } else { Err(truncated) };
            }
            if !is_blank {
                let header = Header::from_byte_slice(&block).clone();
                let value =
                    |(at, &byte): (usize, &u8)| if CHECKSUM.contains(&at) { b' ' } else { byte };
                if header.cksum().ok()
                    != Some(block.iter().enumerate().map(value).map(u32::from).sum())
                {
                    return Err(Failure::Malformed("a member's header fails its checksum"));
                }
                return Ok(Some(header));
            }
        }
        Ok(None)
    }

    /// Reads up to `len` bytes.
    fn read(&mut self, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.position += (&mut self.input).take(len).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }

    fn read_extension(
        &mut self,
        len: u64,
        what: &'static str,
        limit: u64,
    ) -> Result<Vec<u8>, Failure> {
        if len > limit {
            return Err(Failure::Limit(what, limit));
        }
        let bytes = self.read(len)?;
        self.skip(len - bytes.len() as u64)?;
        Ok(bytes)
    }

    /// Skips `len` bytes, and then the padding up to the next 512-byte block.
    fn skip(&mut self, len: u64) -> Result<(), Failure> {
        let end =
            self.position.checked_add(len).and_then(|end| end.checked_next_multiple_of(BLOCK));
        let end = end.ok_or(Failure::Malformed("a member's length is impossible"))?;
        let distance = end - self.position;
        let reached = if self.codec.is_none() && distance > 16 * BLOCK {
            self.input = self.archive.open(end.min(self.archive.len), self.mode)?;
            end.min(self.archive.len)
        } else {
            self.position + io::copy(&mut (&mut self.input).take(distance), &mut io::sink())?
        };
        self.position = reached;
        if reached < end { Err(Failure::Read(io::ErrorKind::UnexpectedEof.into())) } else { Ok(()) }
    }

    /// The member that a header starts, and its path in the archive.
    fn member(
        &mut self,
        header: &Header,
        mut extensions: Extensions,
    ) -> Result<(StoredFile, PathBuf), Failure> {
        let mut len = extensions.stored_len.map_or_else(|| header.entry_size(), Ok)?;
        if header.entry_type() == EntryType::GNUSparse {
            self.read_gnu_map(header, &mut extensions)?;
        } else if extensions.has_map_in_data {
            let data_start = self.position;
            self.read_text_map(&mut extensions.map)?;
            len = len.saturating_sub(self.position - data_start);
        }
        let parts = extensions.map.chunks_exact(2).map(|part| (part[0], part[1]));
        let sparse =
            extensions.real_len.map(|real_len| SparseMap::new(parts, real_len).ok_or(BAD_MAP));
        let name = extensions.name.unwrap_or_else(|| header.path_bytes().into_owned());
        let path = PathBuf::from(String::from_utf8_lossy(&name).trim_start_matches('/'));
        let member = StoredFile {
            container: self.archive.container.clone(),
            offset: Some(self.position),
            sparse: sparse.transpose()?,
            is_packed: self.codec.is_some(),
            ..StoredFile::listed(&self.archive.label.join(&path), len, None, self.home_of(&path))
        };
        Ok((member, path))
    }

    fn keep_if_wal(
        &mut self,
        mut member: StoredFile,
        path: &Path,
    ) -> Result<Option<StoredFile>, Failure> {
        let len = member.len;
        if member.name.role == Role::Bookkeeping || is_in_non_wal_directory(path) {
            return Ok(None);
        }
        if member.is_packed {
            let mut stored = self.read(len.min(member.head_len()))?;
            if matches!(Codec::detect(&stored, &member.label), Ok(Some(_))) {
                stored.extend(self.read(len.min(COMPRESSED_HEAD) - stored.len() as u64)?);
            }
            let contents = member.with_holes(Box::new(&stored[..]));
            member.head = Some(codec::read_head(contents, &member.label, member.head_len()));
        }
        let is_wanted = member.name.role != Role::Unknown
            || match member.head(self.mode) {
                Err(error) if error.is_machine_fault() => return Err(Failure::Machine(error)),
                head => head.is_ok_and(|head| starts_a_segment(&head)),
            };
        Ok(is_wanted.then_some(member))
    }

    fn home_of(&self, member: &Path) -> Home {
        let is_in_pg_wal = member.parent().is_some_and(|directory| directory.ends_with("pg_wal"));
        if is_in_pg_wal || lower_case_name(&self.archive.label).starts_with("pg_wal.t") {
            Home::COPIED_PG_WAL
        } else {
            Home::Archive
        }
    }

    /// Reads a sparse map in the old GNU format: four entries in the header, and any more in the
    /// blocks after it.
    fn read_gnu_map(
        &mut self,
        header: &Header,
        extensions: &mut Extensions,
    ) -> Result<(), Failure> {
        let gnu = header.as_gnu().ok_or(BAD_MAP)?;
        extensions.real_len = Some(gnu.real_size()?);
        let mut add = |parts: &[GnuSparseHeader]| -> io::Result<()> {
            for part in parts.iter().filter(|part| !part.is_empty()) {
                extensions.map.extend([part.offset()?, part.length()?]);
            }
            Ok(())
        };
        add(&gnu.sparse)?;
        let (first, mut has_more) = (self.position, gnu.is_extended());
        while has_more {
            if self.position - first > limits::TAR_HEADER_BYTES {
                return Err(Failure::Limit("header", limits::TAR_HEADER_BYTES));
            }
            let mut block = GnuExtSparseHeader::new();
            self.input.read_exact(block.as_mut_bytes())?;
            self.position += BLOCK;
            add(block.sparse())?;
            has_more = block.is_extended();
        }
        Ok(())
    }

    /// Reads a sparse map in PAX format 1.0: the number of parts, then each part's offset and
    /// length, with one number on each line.
    fn read_text_map(&mut self, map: &mut Vec<u64>) -> Result<(), Failure> {
        // A buffer of one byte leaves the data after the map unread.
        let limited = (&mut self.input).take(limits::TAR_HEADER_BYTES);
        let mut text = BufReader::with_capacity(1, limited);
        let mut next = || -> Result<u64, Failure> {
            let mut line = Vec::new();
            self.position += text.read_until(b'\n', &mut line)? as u64;
            if text.get_ref().limit() == 0 {
                return Err(Failure::Limit("header", limits::TAR_HEADER_BYTES));
            }
            number(line.trim_ascii_end())
        };
        for _ in 0..next()? {
            map.extend([next()?, next()?]);
        }
        self.skip(0)
    }
}

const BAD_MAP: Failure = Failure::Malformed("a sparse member's map is malformed");

fn number(digits: &[u8]) -> Result<u64, Failure> {
    let number = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
    number.ok_or(Failure::Malformed("a member's header has a malformed number"))
}

impl Extensions {
    fn add(&mut self, pax: &[u8]) -> Result<(), Failure> {
        // Skip fields that fail to parse, such as a macOS attribute with a line break in its value.
        // None of those is needed here.
        for field in PaxExtensions::new(pax).flatten() {
            let value = field.value_bytes();
            match field.key_bytes() {
                b"path" | b"GNU.sparse.name" if value.len() as u64 > limits::TAR_NAME_BYTES => {
                    return Err(Failure::Limit("name", limits::TAR_NAME_BYTES));
                }
                // A sparse member's `path` is a placeholder, so it must not replace
                // `GNU.sparse.name`.
                b"path" if self.name.is_some() => {}
                b"path" | b"GNU.sparse.name" => self.name = Some(value.to_vec()),
                b"size" => self.stored_len = Some(number(value)?),
                b"GNU.sparse.size" | b"GNU.sparse.realsize" => self.real_len = Some(number(value)?),
                b"GNU.sparse.major" => self.has_map_in_data = number(value)? == 1,
                b"GNU.sparse.offset" | b"GNU.sparse.numbytes" | b"GNU.sparse.map" => {
                    for digits in value.split(|&byte| byte == b',') {
                        self.map.push(number(digits)?);
                    }
                }
                _ => {}
            }
        }
        if self.map.len() as u64 > limits::TAR_HEADER_BYTES {
            return Err(Failure::Limit("header", limits::TAR_HEADER_BYTES));
        }
        Ok(())
    }
}

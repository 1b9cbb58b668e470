//! Detects whether a file is compressed or encrypted, and picks its decompressor.

use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use super::io::Stream;
use super::name::{ENCRYPTED_EXTENSIONS, FileName, lower_case_name};
use crate::error::{Error, ErrorKind, Result, StoreFailure};
use crate::format::page::{LONG_HEADER, starts_a_segment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Gzip,
    /// A zlib stream, which pgBackRest writes for `gz` compression of a file within a bundle. It
    /// has no magic bytes, so `detect` never returns it.
    Zlib,
    Lz4,
    Zstd,
    Bzip2,
    XzOrLzma,
    Brotli,
    Snappy,
}

/// Magic bytes of each format. They take priority over the file name, because Barman's compressed
/// files have no extension.
const SIGNATURES: [(&[u8], Codec); 9] = [
    (b"\x1F\x8B", Codec::Gzip),
    (b"\x04\x22\x4D\x18", Codec::Lz4),
    (b"\x02\x21\x4C\x18", Codec::Lz4), // the legacy format of `lz4 -l`
    (b"\xFF\x06\0\0sNaPpY", Codec::Snappy),
    (b"\x28\xB5\x2F\xFD", Codec::Zstd),
    (b"\x50\x2A\x4D\x18", Codec::Zstd), // pzstd starts with a skippable frame
    (b"BZh", Codec::Bzip2),
    (b"\xFD7zXZ\0", Codec::XzOrLzma),
    (b"\x5D\0\0", Codec::XzOrLzma),
];
const ENCRYPTED_SIGNATURES: [&[u8]; 3] = [b"Salted__", b"age-encryption.org", b"-----BEGIN "];
const DECRYPT_FIRST: &str = "fetch it with the backup tool (such as `pgbackrest archive-get` or \
    `wal-g wal-fetch`) or decrypt it, and give walstat the result";

/// Whether the bytes open with the packet that holds an OpenPGP message's key (RFC 9580): a tag, a
/// length of one to three bytes, and a version. Barman gives such files no extension.
fn is_gpg(head: &[u8]) -> bool {
    matches!(
        head,
        [0x84 | 0x8C, _, 3..=6, ..]
            | [0x85 | 0x8D, _, _, 3..=6, ..]
            | [0xC1 | 0xC3, ..0xC0, 3..=6, ..]
            | [0xC1 | 0xC3, 0xC0..0xE0, _, 3..=6, ..]
    )
}

/// Reads up to `len` bytes, and returns them with a stream that still starts with them.
pub(crate) fn peek<'a>(mut input: Stream<'a>, len: usize) -> io::Result<(Vec<u8>, Stream<'a>)> {
    let mut head = Vec::with_capacity(len);
    input.by_ref().take(len as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(input))))
}

impl Codec {
    /// Detects the compression from a file's first bytes and its name. `None` means uncompressed.
    /// What the first bytes show overrides the name. It fails if the file is encrypted, or is named
    /// as compressed but is neither WAL nor in a supported format.
    pub(crate) fn detect(head: &[u8], path: &Path) -> Result<Option<Self>> {
        if starts_a_segment(head) {
            return Ok(None);
        }
        if let Some((_, codec)) =
            SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature))
        {
            return Ok(Some(*codec));
        }
        let name = lower_case_name(path);
        let has = |extension: &&str| name.split('.').skip(1).any(|part| part == *extension);
        let encrypted = |what| {
            Err(Error::new(ErrorKind::Encrypted, format!("{what}; {DECRYPT_FIRST}")).in_file(path))
        };
        if ENCRYPTED_SIGNATURES.iter().any(|signature| head.starts_with(signature))
            || ENCRYPTED_EXTENSIONS.iter().any(has)
        {
            return encrypted("the file is encrypted");
        }
        match FileName::of(path).compression {
            Some("br") => Ok(Some(Self::Brotli)),
            _ if is_gpg(head) => encrypted("the file is encrypted with GPG"),
            Some("lzma") => Ok(Some(Self::XzOrLzma)),
            // pgmoneta's format starts each block with a 32-bit length, which is a few kB.
            Some("lz4") if matches!(head, [low, high @ ..0x40, 0, 0, ..] if low | high != 0) => {
                let message =
                    "the file is in pgmoneta's own lz4 format; decompress it with pgmoneta-cli";
                Err(Error::new(ErrorKind::Unsupported, message).in_file(path))
            }
            Some(_) if head.len() >= LONG_HEADER && head.iter().all(|&byte| byte == 0) => {
                let message = "the file does not decompress: it starts with zeros";
                Err(Error::new(ErrorKind::BadCompression, message).in_file(path))
            }
            Some(_) if head.len() >= LONG_HEADER => encrypted(
                "the file is not compressed as its name says, so it is encrypted or damaged",
            ),
            _ => Ok(None),
        }
    }

    #[cfg(feature = "compression")]
    pub(crate) fn decoder<'a>(self, input: Stream<'a>) -> Result<Stream<'a>> {
        const BUFFER: usize = 1 << 17;
        let input = io::BufReader::with_capacity(BUFFER, input);
        Ok(match self {
            Self::Gzip => Box::new(GzipMembers(Some(flate2::bufread::GzDecoder::new(input)))),
            Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(input)),
            Self::Lz4 => Box::new(Lz4Frames::new(input)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                // Cap the window size at what a 32-bit build can address.
                let window = crate::limits::ZSTD_WINDOW_BYTES.min(usize::MAX as u64 / 2);
                decoder.window_log_max(window.ilog2())?;
                Box::new(decoder)
            }
            Self::Snappy => Box::new(snap::read::FrameDecoder::new(input)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Self::XzOrLzma => {
                use liblzma::stream::{CONCATENATED, Stream};
                let stream =
                    Stream::new_auto_decoder(crate::limits::DECOMPRESSOR_BYTES, CONCATENATED);
                Box::new(liblzma::bufread::XzDecoder::new_stream(
                    input,
                    stream.map_err(io::Error::from)?,
                ))
            }
            Self::Brotli => Box::new(brotli_decompressor::Decompressor::new(input, BUFFER)),
        })
    }

    #[cfg(not(feature = "compression"))]
    pub(crate) fn decoder<'a>(self, _: Stream<'a>) -> Result<Stream<'a>> {
        let message = format!("reading {self:?} needs walstat's `compression` feature");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Names the cause of a failed read from this codec's decoder.
    pub(crate) fn explain(codec: Option<Self>, error: io::Error, path: &Path) -> Error {
        let (kind, message) = match codec {
            _ if error.raw_os_error().is_some() || StoreFailure::is_in(&error) => {
                return Error::io(path, error);
            }
            _ if error.kind() == io::ErrorKind::UnexpectedEof => {
                (ErrorKind::Truncated, "the file is truncated in mid-stream".to_owned())
            }
            None => return Error::io(path, error),
            Some(Self::Zstd) if error.to_string().contains("too much memory") => {
                let limit = crate::limits::ZSTD_WINDOW_BYTES;
                (
                    ErrorKind::Limit,
                    format!("the file's zstd window is over the limit of {limit} bytes"),
                )
            }
            // Brotli and raw LZMA have no reliable magic bytes, so an encrypted file cannot be told
            // from a damaged one.
            Some(Self::Brotli | Self::XzOrLzma) => (
                ErrorKind::BadCompression,
                format!(
                    "the file does not decompress ({error}): it is truncated, damaged or encrypted"
                ),
            ),
            Some(_) => {
                (ErrorKind::BadCompression, format!("the file does not decompress: {error}"))
            }
        };
        Error::new(kind, message).in_file(path)
    }
}

/// Reads concatenated gzip members. Like gzip itself, it accepts zero padding after the last
/// member, which tar adds when it writes to a pipe or a tape.
#[cfg(feature = "compression")]
struct GzipMembers<R>(Option<flate2::bufread::GzDecoder<R>>);

#[cfg(feature = "compression")]
impl<R: io::BufRead> Read for GzipMembers<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(out)?;
            if count > 0 || out.is_empty() {
                return Ok(count);
            }
            let rest = member.get_mut().fill_buf()?;
            let (len, padding) = (rest.len(), rest.iter().take_while(|&&byte| byte == 0).count());
            member.get_mut().consume(padding);
            if len == 0 {
                self.0 = None;
            } else if padding < len {
                self.0 =
                    self.0.take().map(|done| flate2::bufread::GzDecoder::new(done.into_inner()));
            }
        }
        Ok(0)
    }
}

/// Reads concatenated lz4 frames. `lz4_flex` alone reports the end of input after each frame.
#[cfg(feature = "compression")]
struct Lz4Frames<R: io::BufRead>(lz4_flex::frame::FrameDecoder<R>);

#[cfg(feature = "compression")]
impl<R: io::BufRead> Lz4Frames<R> {
    fn new(input: R) -> Self {
        // A decoder allocates 8 MiB or more. glibc would return that memory to the kernel after
        // each file and fault it in again, which costs a fifth of the run time. glibc retains up to
        // twice the largest block ever freed, so freeing one 12 MiB block prevents this.
        drop(std::hint::black_box(Vec::<u8>::with_capacity(12 << 20)));
        Self(lz4_flex::frame::FrameDecoder::new(input))
    }
}

#[cfg(feature = "compression")]
impl<R: io::BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.0.read(out)?;
            if count > 0 || out.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(count);
            }
        }
    }
}

/// Detects a stream's compression. Returns the codec, or `None` if the stream is not compressed,
/// and a stream of the decompressed contents.
pub(crate) fn unwrap<'a>(input: Stream<'a>, path: &Path) -> Result<(Option<Codec>, Stream<'a>)> {
    let (head, input) =
        peek(input, LONG_HEADER).map_err(|error| Codec::explain(None, error, path))?;
    match Codec::detect(&head, path)? {
        Some(codec) => {
            Ok((Some(codec), codec.decoder(input).map_err(|error| error.in_file(path))?))
        }
        None => Ok((None, input)),
    }
}

/// Up to `len` bytes from the start of a stream's decompressed contents.
pub(crate) fn read_head(input: Stream<'_>, path: &Path, len: u64) -> Result<Arc<[u8]>> {
    let (codec, input) = unwrap(input, path)?;
    let mut head = Vec::new();
    input.take(len).read_to_end(&mut head).map_err(|error| Codec::explain(codec, error, path))?;
    Ok(head.into())
}

/// How many bytes [`is_tar`] needs.
pub(crate) const TAR_HEAD: usize = 512;

pub(crate) fn is_tar(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar") && !starts_a_segment(head)
}

//! Tells how a file is wrapped, and picks the crate that unwraps it.

use std::io::{self, Cursor, Read};
use std::path::Path;

use super::io::Stream;
use super::name::{COMPRESSED_EXTENSIONS, ENCRYPTED_EXTENSIONS, lower_case_name};
use crate::error::{Error, ErrorKind, Result};
use crate::format::page::{LONG_HEADER, PageHeader};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Gzip,
    Lz4,
    Zstd,
    Bzip2,
    XzOrLzma,
    Brotli,
}

/// Signatures decide, since Barman's compressed files have no extension.
const SIGNATURES: [(&[u8], Codec); 7] = [
    (b"\x1F\x8B", Codec::Gzip),
    (b"\x04\x22\x4D\x18", Codec::Lz4),
    (b"\x28\xB5\x2F\xFD", Codec::Zstd),
    (b"\x50\x2A\x4D\x18", Codec::Zstd), // pzstd starts with a skippable frame
    (b"BZh", Codec::Bzip2),
    (b"\xFD7zXZ\0", Codec::XzOrLzma),
    (b"\x5D\0\0", Codec::XzOrLzma),
];
const ENCRYPTED_SIGNATURES: [&[u8]; 3] = [b"Salted__", b"age-encryption.org", b"-----BEGIN "];
const DECRYPT_FIRST: &str = "fetch it with the backup tool (such as `pgbackrest archive-get` or \
    `wal-g wal-fetch`) or decrypt it, and give walstat the result";

/// Reads up to `len` bytes, and returns them with a stream that still starts with them.
pub(crate) fn peek<'a>(mut input: Stream<'a>, len: usize) -> io::Result<(Vec<u8>, Stream<'a>)> {
    let mut head = Vec::with_capacity(len);
    input.by_ref().take(len as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(input))))
}

impl Codec {
    /// `None` means that the bytes are to be taken as they are.
    pub(crate) fn detect(head: &[u8], path: &Path) -> Result<Option<Self>> {
        if PageHeader::parse(head).is_some_and(|header| header.starts_a_segment()) {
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
            encrypted("the file is encrypted")
        } else if has(&"br") {
            Ok(Some(Self::Brotli))
        } else if has(&"lzma") {
            Ok(Some(Self::XzOrLzma))
        } else if COMPRESSED_EXTENSIONS.iter().any(has) && head.len() >= LONG_HEADER {
            encrypted("the file is not compressed as its name says, so it is encrypted or damaged")
        } else {
            Ok(None)
        }
    }

    #[cfg(feature = "compression")]
    pub(crate) fn decoder<'a>(self, input: Stream<'a>) -> Result<Stream<'a>> {
        const BUFFER: usize = 1 << 17;
        let input = io::BufReader::with_capacity(BUFFER, input);
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Lz4 => Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(input))),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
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
            _ if error.raw_os_error().is_some() => return Error::io(path, error),
            _ if error.kind() == io::ErrorKind::UnexpectedEof => {
                (ErrorKind::Truncated, "the file is truncated in mid-stream".to_owned())
            }
            None => return Error::io(path, error),
            // These have no signature, so nothing tells encryption from damage.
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

/// Reads on through frames that follow one another, as the other decoders do by themselves.
#[cfg(feature = "compression")]
struct Lz4Frames<R: io::BufRead>(lz4_flex::frame::FrameDecoder<R>);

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

/// The decompressed contents of a stream.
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
pub(crate) fn read_head(input: Stream<'_>, path: &Path, len: u64) -> Result<Vec<u8>> {
    let (codec, input) = unwrap(input, path)?;
    let mut head = Vec::new();
    input.take(len).read_to_end(&mut head).map_err(|error| Codec::explain(codec, error, path))?;
    Ok(head)
}

/// How many bytes [`is_tar`] needs.
pub(crate) const TAR_HEAD: usize = 512;

pub(crate) fn is_tar(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar")
        && !PageHeader::parse(head).is_some_and(|h| h.starts_a_segment())
}

//! A record's block references and their full-page images.

use super::layout::{BlockEntry, FORK_MASK, HAS_IMAGE, ImageEntry, Layout, WILL_INIT};
use super::page::PAGE;
use super::pglz;
use super::record::Record;
use crate::error::{Error, ErrorKind, Result};
use crate::types::{Fork, Relation};

/// A data page that a record changes.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("block {} of {} ({})", self.number(), self.relation(), self.fork())]
pub struct Block<'r> {
    pub(super) entry: &'r BlockEntry,
    pub(super) bytes: &'r [u8],
    pub(super) layout: &'r Layout,
}

impl<'r> Block<'r> {
    /// The block reference's id within its record (`block_id`), which is not the page's block
    /// number. What each id refers to depends on the record's type.
    #[inline]
    pub fn id(&self) -> u8 {
        self.entry.id
    }

    /// The relation that the page belongs to.
    #[inline]
    pub fn relation(&self) -> Relation {
        self.entry.relation
    }

    /// The fork that the page belongs to.
    #[inline]
    pub fn fork(&self) -> Fork {
        Fork(self.entry.flags & FORK_MASK)
    }

    /// The page's block number within its relation fork.
    #[inline]
    pub fn number(&self) -> u32 {
        self.entry.number
    }

    /// Whether redo initializes the page instead of reading it (`BKPBLOCK_WILL_INIT`).
    #[inline]
    pub fn will_init(&self) -> bool {
        self.entry.flags & WILL_INIT != 0
    }

    /// The data that the record holds for this block, such as new tuples. PostgreSQL usually omits
    /// it when the block has a full-page image.
    #[inline]
    pub fn data(&self) -> &'r [u8] {
        self.payload(self.entry.image.len, self.entry.data_len)
    }

    /// The full-page image, which shows the page after the change.
    #[inline]
    pub fn image(&self) -> Option<Image<'r>> {
        (self.entry.flags & HAS_IMAGE != 0)
            .then_some(Image { entry: self.entry.image, block: *self })
    }

    /// The length of [`data`](Self::data), without copying data that crosses a WAL page.
    #[inline(always)]
    pub(crate) fn data_len(&self) -> u16 {
        self.entry.data_len
    }

    /// The WAL record that contains this block reference.
    #[inline(always)]
    pub(crate) fn record(&self) -> Record<'r> {
        Record::new(self.bytes, self.layout)
    }

    /// The length in bytes of the full-page image as stored, or 0 if the block has none.
    #[inline(always)]
    pub(crate) fn image_len(&self) -> u16 {
        self.entry.image.len
    }

    #[inline]
    fn payload(&self, skip: u16, len: u16) -> &'r [u8] {
        let start = (self.layout.payload_start + self.entry.offset) as usize + usize::from(skip);
        self.layout.scatter.get(self.bytes, start..start + usize::from(len))
    }
}

/// How a page image is compressed: the value of `wal_compression`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[non_exhaustive]
pub enum ImageCompression {
    /// PostgreSQL's own method.
    #[display("pglz")]
    Pglz,
    /// LZ4, from version 15.
    #[display("lz4")]
    Lz4,
    /// Zstandard, from version 15.
    #[display("zstd")]
    Zstd,
}

/// A full-page image (FPI): a copy of a data page, perhaps compressed. It usually omits the hole,
/// which is the unused space between `pd_lower` and `pd_upper`.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("{entry:?}")]
pub struct Image<'r> {
    entry: ImageEntry,
    block: Block<'r>,
}

impl<'r> Image<'r> {
    /// The size of a restored page, in bytes.
    pub const PAGE_SIZE: usize = PAGE as usize;

    /// The bytes as the record stores them.
    pub fn as_bytes(&self) -> &'r [u8] {
        self.block.payload(0, self.entry.len)
    }

    /// The image's length as stored, without copying an image that crosses a WAL page.
    pub(crate) fn stored_len(&self) -> u16 {
        self.entry.len
    }

    /// The byte range of the page that the image omits, and that is restored as zeros.
    pub fn hole(&self) -> std::ops::Range<usize> {
        let start = usize::from(self.entry.hole_offset);
        start..start + usize::from(self.entry.hole_len)
    }

    /// Whether redo restores the image. If not, it is only for `wal_consistency_checking`.
    pub fn is_applied(&self) -> bool {
        self.entry.info & self.block.layout.dialect.image.apply != 0
    }

    /// How the image is compressed, if it is.
    pub fn compression(&self) -> Option<ImageCompression> {
        let bits = &self.block.layout.dialect.image;
        let methods = [
            (bits.pglz, ImageCompression::Pglz),
            (bits.lz4, ImageCompression::Lz4),
            (bits.zstd, ImageCompression::Zstd),
        ];
        methods.into_iter().find(|(bit, _)| self.entry.info & bit != 0).map(|(_, method)| method)
    }

    /// Writes the whole page into `page`.
    ///
    /// # Errors
    /// If the image does not decompress to its stated size, or if it uses lz4 or zstd and the
    /// `compression` feature is off.
    pub fn restore(&self, page: &mut [u8; Image::PAGE_SIZE]) -> Result<()> {
        let hole = self.hole();
        let len = page.len() - hole.len();
        let out = &mut page[..len];
        let written = match self.compression() {
            None => {
                out.copy_from_slice(self.as_bytes());
                Some(len)
            }
            Some(ImageCompression::Pglz) => pglz::decompress(self.as_bytes(), out),
            #[cfg(feature = "compression")]
            Some(ImageCompression::Lz4) => {
                lz4_flex::block::decompress_into(self.as_bytes(), out).ok()
            }
            #[cfg(feature = "compression")]
            Some(ImageCompression::Zstd) => {
                zstd::bulk::decompress_to_buffer(self.as_bytes(), out).ok()
            }
            #[cfg(not(feature = "compression"))]
            Some(method) => {
                let message = format!("restoring a {method} image needs the `compression` feature");
                return Err(Error::new(ErrorKind::Unsupported, message).at(self.block.layout.lsn));
            }
        };
        if written != Some(len) {
            let message = "a page image does not decompress to a page";
            return Err(Error::new(ErrorKind::BadPayload, message).at(self.block.layout.lsn));
        }
        page.copy_within(hole.start..len, hole.end);
        page[hole].fill(0);
        Ok(())
    }
}

//! Lists records. In a parallel scan, worker threads format records in their own copies of the
//! `Listing`, made by `Fold::fork`, and the original `Listing` writes their text in WAL order.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::filter::Filter;
use crate::catalog::{Names, Selection};
use crate::error::Result;
use crate::format::block::Image;
use crate::format::record::{Record, RecordBuf};
use crate::read::fold::Fold;
use crate::read::time::timetable::Timetable;
use crate::sync::lock;

/// The `Listing` that owns the output writes its buffered text once that reaches this many bytes.
const FLUSH_AT: usize = 1 << 16;

type Format = dyn Fn(&Record<'_>, &mut Vec<u8>) -> Result<()> + Send + Sync;
type MakeFormat = dyn Fn(&Arc<Names>, &Arc<Timetable>) -> Arc<Format> + Send + Sync;

/// A [`Fold`] that formats the records that match a filter, in parallel, and writes them in WAL
/// order.
///
/// ```
/// use std::io::Write;
/// use walstat::{Filter, Listing, Scan, WalSet};
///
/// let mut listing = Listing::new(Filter::new(), std::io::stdout(), |record, line| {
///     Ok(writeln!(line, "{} {}", record.lsn(), record.record_type())?)
/// })
/// .limit(3);
/// Scan::new().run(&WalSet::open("testdata/multi-insert")?, &mut listing)?;
/// listing.flush()?;
/// # Ok::<(), walstat::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Listing of {:?}", shared.filter)]
pub struct Listing {
    shared: Arc<Shared>,
    /// The output. It is `None` in the copies that `Fold::fork` makes for worker threads, which
    /// only buffer their text.
    out: Option<Box<dyn Write + Send>>,
    /// Builds the formatting function from the relation names and record times that `set_names`
    /// supplies. `None` if the listing prints no names, and in a worker thread's copy.
    make_format: Option<Box<MakeFormat>>,
    image_directory: Option<Arc<Path>>,
    /// How many more records may be listed, if there is a limit.
    remaining: Option<usize>,
    pending: Pending,
    has_records: bool,
}

struct Shared {
    filter: Filter,
    format: Arc<Format>,
    /// Emptied text buffers, which `Fold::fork` reuses for the next worker's copy of the listing.
    /// With newly allocated buffers, page faults would take longer than the formatting.
    spare: Mutex<Vec<Vec<u8>>>,
}

/// The records that matched the filter and have been formatted, but not yet written out.
#[derive(Default)]
struct Pending {
    text: Vec<u8>,
    /// The offset in `text` at which each record's text ends, so that the output can be cut at the
    /// limit on records. Empty if the listing has no limit.
    ends: Vec<usize>,
    /// The records whose full-page images are to be saved. Each comes with the number of pending
    /// records before it, which is always 0 if the listing has no limit on records.
    with_images: Vec<(usize, RecordBuf)>,
}

impl Listing {
    /// A listing that writes the records that match `filter` to `out`. `format` appends one
    /// record's text to a buffer, as `Printer::print` does.
    pub fn new(
        filter: Filter,
        out: impl Write + Send + 'static,
        format: impl Fn(&Record<'_>, &mut Vec<u8>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            shared: Arc::new(Shared { filter, format: Arc::new(format), spare: Mutex::default() }),
            make_format: None,
            has_records: false,
            out: Some(Box::new(out)),
            image_directory: None,
            remaining: None,
            pending: Pending::default(),
        }
    }

    /// A listing that prints relation names and record times. A [`Query`](crate::Query) looks them
    /// up and passes them to `make_format`, which returns the function that appends a record's
    /// text.
    pub fn with_names<F>(
        filter: Filter,
        out: impl Write + Send + 'static,
        make_format: impl Fn(Arc<Names>, Arc<Timetable>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Fn(&Record<'_>, &mut Vec<u8>) -> Result<()> + Send + Sync + 'static,
    {
        let mut listing = Self::new(filter, out, make_format(Arc::default(), Arc::default()));
        let make_format: Box<MakeFormat> = Box::new(move |names, times| {
            Arc::new(make_format(Arc::clone(names), Arc::clone(times)))
        });
        listing.make_format = Some(make_format);
        listing
    }

    pub(crate) fn prints_names(&self) -> bool {
        self.make_format.is_some()
    }

    pub(crate) fn set_names(
        &mut self,
        names: &Arc<Names>,
        times: &Arc<Timetable>,
        tables: Option<Selection>,
    ) {
        let format = match &self.make_format {
            Some(make_format) => make_format(names, times),
            None => Arc::clone(&self.shared.format),
        };
        let filter = self.shared.filter.clone().tables(tables);
        self.shared = Arc::new(Shared { filter, format, spare: Mutex::default() });
    }

    /// Sets a header, which is written before the first record or at the first
    /// [`flush`](Self::flush).
    #[must_use]
    pub fn header(mut self, text: impl Into<Vec<u8>>) -> Self {
        self.pending.text = text.into();
        self
    }

    /// Stops after this many records.
    #[must_use]
    pub fn limit(mut self, records: usize) -> Self {
        self.remaining = Some(records);
        self
    }

    /// Saves the listed records' full-page images in `directory`, which must exist. The files are
    /// named as by `pg_waldump --save-fullpage`.
    #[must_use]
    pub fn save_images(mut self, directory: impl Into<PathBuf>) -> Self {
        self.image_directory = Some(directory.into().into());
        self
    }

    /// Writes any buffered text and images. Call it after the scan, whether or not the scan
    /// succeeded.
    ///
    /// # Errors
    /// If the text or an image cannot be written.
    pub fn flush(&mut self) -> Result<()> {
        let Some(out) = &mut self.out else { return Ok(()) };
        self.pending.write(usize::MAX, out, self.image_directory.as_deref())?;
        Ok(out.flush()?)
    }
}

/// Flushes on drop, so that the records before a failed scan's error are still written.
impl Drop for Listing {
    fn drop(&mut self) {
        if self.has_records {
            let _ = self.flush();
        }
    }
}

impl Pending {
    /// Writes the first `count` records and saves their images, then discards all pending records.
    fn write(&mut self, count: usize, out: &mut dyn Write, images: Option<&Path>) -> Result<()> {
        let end = match count {
            _ if count >= self.ends.len() => self.text.len(),
            0 => 0,
            _ => self.ends[count - 1],
        };
        out.write_all(&self.text[..end])?;
        self.text.clear();
        self.ends.clear();
        for (records_before, record) in self.with_images.drain(..) {
            if let Some(directory) = images
                && records_before < count
            {
                save_images(&record.as_record(), directory)?;
            }
        }
        Ok(())
    }
}

/// Names each file as pg_waldump does: `TIMELINE-LSN.TABLESPACE.DATABASE.RELFILENODE.BLOCK_FORK`.
fn save_images(record: &Record<'_>, directory: &Path) -> Result<()> {
    let (mut page, timeline, lsn) =
        ([0; Image::PAGE_SIZE], record.timeline().get(), record.lsn().get());
    for (block, image) in record.blocks().filter_map(|block| Some((block, block.image()?))) {
        image.restore(&mut page)?;
        let (relation, number, fork) =
            (block.relation().to_string().replace('/', "."), block.number(), block.fork());
        let path = directory.join(format!(
            "{timeline:08X}-{:08X}-{:08X}.{relation}.{number}_{fork}",
            lsn >> 32,
            lsn as u32
        ));
        std::fs::write(&path, page).map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", path.display()))
        })?;
    }
    Ok(())
}

impl Fold for Listing {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if self.is_done() || !self.shared.filter.matches(record) {
            return Ok(());
        }
        self.has_records = true;
        let pending = &mut self.pending;
        (self.shared.format)(record, &mut pending.text)?;
        if self.image_directory.is_some() && record.fpi_len() > 0 {
            pending.with_images.push((pending.ends.len(), record.to_buf()));
        }
        if let Some(remaining) = &mut self.remaining {
            *remaining -= 1;
            pending.ends.push(pending.text.len());
        }
        let is_due = pending.text.len() >= FLUSH_AT || !pending.with_images.is_empty();
        if self.out.is_some() && is_due {
            self.flush()?;
        }
        Ok(())
    }

    /// Receives a record that the scan's table selection has rejected. If this listing selects
    /// tables, its own filter is still applied, because it lists a record if any one of the
    /// record's blocks belongs to those tables.
    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        if self.shared.filter.picks_tables() { self.record(record) } else { Ok(()) }
    }

    fn fork(&self) -> Self {
        let spare = lock(&self.shared.spare).pop();
        Self {
            shared: Arc::clone(&self.shared),
            out: None,
            make_format: None,
            has_records: false,
            image_directory: self.image_directory.clone(),
            remaining: self.remaining,
            pending: Pending { text: spare.unwrap_or_default(), ..Pending::default() },
        }
    }

    fn append(&mut self, mut later: Self) -> Result<()> {
        self.flush()?;
        let mut later = std::mem::take(&mut later.pending);
        let count = self.remaining.unwrap_or(usize::MAX);
        if let Some(remaining) = &mut self.remaining {
            *remaining = remaining.saturating_sub(later.ends.len());
        }
        if let Some(out) = &mut self.out {
            later.write(count, out, self.image_directory.as_deref())?;
        }
        lock(&self.shared.spare).push(later.text);
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.pending.text.len() + self.pending.with_images.len() * Image::PAGE_SIZE
    }

    fn is_done(&self) -> bool {
        self.remaining == Some(0)
    }
}

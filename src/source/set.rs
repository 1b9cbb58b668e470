//! The ordered WAL of one cluster, and how it is opened.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::codec::{self, Codec, TAR_HEAD};
use super::control;
use super::discover::{Discovered, name_in_header};
use super::io::{IoMode, Stream};
use super::name::SegmentName;
use super::order::{self, Segment};
use super::timeline::History;
use crate::error::{Error, ErrorKind, Result};
use crate::format::page::{LONG_HEADER, PAGE, WalFormat};
use crate::types::{Lsn, Timeline};

/// The WAL of one cluster, along one timeline's history, in order.
///
/// It holds a list of files, not their contents. Read it with a [`Reader`](crate::Reader) or a
/// [`Scan`](crate::Scan).
///
/// ```
/// let wal = walstat::WalSet::open("testdata/single-insert")?;
/// assert_eq!(wal.format().version().get(), 18);
/// # Ok::<(), walstat::Error>(())
/// ```
pub struct WalSet {
    pub(crate) format: WalFormat,
    pub(crate) history: History,
    pub(crate) contents: Contents,
    pub(crate) mode: IoMode,
    /// While WAL is being written: the last page that had been begun when the files were listed.
    /// All before it was complete by then, so a fault there is damage.
    pub(crate) horizon: Option<u64>,
    pub(crate) flaws: Vec<Error>,
    pub(crate) warnings: Vec<Error>,
    data_directory: Option<PathBuf>,
    #[cfg(feature = "compression")]
    _spool: Option<tempfile::TempPath>,
}

pub(crate) enum Contents {
    Files(Vec<Segment>),
    /// Segments one after another, which can be read once.
    Stream {
        label: Arc<Path>,
        start: u64,
        codec: Option<Codec>,
        input: Mutex<Option<Stream<'static>>>,
    },
}

/// Settings for opening a [`WalSet`].
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    timeline: Option<Timeline>,
    mode: IoMode,
    live: bool,
}

impl OpenOptions {
    /// The newest timeline, with [`IoMode::Auto`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Follows the history of this timeline, rather than of the newest.
    #[must_use]
    pub fn timeline(self, timeline: Timeline) -> Self {
        Self { timeline: Some(timeline), ..self }
    }

    /// Sets how files are read.
    #[must_use]
    pub fn io(self, mode: IoMode) -> Self {
        Self { mode, ..self }
    }

    /// Says that the files are still being written. A running server's data directory and its
    /// `pg_wal` are recognised without this.
    #[must_use]
    pub fn live(self, live: bool) -> Self {
        Self { live, ..self }
    }

    /// Finds the WAL in files, tar archives, directories or data directories, given in any order.
    ///
    /// # Errors
    /// If a path cannot be read, a file that is named is not WAL, there is no WAL at all, or it is
    /// encrypted, of an unsupported version, or of several clusters.
    pub fn open(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<WalSet> {
        let paths: Vec<_> = paths.into_iter().collect();
        let mut found = Discovered { mode: self.mode, ..Discovered::default() };
        for path in paths.iter().map(AsRef::as_ref) {
            if path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir()) {
                if paths.len() > 1 {
                    return Err(Error::new(
                        ErrorKind::Unsupported,
                        "a pipe must be the only input",
                    )
                    .in_file(path));
                }
                let pipe = std::fs::File::open(path).map_err(|error| Error::io(path, error))?;
                return self.open_stream(pipe, path);
            }
            found.add_path(path)?;
        }
        if let ([path], [(name, file)]) = (&paths[..], &mut found.segments[..])
            && *file.label == *path.as_ref()
            && let Ok((own, format)) = file.head(self.mode).and_then(|head| name_in_header(&head))
            && own.start(&format) != name.start(&format)
        {
            let message =
                format!("the file was renamed or recycled; it is read as {own}, which it holds");
            found.warnings.push(Error::new(ErrorKind::BadPage, message).in_file(&file.label));
            *name = own;
        }
        let first = paths.first().map_or(Path::new(""), AsRef::as_ref);
        self.settle(found).map_err(|error| error.in_file(first))
    }

    /// Reads segments that follow one another in a stream, perhaps compressed, or a tar archive.
    /// `name` stands for the stream in errors.
    ///
    /// Segments are read as they arrive, and only once. A tar archive is first copied to a
    /// temporary file, because its first segment may come last.
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub fn open_stream(
        &self,
        input: impl Read + Send + 'static,
        name: impl AsRef<Path>,
    ) -> Result<WalSet> {
        let label = name.as_ref();
        let (codec, input) = codec::unwrap(Box::new(input), label)?;
        let (head, input) =
            codec::peek(input, TAR_HEAD).map_err(|error| Codec::explain(codec, error, label))?;
        #[cfg(feature = "compression")]
        if codec::is_tar(&head) {
            return self.open_spooled(input, codec, label);
        }
        let (first, format) = name_in_header(&head).map_err(|error| error.in_file(label))?;
        let start = first.start(&format).unwrap_or(0);
        let contents =
            Contents::Stream { label: label.into(), start, codec, input: Mutex::new(Some(input)) };
        Ok(self.assemble(Discovered::default(), format, History::guessed(Vec::new()), contents))
    }

    #[cfg(feature = "compression")]
    fn open_spooled(
        &self,
        mut input: Stream<'_>,
        codec: Option<Codec>,
        label: &Path,
    ) -> Result<WalSet> {
        let (mut file, path) = tempfile::NamedTempFile::new()?.into_parts();
        let mut found = Discovered { mode: self.mode, ..Discovered::default() };
        found.flaws.extend(
            std::io::copy(&mut input, &mut file)
                .err()
                .map(|error| Codec::explain(codec, error, label)),
        );
        let spooled = super::stored::Stored::file(label, file.metadata()?.len());
        found.add_by_contents(super::stored::Stored { container: Arc::from(&*path), ..spooled })?;
        Ok(WalSet {
            _spool: Some(path),
            ..self.settle(found).map_err(|error| error.in_file(label))?
        })
    }

    fn settle(&self, mut found: Discovered) -> Result<WalSet> {
        let format = order::settle_format(&mut found)?;
        let history = order::settle_history(&mut found, &format, self.timeline)?;
        let segments = order::settle_segments(&mut found, &format, &history)?;
        let horizon =
            (self.live || found.is_live).then(|| find_horizon(&segments, &format, self.mode));
        Ok(WalSet { horizon, ..self.assemble(found, format, history, Contents::Files(segments)) })
    }

    fn assemble(
        &self,
        found: Discovered,
        format: WalFormat,
        history: History,
        contents: Contents,
    ) -> WalSet {
        WalSet {
            format,
            history,
            contents,
            mode: self.mode,
            horizon: None,
            flaws: found.flaws,
            warnings: found.warnings,
            data_directory: found.data_directory,
            #[cfg(feature = "compression")]
            _spool: None,
        }
    }
}

/// The last page that has its own address. In a compressed file, the first page stands for it.
fn find_horizon(segments: &[Segment], format: &WalFormat, mode: IoMode) -> u64 {
    let is_begun = |segment: &&Segment| {
        segment.file.head(mode).is_ok_and(|head| format.check_page(&head, segment.start, 0).is_ok())
    };
    let Some(Segment { start, end, file }) = segments.iter().rev().find(is_begun) else { return 0 };
    let is_written = |page: &u64| {
        let mut head = [0; LONG_HEADER];
        let read = file.open(page - start, mode).and_then(|mut input| input.read_exact(&mut head));
        read.is_ok() && format.check_page(&head, *page, 0).is_ok()
    };
    let pages = (0..(end - start).min(file.len).div_ceil(PAGE)).map(|index| start + index * PAGE);
    pages.rev().find(is_written).unwrap_or(*start)
}

impl WalSet {
    /// Opens one path with the default [`OpenOptions`].
    ///
    /// # Errors
    /// As for [`OpenOptions::open`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        OpenOptions::new().open([path])
    }

    /// The cluster's version, segment size and system id.
    pub fn format(&self) -> WalFormat {
        self.format
    }

    /// Where the first segment starts.
    pub fn start_lsn(&self) -> Lsn {
        Lsn(match &self.contents {
            Contents::Files(segments) => segments.first().map_or(0, |segment| segment.start),
            Contents::Stream { start, .. } => *start,
        })
    }

    /// Where the last segment ends; the WAL in it may end sooner. A stream's end is not known.
    pub fn end_lsn(&self) -> Option<Lsn> {
        match &self.contents {
            Contents::Files(segments) => segments.last().map(|segment| Lsn(segment.end)),
            Contents::Stream { .. } => None,
        }
    }

    /// Where crash recovery would start, if a data directory was opened: the redo point of the
    /// last completed checkpoint.
    ///
    /// # Errors
    /// If `global/pg_control` cannot be read, or is another cluster's.
    pub fn redo_lsn(&self) -> Result<Option<Lsn>> {
        let directory = self.data_directory.as_deref();
        directory
            .map(|directory| control::redo_point(directory, &self.format, self.mode))
            .transpose()
    }

    pub(crate) fn has_file_at(&self, position: u64) -> bool {
        let Contents::Files(segments) = &self.contents else { return false };
        let next = segments.get(segments.partition_point(|segment| segment.end <= position));
        next.is_some_and(|segment| segment.start <= position)
    }

    /// The file that holds a position, or else the name that it would have.
    pub(crate) fn file_at(&self, position: u64) -> PathBuf {
        let segments = match &self.contents {
            Contents::Files(segments) => segments,
            Contents::Stream { label, .. } => return label.to_path_buf(),
        };
        let start = self.format.segment_start(position);
        let near = segments.partition_point(|segment| segment.start <= start).saturating_sub(1);
        match segments.get(near) {
            Some(segment) if self.has_file_at(position) => segment.file.label.to_path_buf(),
            Some(segment) => {
                let timeline = self.history.at(start + self.format.segment_len() - 1);
                segment
                    .file
                    .label
                    .with_file_name(SegmentName::at(timeline, start, &self.format).to_string())
            }
            None => PathBuf::new(),
        }
    }
}

impl std::fmt::Debug for WalSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "WAL of {:?} from {}", self.format.dialect, self.start_lsn())
    }
}

//! What a query is about: which WAL, which range, which tables, and where their names come from.

use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::range::Requested;
use crate::catalog::NameList;
use crate::server::{url_in, without_password};
use crate::source::open::OpenOptions;
use crate::types::{Lsn, Timestamp};

/// How long to wait for a file that is still being written. A busy machine can delay an archiver's
/// copy or a server's write for this long.
const PATIENCE: Duration = Duration::from_secs(2);

/// How far a pass over the WAL has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The bytes of the range that have been read.
    pub bytes: u64,
    /// The length of the range, unless the WAL is a stream or is being followed.
    pub total_bytes: Option<u64>,
}

/// The settings for an analysis: which WAL, range and tables, and where names come from. See the
/// [module](super) for an example.
#[derive(Clone)]
pub struct Query {
    pub(super) paths: Vec<PathBuf>,
    pub(super) options: OpenOptions,
    pub(super) range: Requested,
    pub(super) shard: Option<(NonZeroU32, NonZeroU32)>,
    pub(super) backups: Vec<PathBuf>,
    pub(super) threads: usize,
    pub(super) keep_going: bool,
    pub(super) catalog: Option<PathBuf>,
    pub(super) list: Option<Arc<NameList>>,
    pub(super) skips_foreign_list: bool,
    /// True if the range comes from a [`Recording`](super::Recording). A range with no records is
    /// then not an error, since the recorded work may have written no WAL.
    pub(super) is_of_recording: bool,
    pub(super) tables: Vec<String>,
    pub(super) completion_target: Option<f64>,
    pub(super) progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

impl Query {
    /// A query of all the WAL under these paths, as for [`OpenOptions::open`]. The path `-` is
    /// standard input.
    ///
    /// With a `postgresql://` URL, names come from that server too, and a query with no range
    /// starts at the redo point of its last checkpoint.
    pub fn new(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Self {
            paths: paths.into_iter().map(|path| path.as_ref().to_owned()).collect(),
            options: OpenOptions::new().patience(PATIENCE),
            range: Requested::default(),
            shard: None,
            backups: Vec::new(),
            threads: 0,
            keep_going: false,
            catalog: None,
            list: None,
            skips_foreign_list: false,
            is_of_recording: false,
            tables: Vec::new(),
            completion_target: None,
            progress: Arc::new(|_| {}),
        }
    }

    /// Changes how the WAL is opened, such as which timeline is followed.
    #[must_use]
    pub fn options(mut self, change: impl FnOnce(OpenOptions) -> OpenOptions) -> Self {
        self.options = change(self.options);
        self
    }

    /// Limits the range to the records that start at or after this LSN.
    #[must_use]
    pub fn start(mut self, lsn: impl Into<Option<Lsn>>) -> Self {
        self.range.start = lsn.into();
        self
    }

    /// Limits the range to the records that end at or before this LSN.
    #[must_use]
    pub fn end(mut self, lsn: impl Into<Option<Lsn>>) -> Self {
        self.range.end = lsn.into();
        self
    }

    /// Limits the range to the WAL written after this time, as the timestamps in the WAL show it.
    #[must_use]
    pub fn since(mut self, time: impl Into<Option<Timestamp>>) -> Self {
        self.range.since = time.into();
        self
    }

    /// Limits the range to the WAL written up to this time, as the timestamps in the WAL show it.
    #[must_use]
    pub fn until(mut self, time: impl Into<Option<Timestamp>>) -> Self {
        self.range.until = time.into();
        self
    }

    /// Limits the range to the WAL written during this length of time before the newest commit or
    /// checkpoint.
    #[must_use]
    pub fn last(mut self, length: impl Into<Option<Duration>>) -> Self {
        self.range.last = length.into();
        self
    }

    /// Reads only one of `count` parts of the range, as [`Scan::shard`](crate::Scan::shard) does.
    #[must_use]
    pub fn shard(mut self, number: NonZeroU32, count: NonZeroU32) -> Self {
        self.shard = Some((number, count));
        self
    }

    /// Reads the WAL that a restore of this base backup would replay. The end of the range is then
    /// the recovery target.
    ///
    /// The name is a path, as for [`Backup::open`](crate::verify::Backup::open). With a repository
    /// among the query's paths, it may also be a label, `latest`, or `auto` for the newest backup
    /// that restores as far as the target. Call it again to add the other members of a chain of
    /// incrementals.
    #[must_use]
    pub fn backup(mut self, name: impl Into<PathBuf>) -> Self {
        self.backups.push(name.into());
        self
    }

    /// Sets the number of threads. 0, the default, is one for each processor, up to 16.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Sets whether a read goes on past damage and gaps.
    #[must_use]
    pub fn keep_going(mut self, keep_going: bool) -> Self {
        self.keep_going = keep_going;
        self
    }

    /// Takes relation names from the catalogs in this data directory or base backup, which may be
    /// given as for [`backup`](Self::backup). `auto` is the newest backup that ends before the
    /// range.
    ///
    /// By default, names come from the WAL itself, and from the data directory or the repository
    /// that holds it.
    #[must_use]
    pub fn catalog(mut self, path: impl Into<PathBuf>) -> Self {
        self.catalog = Some(path.into());
        self
    }

    /// Also takes relation names from this list, which was read from a server or a names file.
    #[must_use]
    pub fn names(mut self, list: impl Into<Arc<NameList>>) -> Self {
        self.list = Some(list.into());
        self
    }

    /// Sets whether a [`names`](Self::names) list from another cluster gives a warning instead of
    /// an error. This is for comparisons, whose two sides may be different clusters.
    #[must_use]
    pub fn skip_foreign_names(mut self, skips: bool) -> Self {
        self.skips_foreign_list = skips;
        self
    }

    /// Restricts the analysis to this table, with its indexes, TOAST, partitions and children. Call
    /// it again to add more tables.
    #[must_use]
    pub fn table(mut self, name: impl Into<String>) -> Self {
        self.tables.push(name.into());
        self
    }

    /// Overrides the server's `checkpoint_completion_target`, for [`advise`](Self::advise) and
    /// [`predict`](Self::predict).
    #[must_use]
    pub fn checkpoint_completion_target(mut self, target: impl Into<Option<f64>>) -> Self {
        self.completion_target = target.into();
        self
    }

    /// Sets a callback that is called, from any thread, about once for each segment read.
    #[must_use]
    pub fn progress(mut self, progress: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.progress = Arc::new(progress);
        self
    }

    /// The options with which the WAL is opened. If the paths hold several clusters, the range
    /// selects the cluster.
    pub(super) fn open_options(&self) -> OpenOptions {
        let mut options = self.options.clone();
        options.cluster.start = self.range.start.map(Lsn::get);
        options.cluster.end = self.range.end.map(Lsn::get);
        options
    }

    pub(super) fn reads_standard_input(&self) -> bool {
        self.paths.iter().any(|path| path == Path::new("-"))
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths = self
            .paths
            .iter()
            .map(|path| url_in(path).map_or(path.clone(), |url| without_password(url).into()));
        f.debug_struct("Query").field("paths", &Vec::from_iter(paths)).finish_non_exhaustive()
    }
}

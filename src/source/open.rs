//! Opens a [`WalSet`]: finds the files, accounts for each, and chooses those to read.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::find::cluster::ClusterChoice;
use super::find::discover::Discovered;
use super::find::header::Place;
use super::find::{choose, cluster, left_out, survey, upload};
use super::inventory::{Cluster, Inventory, Reason};
use super::set::{Contents, WalSet};
use crate::error::{Error, ErrorKind, Result, fail_at_machine_fault};
use crate::format::crc::Crc;
use crate::format::version::Dialect;
use crate::pgdata::directory::DataDirectory;
use crate::server::{Server, ServerWal, url_in};
use crate::store::codec;
use crate::store::codec::{Codec, TAR_HEAD};
use crate::store::io::IoMode;
use crate::store::mapping;
use crate::store::name::Role;
use crate::types::{Lsn, Timeline};

/// The most times that the input is listed, if it keeps changing during the listing.
const LISTINGS: usize = 4;
const DEFAULT_PATIENCE: Duration = Duration::from_millis(100);

/// Settings for opening a [`WalSet`].
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    timeline: Option<Timeline>,
    pub(crate) cluster: ClusterChoice,
    mode: IoMode,
    live: bool,
    patience: Option<Duration>,
    catches_sigbus: bool,
    skipped: Arc<HashSet<PathBuf>>,
    /// The connection to use for a server's URL, in place of a new one.
    pub(crate) server: Option<Arc<Server>>,
    /// The record formats that an earlier opening of the same WAL chose. Reusing them saves
    /// comparing releases again for WAL from a development build of PostgreSQL.
    pub(crate) rules: Option<&'static Dialect>,
}

impl OpenOptions {
    /// The default options: follow the newest timeline, and use [`IoMode::Read`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Follows the history of this timeline, rather than of the newest.
    #[must_use]
    pub fn timeline(self, timeline: Timeline) -> Self {
        Self { timeline: Some(timeline), ..self }
    }

    /// If the input holds WAL of several clusters, reads the cluster with this system identifier.
    #[must_use]
    pub fn cluster(mut self, system_id: u64) -> Self {
        self.cluster.system_id = Some(system_id);
        self
    }

    /// Sets how files are read. Memory-mapping is faster, but needs
    /// [`catch_sigbus`](Self::catch_sigbus) if another process might truncate a file.
    #[must_use]
    pub fn io(self, mode: IoMode) -> Self {
        Self { mode, ..self }
    }

    /// Declares that the files are still being written, so that WAL which stops in mid-segment or
    /// mid-record is a normal end. A running server's data directory and its `pg_wal` are
    /// recognised without this.
    #[must_use]
    pub fn live(self, live: bool) -> Self {
        Self { live, ..self }
    }

    /// Sets how long after its last write a file that looks damaged is polled for changes. A file
    /// that changes was still being written, and is not reported. The default is 100 ms; a busy
    /// machine may need seconds.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// Sets whether a file that is truncated while it is mapped is reported as damage. Otherwise
    /// Unix kills the process with `SIGBUS`. If set, opening installs a handler for that signal,
    /// which stays for the life of the process.
    #[must_use]
    pub fn catch_sigbus(self, catches_sigbus: bool) -> Self {
        Self { catches_sigbus, ..self }
    }

    /// Excludes these directories from the search for WAL. Their paths must be canonical, as
    /// `paths::resolved` returns them.
    pub(crate) fn skip(self, directories: HashSet<PathBuf>) -> Self {
        Self { skipped: Arc::new(directories), ..self }
    }

    /// Like [`open`](Self::open), but for WAL from a development build of PostgreSQL, it does not
    /// test which release's record formats fit best.
    pub(crate) fn find(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<WalSet> {
        Crc::check_choice()?;
        let paths: Vec<_> = paths.into_iter().collect();
        let paths: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
        if let Some(url) = paths.iter().find_map(|path| url_in(path)) {
            if paths.len() > 1 {
                let message = "a server's URL must be the only input";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            let server = self.server.clone().map_or_else(|| Server::connect(url), Ok)?.look()?;
            if let Some(start) =
                self.cluster.start.filter(|start| (1..server.start).contains(start))
            {
                let message = format_args!(
                    "the server no longer has the WAL at {}; its oldest is at {}, so read an archive for what came before",
                    Lsn(start),
                    Lsn(server.start)
                );
                return Err(Error::new(ErrorKind::Gap, message).in_file(&server.server.label));
            }
            return self.find_on_server(server);
        }
        if let Some(path) = paths.iter().find(|path| is_pipe(path)) {
            if paths.len() > 1 {
                return Err(Error::new(ErrorKind::Unsupported, "a pipe must be the only input")
                    .in_file(path));
            }
            let pipe = std::fs::File::open(path).map_err(|error| Error::io(path, error))?;
            return self.find_in_stream(pipe, path);
        }
        let first = paths.first().copied().unwrap_or(Path::new(""));
        self.open_files(&paths).map_err(|error| error.in_file(first))
    }

    pub(crate) fn find_on_server(&self, server: ServerWal) -> Result<WalSet> {
        let mut found = Discovered::new(IoMode::Read);
        server.files().into_iter().for_each(|file| found.add_by_name(file));
        let mut wal = self.build_set(found).map_err(|error| error.in_file(&server.server.label))?;
        wal.format.dialect = self.rules.unwrap_or(wal.format.dialect);
        Ok(WalSet { server: Some(server), ..wal })
    }

    /// Lists the paths and opens the WAL. A directory listing can miss a file that is added during
    /// it, and yet see a later file. If a changing directory shows a gap, it is therefore listed
    /// again, ignoring segments newer than the first listing's newest.
    fn open_files(&self, paths: &[&Path]) -> Result<WalSet> {
        let mut newest = None;
        let mut listings = 0;
        loop {
            let mut found = self.discover(paths)?;
            listings += 1;
            let is_last = listings == LISTINGS;
            if !is_last && found.data_directory.as_ref().is_some_and(DataDirectory::has_moved_on) {
                newest = None;
                continue;
            }
            let is_second_look = newest.is_some();
            for file in &mut found.files {
                if is_second_look && file.segment.map(|name| name.number()) > newest {
                    file.left_out = Some(Reason::Uploading);
                }
            }
            newest = found.files.iter().filter_map(|file| Some(file.segment?.number())).max();
            let was_changing = found.was_changing;
            let wal = self.build_set(found)?;
            if is_last || is_second_look || !was_changing || !wal.has_gap() {
                return Ok(wal);
            }
        }
    }

    fn discover(&self, paths: &[&Path]) -> Result<Discovered> {
        let mut found = Discovered::new(self.mode);
        found.skipped = Arc::clone(&self.skipped);
        for path in paths {
            found.add_path(path)?;
        }
        // A single named file is read as the segment in its header, whatever its name says.
        if let [file] = &mut found.files[..]
            && let (true, Role::Segment(name) | Role::Upload(name)) =
                (file.was_named && file.stored.offset.is_none(), file.stored.name.role)
            && let Ok(place) = Place::of_file(&file.stored, self.mode)
        {
            file.left_out = None;
            if !place.agrees_with(name) {
                let message = format!(
                    "the file was renamed or recycled; it is read as {}, the segment that its header names",
                    place.name()
                );
                found
                    .warnings
                    .push(Error::new(ErrorKind::BadPage, message).in_file(&file.stored.label));
                file.segment = Some(place.name());
            }
        }
        Ok(found)
    }

    /// Like [`open_stream`](Self::open_stream), but without the step that chooses which release's
    /// record formats to use for WAL from a development build of PostgreSQL.
    pub(crate) fn find_in_stream(
        &self,
        input: impl Read + Send + 'static,
        name: impl AsRef<Path>,
    ) -> Result<WalSet> {
        Crc::check_choice()?;
        let label = name.as_ref();
        let (codec, input) = codec::unwrap(Box::new(input), label)?;
        let (head, input) =
            codec::peek(input, TAR_HEAD).map_err(|error| Codec::explain(codec, error, label))?;
        #[cfg(feature = "compression")]
        if codec::is_tar(&head) {
            return self.open_spooled(input, codec, label).map_err(|error| error.in_file(label));
        }
        let Place { format, start, .. } = Place::of(&head).map_err(|error| error.in_file(label))?;
        let cluster = Cluster::new(format.system_id(), format.segment_size(), Ok(format));
        let clusters = vec![Cluster { is_read: true, ..cluster }];
        let contents =
            Contents::Stream { label: label.into(), start, codec, input: Mutex::new(Some(input)) };
        let inventory = Inventory { clusters, ..Inventory::default() };
        Ok(WalSet { inventory, ..WalSet::new(format, contents, self.mode) })
    }

    #[cfg(feature = "compression")]
    fn open_spooled(
        &self,
        mut input: crate::store::io::Stream<'_>,
        codec: Option<Codec>,
        label: &Path,
    ) -> Result<WalSet> {
        let mut spool = crate::store::spool::Spool::new()?;
        let mut found = Discovered::new(IoMode::Read);
        if let Err(error) = spool.append(&mut input)? {
            found.flaws.push(Codec::explain(codec, error, label));
        }
        found.add_named(crate::store::file::StoredFile::spooled(label, spool))?;
        self.build_set(found)
    }

    /// Chooses the cluster, the timeline and one file for each segment, and builds the [`WalSet`].
    fn build_set(&self, mut found: Discovered) -> Result<WalSet> {
        if self.catches_sigbus {
            mapping::catch_sigbus();
        }
        let (mode, patience) = (found.mode, self.patience.unwrap_or(DEFAULT_PATIENCE));
        let clusters = cluster::identify(&mut found)?;
        let (chosen, format) = cluster::choose(&mut found, &clusters, &self.cluster)?;
        upload::mark(&mut found.files, &format, mode, patience);
        let history = choose::history(&mut found, chosen, self.timeline)?;
        choose::mark_unwritten(&mut found.files, &format, mode);
        let segments = choose::segments(&mut found.files, &format, &history, mode)?;
        left_out::mark_may_matter(&mut found.files, self.timeline.is_some());
        let inventory = survey::inventory(found.files, clusters, chosen, &history, mode);
        let causes = inventory.files.iter().filter_map(|file| file.cause.as_ref());
        let causes = causes.filter(|cause| !cause.is_cold_object());
        fail_at_machine_fault(causes.chain(&found.warnings).chain(&found.flaws))?;
        Ok(WalSet {
            inventory,
            history,
            asked_timeline: self.timeline,
            is_live: self.live,
            patience,
            flaws: found.flaws,
            warnings: found.warnings,
            data_directory: found.data_directory,
            ..WalSet::new(format, Contents::Files(segments), mode)
        })
    }
}

pub(crate) fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

//! Presents a server's WAL as the files of its `pg_wal`, which are fetched as they are read.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::connection::without_password;
use super::facts::Facts;
use super::spool::Spool;
use super::walsender::{Position, Walsender};
use crate::error::{Error, ErrorKind, Result};
use crate::format::page::PAGE;
use crate::pgdata::timeline::TimelineHistory;
use crate::store::container::{Container, Remote};
use crate::store::file::{Activity, Home, StoredFile};
use crate::store::io::Stream;
use crate::store::name::{SegmentName, history_name};
use crate::sync::lock;
use crate::types::Lsn;

/// A large read fetches WAL up to the next multiple of this many bytes. Each fetch starts and ends
/// a `START_REPLICATION`, which costs two round trips.
const BURST: u64 = 16 << 20;
/// The pauses before each attempt at a command, if the connection keeps being lost.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::ZERO, Duration::from_millis(500)];

/// The replication connection, with the server's flush position and timeline history as last asked
/// for.
struct Link {
    walsender: Option<Walsender>,
    position: Position,
    history_file: Vec<u8>,
    history: TimelineHistory,
}

/// One server, with the WAL that has been fetched from it.
#[derive(derive_more::Debug)]
#[debug("{label:?}")]
pub(crate) struct Server {
    pub(crate) dsn: String,
    /// The server's URL without its password, for messages.
    pub(crate) label: PathBuf,
    pub(crate) segment_len: u64,
    link: Mutex<Link>,
    spool: Mutex<Spool>,
}

/// A server as it was when its WAL was listed.
#[derive(Clone, Debug)]
pub(crate) struct ServerWal {
    pub(crate) server: Arc<Server>,
    pub(crate) position: Position,
    /// What was learned over an ordinary SQL connection, or the error if that failed. WAL can be
    /// read without it.
    pub(crate) facts: Result<Facts>,
    /// The LSN at which the oldest segment to be read starts.
    pub(crate) start: u64,
}

impl Server {
    pub(crate) fn connect(dsn: &str) -> Result<Arc<Self>> {
        let walsender = Walsender::connect(dsn)?;
        let (position, segment_len) = (walsender.position()?, walsender.segment_size()?.into());
        let history_file = walsender.history(position.timeline)?;
        let history = TimelineHistory::parse(&history_file, position.timeline)?;
        Ok(Arc::new(Self {
            dsn: dsn.to_owned(),
            label: without_password(dsn).into(),
            segment_len,
            link: Mutex::new(Link { walsender: Some(walsender), position, history_file, history }),
            spool: Mutex::new(Spool::new()?),
        }))
    }

    /// Calls `run` with the replication connection. If the connection is lost, it reconnects and
    /// calls `run` again, making one attempt for each of the `PAUSES`.
    fn retry<T>(
        &self,
        link: &mut Link,
        mut run: impl FnMut(&Walsender, &mut Link) -> Result<T>,
    ) -> Result<T> {
        let mut first_failure = None;
        for pause in PAUSES {
            std::thread::sleep(pause);
            let walsender =
                link.walsender.take().map_or_else(|| self.reconnect(link.position.system_id), Ok);
            let result = walsender.and_then(|walsender| {
                let result = run(&walsender, link);
                // Keep the connection only after success or a removed segment (`Gap`). After any
                // other failure, it may still be in the middle of a `COPY`.
                link.walsender = Some(walsender).filter(|_| {
                    result.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Gap)
                });
                result
            });
            match result {
                Err(error) if error.kind() == ErrorKind::Connection => {
                    _ = first_failure.get_or_insert(error)
                }
                result => return result.map_err(|error| error.in_file(&self.label)),
            }
        }
        Err(first_failure
            .unwrap_or_else(|| Error::of_server(ErrorKind::Connection, "cannot connect"))
            .in_file(&self.label))
    }

    fn reconnect(&self, system_id: u64) -> Result<Walsender> {
        let lost = |error: Error| {
            Error::of_server(
                error.kind(),
                format_args!("the connection to the server was lost, and walstat {error}"),
            )
        };
        let walsender = Walsender::connect(&self.dsn).map_err(lost)?;
        if walsender.position()?.system_id != system_id {
            return Err(Error::of_server(
                ErrorKind::ForeignCluster,
                "another cluster now answers at this address",
            ));
        }
        Ok(walsender)
    }

    /// Asks how far the WAL is flushed, and on which timeline.
    pub(crate) fn position(&self) -> Result<Position> {
        self.retry(&mut lock(&self.link), |walsender, link| {
            let position = walsender.position()?;
            if position.timeline != link.position.timeline {
                link.history_file = walsender.history(position.timeline)?;
                link.history = TimelineHistory::parse(&link.history_file, position.timeline)?;
                // The new timeline may have other WAL at positions that were fetched from the old
                // one.
                lock(&self.spool).restart(u64::MAX);
            }
            link.position = position;
            Ok(position)
        })
    }

    /// Makes sure that the spool, the temporary file of fetched WAL, has the WAL at `position`. If
    /// it does not, WAL is streamed from the server up to `end`.
    fn fetch(&self, position: u64, end: u64) -> Result<()> {
        self.retry(&mut lock(&self.link), |walsender, link| {
            loop {
                let start = lock(&self.spool).end_in_block(position);
                if start > position {
                    return Ok(());
                }
                // Ask for the timeline that owns the segment's last byte. A timeline's first
                // segment has a copy of the parent's WAL, and the parent's own file for that
                // segment may have been renamed to `.partial`.
                let timeline = link.history.at(start | (self.segment_len - 1));
                let limit = link.history.span(timeline).end.min(link.position.flushed.0);
                let store = |at: u64, bytes: &[u8]| {
                    let len =
                        bytes.len().min(limit.saturating_sub(at).try_into().unwrap_or(usize::MAX));
                    lock(&self.spool).write(at, &bytes[..len])
                };
                match (start < limit)
                    .then(|| walsender.stream(timeline, start..end.min(limit), store))
                {
                    // A later segment has been removed, but the WAL at `position` did arrive.
                    Some(Err(error))
                        if error.kind() == ErrorKind::Gap
                            && lock(&self.spool).end_in_block(position) > position => {}
                    streamed => streamed.unwrap_or(Ok(()))?,
                }
                if lock(&self.spool).end_in_block(position) <= start {
                    let message = format!(
                        "the connection to the server was lost: it stopped sending WAL at {}",
                        Lsn(start)
                    );
                    return Err(Error::of_server(ErrorKind::Connection, message));
                }
            }
        })
    }

    /// Empties the spool of fetched WAL, and from now on never evicts WAL at or after the start of
    /// the segment that contains `position`. Returns that segment's start.
    pub(crate) fn keep_from(&self, position: Lsn) -> Lsn {
        let start = position.0 - position.0 % self.segment_len;
        lock(&self.spool).restart(start);
        Lsn(start)
    }

    /// Fetches the part of `range` that the server has flushed, and returns the LSN at which that
    /// part ends.
    pub(crate) fn fetch_range(&self, range: std::ops::Range<Lsn>) -> Result<Lsn> {
        let (mut position, end) = (range.start.0, self.position()?.flushed.min(range.end));
        while position < end.0 {
            self.fetch(position, end.0)?;
            position = lock(&self.spool).end_in_block(position).max(position + 1);
        }
        Ok(end.max(range.start))
    }

    /// The start LSN of the oldest segment from which the server has all the WAL up to `flushed`.
    fn oldest(&self, flushed: u64, facts: Option<&Facts>) -> Result<u64> {
        let kept_from = lock(&self.spool).kept_from;
        let newest = (flushed.saturating_sub(1).min(kept_from) / self.segment_len).max(1);
        let is_there = |number: u64| match self
            .fetch(number * self.segment_len, number * self.segment_len + PAGE)
        {
            Err(error) if error.kind() == ErrorKind::Gap => Ok(false),
            fetched => fetched.map(|()| true),
        };
        let (mut gone, mut there, mut step) = (0, newest, 1);
        if let Some(listed) = facts.and_then(|facts| facts.segments.as_ref()) {
            let starts = HashSet::<u64>::from_iter(
                listed.iter().filter_map(|name| name.start(self.segment_len as u32)),
            );
            let older = (1..newest)
                .rev()
                .take_while(|number| starts.contains(&(number * self.segment_len)));
            let oldest = older.last().unwrap_or(newest);
            // Being listed is not enough: a walsender refuses a segment that is still in `pg_wal`
            // if a later segment has been removed (`CheckXLogRemoved`).
            if oldest == newest || is_there(oldest)? {
                return Ok(oldest * self.segment_len);
            }
            gone = oldest;
        }
        // The protocol cannot list segments, so go back in growing steps until one is gone, and
        // then bisect.
        while there - gone > 1 {
            let number =
                if gone == 0 { there.saturating_sub(step).max(1) } else { gone.midpoint(there) };
            if is_there(number)? {
                (there, step) = (number, step * 2);
            } else {
                gone = number;
            }
        }
        Ok(there * self.segment_len)
    }

    /// Finds out which WAL the server has.
    pub(crate) fn look(self: &Arc<Self>) -> Result<ServerWal> {
        let (facts, position) = (Facts::ask(&self.dsn), self.position()?);
        let start = self.oldest(position.flushed.0, facts.as_ref().ok())?;
        Ok(ServerWal { server: Arc::clone(self), position, facts, start })
    }
}

impl ServerWal {
    /// Asks the server for its flush position again, for a reader that has read up to `position`.
    /// The result leaves out the segments before the last segment that was read.
    pub(crate) fn after(&self, position: Lsn) -> Result<Self> {
        let last_read = position.0.saturating_sub(1);
        let start = self.start.max(last_read - last_read % self.server.segment_len);
        Ok(Self { position: self.server.position()?, start, ..self.clone() })
    }

    /// The segments, and the history file of the server's timeline.
    pub(crate) fn files(&self) -> Vec<StoredFile> {
        let (server, link) = (&self.server, lock(&self.server.link));
        let home = Home::Server {
            activity: Activity::Running,
            is_standby: self.facts.as_ref().is_ok_and(|facts| facts.is_standby),
        };
        // The path for messages leaves out the server's URL, since a file name appended to a URL's
        // `?query` part would be confusing.
        let listed = |name: String, len| {
            StoredFile::listed(&Path::new("the server's pg_wal").join(name), len, None, home)
        };
        let segments = (self.start..self.position.flushed.0)
            .step_by(server.segment_len as usize)
            .map(|start| {
                let end = start.saturating_add(server.segment_len);
                let name =
                    SegmentName::at(link.history.at(end - 1), start, server.segment_len as u32);
                let reader = Segment {
                    server: Arc::clone(server),
                    position: start,
                    flushed: self.position.flushed.0.min(end),
                    end,
                };
                StoredFile {
                    container: Container::Remote(Arc::new(reader)),
                    ..listed(name.to_string(), server.segment_len)
                }
            });
        let history = (link.position.timeline.0 > 1).then(|| StoredFile {
            head: Some(Ok(link.history_file[..].into())),
            ..listed(history_name(link.position.timeline), link.history_file.len() as u64)
        });
        segments.chain(history).collect()
    }
}

/// Reads one segment from `position` on. Past `flushed` it reads zeros, as in a segment that is
/// being written.
#[derive(Clone, Debug)]
struct Segment {
    server: Arc<Server>,
    position: u64,
    flushed: u64,
    end: u64,
}

impl Remote for Segment {
    fn open_at(&self, offset: u64) -> Stream<'static> {
        let position = self.position.saturating_add(offset).min(self.end);
        let zeros = io::repeat(0).take(self.end - position.max(self.flushed));
        Box::new(Self { position, ..self.clone() }.chain(zeros))
    }
}

impl Read for Segment {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = out.len().min(self.flushed.saturating_sub(self.position) as usize);
        // A read of up to two pages only inspects a header, so fetch just that. A longer read is
        // part of a scan, so fetch ahead to the next multiple of `BURST`.
        let end = if len as u64 > 2 * PAGE {
            (self.position + 1).next_multiple_of(BURST)
        } else {
            self.position + len as u64
        };
        if len == 0 {
            return Ok(0);
        }
        loop {
            let count = lock(&self.server.spool)
                .read(self.position, &mut out[..len])
                .map_err(io::Error::other)?;
            if count > 0 {
                self.position += count as u64;
                return Ok(count);
            }
            self.server.fetch(self.position, end).map_err(|error| match error.kind() {
                ErrorKind::Gap => {
                    let message = "the server has removed this segment before it could be read; read an archive, or raise wal_keep_size";
                    io::Error::other(Error::new(ErrorKind::Gap, message))
                }
                _ => io::Error::other(error),
            })?;
        }
    }
}

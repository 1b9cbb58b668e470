//! The commands of the physical replication protocol.
//!
//! WAL is streamed in short bursts, and only WAL that is already flushed. Between bursts the
//! walsender is idle, so it does not delay a server shutdown. No slot is used and no position is
//! ever reported, so the server keeps no WAL for walstat, and never takes it for a synchronous
//! standby.

use std::ops::Range;
use std::time::{Duration, Instant};

use byteorder::{BE, ByteOrder};

use super::connection::Connection;
use super::libpq::{PGRES_COPY_BOTH, PGRES_COPY_IN};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{Lsn, Timeline};

/// The header of an `XLogData` message: `w`, the data's LSN, the end of the server's WAL, and its
/// clock.
const DATA_HEADER: usize = 25;
/// A standby status update whose LSNs are all `InvalidXLogRecPtr`. It prevents `wal_sender_timeout`
/// without reporting any position.
const STILL_HERE: [u8; 34] = {
    let mut message = [0; 34];
    message[0] = b'r';
    message
};
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// The answer to `IDENTIFY_SYSTEM`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(super) system_id: u64,
    pub(super) timeline: Timeline,
    /// How far the WAL is flushed, which is as far as a walsender sends it.
    pub(crate) flushed: Lsn,
}

pub(super) struct Walsender(Connection);

impl Walsender {
    pub(super) fn connect(dsn: &str) -> Result<Self> {
        Connection::for_wal(dsn).map(Self)
    }

    pub(super) fn position(&self) -> Result<Position> {
        let row = self.0.run("IDENTIFY_SYSTEM")?;
        Ok(Position {
            system_id: row.get(0)?,
            timeline: Timeline(row.get(1)?),
            flushed: row.get(2)?,
        })
    }

    pub(super) fn segment_size(&self) -> Result<u32> {
        let shown: String = self.0.run("SHOW wal_segment_size")?.get(0)?;
        let in_unit = |unit, shift: u32| {
            shown.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(1 << shift)
        };
        let size = in_unit("MB", 20).or(in_unit("GB", 30)).filter(|size| size.is_power_of_two());
        size.ok_or_else(|| {
            Error::new(
                ErrorKind::Server,
                format_args!(
                    "the server's wal_segment_size, {shown}, is not one that PostgreSQL allows"
                ),
            )
        })
    }

    /// The contents of a timeline's history file. The first timeline has none.
    pub(super) fn history(&self, timeline: Timeline) -> Result<Vec<u8>> {
        let rows = (timeline.0 > 1)
            .then(|| self.0.run(&format!("TIMELINE_HISTORY {timeline}")))
            .transpose()?;
        Ok(rows
            .and_then(|rows| rows.iter().next().map(|[_, text]| text.to_vec()))
            .unwrap_or_default())
    }

    /// Streams the WAL of `range`, and calls `take` with the start position and the bytes of each
    /// piece. `take` also gets any WAL past the range's end that the server had already sent.
    pub(super) fn stream(
        &self,
        timeline: Timeline,
        range: Range<u64>,
        mut take: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let raw = &self.0.raw;
        let command =
            format!("START_REPLICATION PHYSICAL {} TIMELINE {timeline}", Lsn(range.start));
        if self.0.check(raw.exec(&command)?)?.status() != PGRES_COPY_BOTH {
            return Ok(());
        }
        let (mut reached, mut has_ended, mut last_status) = (range.start, false, Instant::now());
        let mut on_message = |message: &[u8]| match message.split_at_checked(DATA_HEADER) {
            Some((header @ [b'w', ..], data)) if BE::read_u64(&header[1..]) == reached => {
                take(reached, data)?;
                reached = reached.saturating_add(data.len() as u64);
                Ok(reached >= range.end)
            }
            Some(([b'w', ..], _)) => {
                Err(Error::of_server(ErrorKind::Server, "the server sent WAL out of order"))
            }
            _ => Ok(false),
        };
        while let Some(is_done) = raw.copy_data(&mut on_message).transpose()? {
            if !has_ended && (is_done || last_status.elapsed() > STATUS_INTERVAL) {
                raw.put_copy((!is_done).then_some(&STILL_HERE));
                (has_ended, last_status) = (is_done, Instant::now());
            }
        }
        // At the end of a timeline the server sends `CopyDone` first. libpq then reports
        // `PGRES_COPY_IN`, and the client has to send its own `CopyDone`.
        let mut ending = Ok(());
        while let Some(result) = raw.next_result() {
            match self.0.check(Some(result)).map(|result| result.status()) {
                Ok(PGRES_COPY_IN) if raw.is_open() => raw.put_copy(None),
                Ok(_) if raw.is_open() => {}
                Ok(_) => return self.0.check(None).map(drop),
                Err(error) if raw.is_open() => ending = ending.and(Err(error)),
                Err(error) => return Err(error),
            }
        }
        ending
    }
}

//! The one thing read from `global/pg_control`: where crash recovery would start.
//!
//! In every supported version the file starts with the system id, and has the last completed
//! checkpoint's redo LSN at offset 40.

use std::io::Read;
use std::path::Path;

use byteorder::{ByteOrder, LE};

use super::io::{IoMode, open_at};
use crate::error::{Error, ErrorKind, Result};
use crate::format::page::WalFormat;
use crate::types::Lsn;

pub(crate) fn redo_point(data_directory: &Path, format: &WalFormat, mode: IoMode) -> Result<Lsn> {
    let path = data_directory.join("global/pg_control");
    let mut head = [0; 48];
    let read = open_at(&path, 0, mode).and_then(|mut file| file.read_exact(&mut head));
    read.map_err(|error| Error::io(&path, error))?;
    if format.system_id() != Some(LE::read_u64(&head)) {
        let message = "the control file is of another cluster than the WAL beside it";
        return Err(Error::new(ErrorKind::ForeignCluster, message).in_file(&path));
    }
    Ok(Lsn(LE::read_u64(&head[40..])))
}

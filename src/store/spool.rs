//! A temporary file for data that must be read out of order. The file is unlinked, so a signal or a
//! crash cannot leave it behind.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::sync::lock;

#[derive(Clone, Debug)]
pub(crate) struct Spool {
    file: Arc<Mutex<File>>,
    len: u64,
}

impl Spool {
    pub(crate) fn new() -> Result<Self> {
        let file = tempfile::tempfile().map_err(Error::temporary_file)?;
        Ok(Self { file: Arc::new(Mutex::new(file)), len: 0 })
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// Appends all of `input`. The outer error is a failure to write the temporary file, and the
    /// inner error is a failure to read `input`.
    pub(crate) fn append(&mut self, input: &mut dyn Read) -> Result<io::Result<()>> {
        let mut file = lock(&self.file);
        file.seek(SeekFrom::Start(self.len)).map_err(Error::temporary_file)?;
        let mut buffer = vec![0; 1 << 17];
        loop {
            match input.read(&mut buffer) {
                Ok(0) => return Ok(Ok(())),
                Ok(count) => {
                    file.write_all(&buffer[..count]).map_err(Error::temporary_file)?;
                    self.len += count as u64;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Ok(Err(error)),
            }
        }
    }

    pub(crate) fn reader(&self, position: u64) -> SpoolReader {
        SpoolReader { file: Arc::clone(&self.file), position }
    }
}

pub(crate) struct SpoolReader {
    file: Arc<Mutex<File>>,
    position: u64,
}

impl Read for SpoolReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut file = lock(&self.file);
        file.seek(SeekFrom::Start(self.position))?;
        let count = file.read(out)?;
        self.position += count as u64;
        Ok(count)
    }
}

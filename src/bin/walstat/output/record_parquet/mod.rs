//! Writes WAL records as a Parquet file. The threads that scan the WAL pack each record into a row
//! of bytes, and separate encoder threads turn those rows into Parquet row groups.

mod group;
mod row;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use group::Group;
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;
pub use row::pack;

/// The bytes of packed rows that make one row group, which is about 100,000 rows.
const GROUP_BYTES: usize = 20 << 20;

/// The limit on encoder threads. Further threads would only wait for the scan while holding memory.
const ENCODERS_AT_MOST: usize = 6;

/// Writes packed rows to a Parquet file. Each `write` must hold whole rows. Clones share the file.
#[derive(Clone)]
pub struct ParquetWriter(Arc<Mutex<State>>);

struct State {
    file: SerializedFileWriter<Box<dyn Write + Send>>,
    schema: Arc<SchemaDescriptor>,
    rows: Vec<u8>,
    /// The running encoder threads, in row order. Each returns its row group, and its input buffer
    /// for reuse.
    encoders: VecDeque<JoinHandle<(Result<Group>, Vec<u8>)>>,
    most_encoders: usize,
}

impl ParquetWriter {
    pub fn new(file: Box<dyn Write + Send>, threads: Option<u16>) -> Result<Self> {
        let root = Arc::new(parse_message_type(row::SCHEMA)?);
        let schema = Arc::new(SchemaDescriptor::new(Arc::clone(&root)));
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true);
        for column in schema.columns().iter().filter(|column| column.physical_type() == Type::INT64)
        {
            properties = properties
                .set_column_dictionary_enabled(column.path().clone(), false)
                .set_column_encoding(column.path().clone(), Encoding::DELTA_BINARY_PACKED);
        }
        // Min/max statistics on these columns let a query skip row groups outside its range.
        for name in ["lsn", "time", "xid"] {
            properties =
                properties.set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk);
        }
        let processors = || std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self(Arc::new(Mutex::new(State {
            file: SerializedFileWriter::new(file, root, Arc::new(properties.build()))?,
            schema,
            rows: Vec::new(),
            encoders: VecDeque::new(),
            most_encoders: threads.map_or_else(processors, usize::from).min(ENCODERS_AT_MOST),
        }))))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes the last rows and the footer.
    pub fn finish(self) -> Result<()> {
        let mut state = self.state();
        if !state.rows.is_empty() {
            state.start_group()?;
        }
        while !state.encoders.is_empty() {
            state.write_oldest_group()?;
        }
        state.file.finish().map(drop)
    }
}

impl State {
    fn start_group(&mut self) -> Result<()> {
        let spare = if self.encoders.len() >= self.most_encoders {
            self.write_oldest_group()?
        } else {
            Vec::new()
        };
        let rows = std::mem::replace(&mut self.rows, spare);
        let (schema, properties) = (Arc::clone(&self.schema), Arc::clone(self.file.properties()));
        let encode = move || (group::encode(&rows, &schema, &properties), rows);
        self.encoders.push_back(std::thread::Builder::new().spawn(encode)?);
        Ok(())
    }

    /// Waits for the oldest encoder and writes its row group. Returns its input buffer, emptied.
    fn write_oldest_group(&mut self) -> Result<Vec<u8>> {
        let Some(Ok((group, mut buffer))) = self.encoders.pop_front().map(JoinHandle::join) else {
            return Err(ParquetError::General("a row group could not be encoded".to_owned()));
        };
        let mut writer = self.file.next_row_group()?;
        for (pages, closed) in group? {
            writer.append_column(&bytes::Bytes::from(pages), closed)?;
        }
        writer.close()?;
        buffer.clear();
        Ok(buffer)
    }
}

impl Write for ParquetWriter {
    fn write(&mut self, rows: &[u8]) -> io::Result<usize> {
        let mut state = self.state();
        if state.rows.len() + rows.len() > GROUP_BYTES && !state.rows.is_empty() {
            state.start_group()?;
        }
        state.rows.extend_from_slice(rows);
        Ok(rows.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

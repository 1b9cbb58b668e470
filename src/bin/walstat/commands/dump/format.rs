//! The output formats of `walstat dump`, and the file or stream that they are written to.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;
use walstat::catalog::Names;
use walstat::{Printer, Record, Timetable};

#[cfg(feature = "parquet")]
use crate::output::record_parquet::{self, ParquetWriter};
use crate::output::{NewFile, record_csv, writer_to};

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// pg_waldump's lines
    #[value(alias = "text")]
    Table,
    /// One object per line, with typed fields
    Json,
    /// One row per record, with its first block
    Csv,
    /// One row per record, with typed columns and all its blocks; needs --out
    Parquet,
}

impl Format {
    pub fn printer(
        self,
        has_block_details: bool,
        names: Arc<Names>,
        times: Arc<Timetable>,
    ) -> impl Fn(&Record<'_>, &mut Vec<u8>) -> walstat::Result<()> {
        let printer = match self {
            Self::Json => Printer::json_with_names(Arc::clone(&names), Arc::clone(&times)),
            _ if has_block_details => Printer::text_with_block_details(),
            _ => Printer::text(),
        };
        move |record, out| match self {
            Self::Csv => record_csv::write(record, &names, &times, out),
            #[cfg(feature = "parquet")]
            Self::Parquet => record_parquet::pack(record, &names, &times, out),
            _ => printer.print(record, out),
        }
    }
}

/// Standard output, or a file.
pub struct Destination {
    file: Option<NewFile>,
    #[cfg(feature = "parquet")]
    parquet: Option<ParquetWriter>,
}

impl Destination {
    #[cfg_attr(not(feature = "parquet"), allow(unused_variables))]
    pub fn open(path: Option<&Path>, format: Format, threads: Option<u16>) -> Result<Self> {
        let file = path.map(NewFile::create).transpose()?;
        Ok(Self {
            #[cfg(feature = "parquet")]
            parquet: match format {
                Format::Parquet => Some(ParquetWriter::new(writer_to(file.as_ref())?, threads)?),
                _ => None,
            },
            file,
        })
    }

    pub fn writer(&self) -> Result<Box<dyn Write + Send>> {
        #[cfg(feature = "parquet")]
        if let Some(parquet) = &self.parquet {
            return Ok(Box::new(parquet.clone()));
        }
        writer_to(self.file.as_ref())
    }

    pub fn finish(self) -> Result<()> {
        #[cfg(feature = "parquet")]
        self.parquet.map(ParquetWriter::finish).transpose()?;
        self.file.map_or(Ok(()), NewFile::finish)
    }
}

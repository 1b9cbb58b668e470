//! Lists the base backups of pgBackRest, Barman, barman-cloud, WAL-G and `pg_basebackup`, and reads
//! their files, on a disk or in an object store.
//!
//! A [`Repository`] lists backups from each tool's own metadata, which is quick. Opening one as a
//! [`Backup`] checks that its files are there, and reads its label and control file.
//!
//! ```no_run
//! use walstat::backup::Repository;
//!
//! let repository = Repository::find(["/var/lib/pgbackrest"])?;
//! for listed in repository.backups() {
//!     println!("{} starts at {}", listed.label(), repository.open(listed)?.start_lsn());
//! }
//! # Ok::<(), walstat::Error>(())
//! ```

// Each module imports only from the modules listed above it.
mod listed;
mod origin;
mod stored;

mod home;
mod increment;
mod inspection;
mod tars;

mod pgbackrest;
mod plain;
mod walg;

mod barman;
mod basebackup;

mod search;

mod files;

mod open;

mod repository;

pub(crate) use files::{DataFiles, Piece};
pub(crate) use home::{HomeFaults, WalHome};
pub(crate) use listed::State;
pub use listed::{BackupKind, ListedBackup, Tool};
pub use open::Backup;
pub(crate) use origin::RecoveryOrigin;
pub use repository::Repository;

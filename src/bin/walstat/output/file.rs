//! Writes a result file.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;
use walstat::WalSet;

use super::tell;

/// An output file that is written under a temporary name and renamed when it is finished, so that a
/// failed write keeps the old file. It refuses to replace a WAL file, in case the path is a typo.
pub struct NewFile {
    file: File,
    path: PathBuf,
    /// The temporary path and the final path, or `None` if the file is written in place.
    rename: Option<(TempPath, PathBuf)>,
}

#[cfg(unix)]
const PRIVATE_MODE: u32 = 0o600;

/// Standard output, or a file that only its owner can read.
pub struct PrivateOutput {
    file: Option<NewFile>,
    pub writer: io::BufWriter<Box<dyn Write + Send>>,
}

impl PrivateOutput {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let file = path.map(NewFile::create_private).transpose()?;
        let writer = writer_to(file.as_ref())?;
        Ok(Self { file, writer: io::BufWriter::with_capacity(1 << 16, writer) })
    }

    pub fn finish(mut self) -> Result<()> {
        self.writer.flush()?;
        self.file.map_or(Ok(()), NewFile::finish)
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl NewFile {
    pub fn create(path: &Path) -> Result<Self> {
        refuse_to_overwrite_wal(path)?;
        Self::open(path, false).with_context(|| cannot_write(path))
    }

    /// Creates a file that only its owner can read, for output that holds the values of users'
    /// rows.
    pub fn create_private(path: &Path) -> Result<Self> {
        refuse_to_overwrite_wal(path)?;
        Self::open(path, true).with_context(|| cannot_write(path))
    }

    fn open(path: &Path, is_private: bool) -> io::Result<Self> {
        let mut options = File::options();
        options.write(true);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(
            &mut options,
            if is_private { PRIVATE_MODE } else { 0o666 },
        );
        let in_place = || {
            let file = options.clone().create(true).truncate(true).open(path)?;
            #[cfg(unix)]
            if is_private && file.metadata()?.is_file() {
                file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(PRIVATE_MODE))?;
            }
            Ok(Self { file, path: path.to_owned(), rename: None })
        };
        let old = path.metadata().ok();
        // Write directly to a device or a pipe, such as /dev/stdout: it has no old contents to
        // protect, and a rename would replace it with a regular file.
        let target = match &old {
            Some(old) if !old.is_file() => return in_place(),
            Some(_) => path.canonicalize()?,
            None if path.is_symlink() => return in_place(),
            None => std::path::absolute(path)?,
        };
        let create = |path: &Path| super::unfinished::create(path, options.clone());
        let (file, name) =
            match tempfile::Builder::new().make_in(target.parent().unwrap_or(&target), create) {
                // The file may be writable even though its directory is not.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return in_place(),
                new => new?.into_parts(),
            };
        if let Some(old) = old {
            // A rename would replace even a read-only file, so check for write permission first.
            File::options().write(true).open(&target)?;
            if !is_private {
                file.set_permissions(old.permissions())?;
            }
        }
        Ok(Self { file, path: path.to_owned(), rename: Some((name, target)) })
    }

    pub fn finish(self) -> Result<()> {
        if let Some((name, target)) = self.rename {
            let renamed = self.file.sync_all().and_then(|()| Ok(name.persist(target)?));
            renamed.with_context(|| cannot_write(&self.path))?;
        }
        tell("wrote", self.path.display());
        Ok(())
    }
}

/// A writer to `file`, or to standard output if there is no file.
pub fn writer_to(file: Option<&NewFile>) -> Result<Box<dyn Write + Send>> {
    let Some(NewFile { file, path, .. }) = file else { return Ok(Box::new(io::stdout())) };
    Ok(Box::new(file.try_clone().with_context(|| cannot_write(path))?))
}

pub fn write_file(path: &Path, contents: &[u8]) -> Result<()> {
    let mut new = NewFile::create(path)?;
    new.file.write_all(contents).with_context(|| cannot_write(path))?;
    new.finish()
}

pub fn refuse_url(path: &Path) -> Result<()> {
    ensure!(
        !path.to_string_lossy().contains("://"),
        "results go to local files, since walstat only reads object stores"
    );
    Ok(())
}

pub fn refuse_to_overwrite_wal(path: &Path) -> Result<()> {
    refuse_url(path)?;
    ensure!(
        !path.is_file() || WalSet::open(path).is_err(),
        "{} holds WAL; choose another file",
        path.display()
    );
    Ok(())
}

//! Reads a server's settings from its configuration files or `pg_settings`, since the WAL itself
//! records only a few settings.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::format::block::ImageCompression;
use crate::limits::CONFIGURATION_BYTES;
use crate::store::io::{IoMode, Stream};
use crate::store::paths;
use crate::types::Timestamp;

/// The deepest nesting of includes that the server allows (`CONF_FILE_MAX_DEPTH`).
const DEEPEST_INCLUDE: usize = 10;
/// The most configuration files to read. Files that include each other repeatedly could otherwise
/// take for ever, and no real server has this many.
const MOST_FILES: usize = 1000;

/// The bytes to read from the start of the `postgres` executable, enough for its dynamic symbol
/// names.
const PROGRAM_HEAD: u64 = 2 << 20;

/// The settings that are known, with each value as the text that was written.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) values: BTreeMap<String, String>,
    /// True if every configuration file could be read, so that a setting missing from `values` has
    /// its default. If false, such a setting is unknown.
    pub(crate) is_complete: bool,
    /// The names of the settings that `ALTER SYSTEM` would not affect, since they are known to be
    /// given on the server's command line, or for the database or the role.
    pub(crate) overridden: BTreeSet<String>,
    /// The values that the server accepts for `wal_compression`, from `pg_settings`. `None` if the
    /// settings were read from files.
    pub(crate) compression_methods: Option<Vec<String>>,
    /// The `postgres` program that was last started on the data directory.
    program: Option<PathBuf>,
    /// When the configuration was last changed or loaded. `None` for a backup, a copy or a standby,
    /// whose values may differ from the primary's.
    pub(crate) since: Option<Timestamp>,
}

/// Where configuration files are read from.
pub(crate) enum ConfigFiles<'a> {
    /// A server's own data directory, whose files may include others anywhere on this machine.
    Server(&'a Path),
    /// The data directory within a backup.
    Backup(&'a Path),
    /// The `.conf` files of a backup in any other form, such as tar archives.
    Members(&'a BTreeMap<PathBuf, String>),
}

impl Settings {
    /// Reads `postgresql.conf` with what it includes, then `postgresql.auto.conf`, then the command
    /// line. Whatever a file that cannot be read might have set is left unknown.
    pub(crate) fn read(files: &ConfigFiles<'_>) -> Self {
        let data = if let ConfigFiles::Server(data) = files { Some(*data) } else { None };
        let CommandLine { program, directory, options } =
            data.and_then(command_line).unwrap_or_default();
        let is_data = |path: &Path| data.is_some_and(|data| is_same_directory(path, data));
        let read = |main_file: &Path| {
            let settings = Self { is_complete: true, ..Self::default() };
            let mut reader = ConfigReader { files, settings, count: 0, modified: None };
            reader.include(main_file, false, 0);
            reader.include(Path::new("postgresql.auto.conf"), false, 0);
            reader
        };
        let mut reader =
            read(Path::new(options.get("config_file").map_or("postgresql.conf", |path| path)));
        // If the `-D` in `postmaster.opts` names another directory, there are two cases. That
        // directory may hold the configuration files, whose `data_directory` points here, and then
        // they are used. Otherwise this is a copy of that directory. A copy's settings may be out
        // of date, so their modification time is dropped.
        if let Some(directory) = directory.filter(|directory| !is_data(directory)) {
            let elsewhere = read(&directory.join("postgresql.conf"));
            match elsewhere.settings.values.get("data_directory") {
                Some(path) if is_data(Path::new(path)) && !options.contains_key("config_file") => {
                    reader = elsewhere
                }
                _ => reader.modified = None,
            }
        }
        let mut settings = Self { program, ..reader.settings };
        settings.overridden = options.keys().cloned().collect();
        settings
            .values
            .extend(options.into_iter().filter(|(name, _)| KEPT.contains(&name.as_str())));
        let micros =
            reader.modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        settings.since =
            micros.map(|micros| Timestamp::from_unix_micros(micros.as_micros() as i64));
        settings
    }

    fn get<'s>(&'s self, name: &str, default: &'s str) -> Option<&'s str> {
        self.values.get(name).map(String::as_str).or(self.is_complete.then_some(default))
    }

    /// `max_wal_size` in bytes, rounded to whole megabytes as the server does.
    pub(crate) fn max_wal_size(&self) -> Option<u64> {
        self.size("max_wal_size", "1GB")
    }

    /// `wal_keep_size` in bytes. `None` if it is 0 or unknown.
    pub(crate) fn wal_keep_size(&self) -> Option<u64> {
        self.size("wal_keep_size", "0")
    }

    /// Whether `archive_mode` makes the server keep segments until they are archived. A standby
    /// does so only with `always`. `None` if the setting is unknown.
    pub(crate) fn archives(&self, is_standby: bool) -> Option<bool> {
        let mode = self.get("archive_mode", "off")?.to_ascii_lowercase();
        if mode == "always" { Some(true) } else { Some(is_on(&mode)? && !is_standby) }
    }

    /// Whether `summarize_wal`, of version 17 and later, is known to be on.
    pub(crate) fn summarizes_wal(&self) -> bool {
        self.boolean("summarize_wal") == Some(true)
    }

    /// The value of a Boolean setting, if it is set explicitly.
    fn boolean(&self, name: &str) -> Option<bool> {
        is_on(&self.values.get(name)?.to_ascii_lowercase())
    }

    /// The value in bytes of a setting whose default unit is the megabyte. `None` if it is unknown
    /// or not positive.
    fn size(&self, name: &str, default: &str) -> Option<u64> {
        let units = [
            ("", 1.0),
            ("B", 1.0 / 1048576.0),
            ("kB", 1.0 / 1024.0),
            ("MB", 1.0),
            ("GB", 1024.0),
            ("TB", 1048576.0),
        ];
        quantity(self.get(name, default)?, &units)?.checked_mul(1 << 20)
    }

    pub(crate) fn checkpoint_timeout(&self) -> Option<Duration> {
        let units = [
            ("", 1.0),
            ("us", 1e-6),
            ("ms", 1e-3),
            ("s", 1.0),
            ("min", 60.0),
            ("h", 3600.0),
            ("d", 86400.0),
        ];
        quantity(self.get("checkpoint_timeout", "5min")?, &units).map(Duration::from_secs)
    }

    /// `checkpoint_completion_target` if it is set explicitly. The default is not filled in,
    /// because it differs between versions.
    pub(crate) fn checkpoint_completion_target(&self) -> Option<f64> {
        let target = self.values.get("checkpoint_completion_target")?.parse().ok();
        target.filter(|it| (0.0..=1.0).contains(it))
    }

    /// `wal_compression` as `off`, `pglz`, `lz4` or `zstd`, if it is known.
    pub(crate) fn wal_compression(&self) -> Option<&'static str> {
        let value = self.get("wal_compression", "off")?.to_ascii_lowercase();
        let named = ["pglz", "lz4", "zstd"].into_iter().find(|method| *method == value);
        named.or(Some(if is_on(&value)? { "pglz" } else { "off" }))
    }

    /// Whether the server was built with this compression method, if that is known. A data
    /// directory does not record this, but `postmaster.opts` names the `postgres` executable, which
    /// is searched for a symbol of the method's library.
    pub(crate) fn is_built_with(&self, method: ImageCompression) -> Option<bool> {
        let symbol: &[u8] = match method {
            ImageCompression::Pglz => return Some(true),
            ImageCompression::Lz4 => b"LZ4_compress_default",
            ImageCompression::Zstd => b"ZSTD_compress",
        };
        if let Some(methods) = &self.compression_methods {
            return Some(methods.contains(&method.to_string()));
        }
        let mut bytes = Vec::new();
        let program =
            std::fs::File::open(self.program.as_ref().filter(|path| path.is_file())?).ok()?;
        program.take(PROGRAM_HEAD).read_to_end(&mut bytes).ok()?;
        let has = |symbol: &[u8]| bytes.windows(symbol.len()).any(|part| part == symbol);
        has(b"XLogInsert").then(|| has(symbol))
    }

    /// Whether `allow_alter_system`, of version 17 and later, is known to be off.
    pub(crate) fn forbids_alter_system(&self) -> bool {
        self.boolean("allow_alter_system") == Some(false)
    }
}

/// Parses a boolean setting. Like the server, it accepts any unambiguous prefix of a boolean word.
fn is_on(value: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 4]| words.iter().any(|word| word.starts_with(value));
    let (on, off) = (is_one_of(["on", "true", "yes", "1"]), is_one_of(["off", "false", "no", "0"]));
    (on != off).then_some(on)
}

/// Parses a positive number with one of the suffixes in `units`, and converts it to the unit whose
/// factor is 1.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number.trim();
    // The server reads a number with a leading zero as octal. Such a value is treated as unknown
    // here, rather than misread as decimal.
    let is_octal = number.len() > 1 && number.starts_with('0') && !number.contains('.');
    let value = number.parse::<f64>().ok().filter(|_| !is_octal)?
        * units.iter().find(|it| it.0 == unit.trim())?.1;
    (1.0..=f64::from(i32::MAX)).contains(&value.round()).then(|| value.round() as u64)
}

/// Whether `path` names the data directory `data`. The server's working directory is not recorded,
/// so a relative `path` is compared as a suffix.
fn is_same_directory(path: &Path, data: &Path) -> bool {
    let Ok(data) = data.canonicalize() else { return false };
    if path.is_relative() {
        data.ends_with(path)
    } else {
        path.canonicalize().is_ok_and(|path| path == data)
    }
}

/// How the server was last started, from `postmaster.opts`.
#[derive(Default)]
struct CommandLine {
    program: Option<PathBuf>,
    /// The value of `-D`.
    directory: Option<PathBuf>,
    options: BTreeMap<String, String>,
}

fn command_line(data_directory: &Path) -> Option<CommandLine> {
    let (text, _) =
        ConfigFiles::Server(data_directory).read(&data_directory.join("postmaster.opts"))?;
    // After the program's path, each argument is in double quotes, with nothing escaped.
    let mut arguments = text.trim_end().split(" \"");
    let program = arguments.next().map(PathBuf::from);
    let (mut options, mut directory, mut previous) = (BTreeMap::new(), None, "");
    for argument in arguments.map(|argument| argument.trim_end_matches('"')) {
        let setting = if previous == "-c" {
            Some(argument)
        } else {
            argument.strip_prefix("--").or(argument.strip_prefix("-c"))
        };
        if let Some((name, value)) = setting.and_then(|setting| setting.split_once('=')) {
            options.insert(name.trim().replace('-', "_").to_ascii_lowercase(), value.to_owned());
        }
        if previous == "-D" {
            directory = Some(argument.into());
        }
        previous = argument;
    }
    Some(CommandLine { program, directory, options })
}

/// A configuration file's text, unless it cannot be read or is past the limit.
pub(crate) fn text_of(input: Stream<'_>) -> Option<String> {
    let mut bytes = Vec::new();
    input.take(CONFIGURATION_BYTES + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 <= CONFIGURATION_BYTES)
        .then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// The name, in lower case, and the value of a line such as `name = 'value' # comment`.
fn parse_line(line: &str) -> Option<(String, String)> {
    let line = line.trim_start();
    let (name, rest) =
        line.split_at(line.find(|it: char| it.is_whitespace() || "='#".contains(it))?);
    let rest = rest.trim_start().trim_start_matches('=').trim_start();
    let value = match rest.strip_prefix('\'') {
        None => rest.split(|it: char| it.is_whitespace() || it == '#').next()?.to_owned(),
        Some(quoted) => {
            let (mut value, mut characters) = (String::new(), quoted.chars().peekable());
            loop {
                match characters.next()? {
                    '\\' => value.push(characters.next()?),
                    '\'' if characters.next_if_eq(&'\'').is_none() => break value,
                    character => value.push(character),
                }
            }
        }
    };
    (!name.is_empty()).then(|| (name.to_ascii_lowercase(), value))
}

/// Normalises a path within a backup by resolving `.` and `..`. `None` if it leads out of the
/// backup.
pub(crate) fn within_backup(path: &Path) -> Option<PathBuf> {
    let mut within = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => within.push(name),
            Component::CurDir => {}
            Component::ParentDir if within.pop() => {}
            _ => return None,
        }
    }
    Some(within)
}

impl ConfigFiles<'_> {
    /// The files in a directory, each as a pair: the path by which the configuration refers to it,
    /// and the path from which walstat can read it. `None` if the directory cannot be listed.
    fn list(&self, directory: &Path) -> Option<Vec<(PathBuf, PathBuf)>> {
        let stored = match self {
            Self::Server(data) => paths::entries(&data.join(directory)).ok()?,
            Self::Backup(data) => paths::entries(&data.join(within_backup(directory)?)).ok()?,
            Self::Members(members) => {
                let directory = within_backup(directory)?;
                members.keys().filter(|path| path.parent() == Some(&directory)).cloned().collect()
            }
        };
        let named = |stored: PathBuf| Some((directory.join(stored.file_name()?), stored));
        Some(stored.into_iter().filter_map(named).collect())
    }

    /// Reads a file's text. The modification time is returned only for a server's own files.
    fn read(&self, stored: &Path) -> Option<(String, Option<SystemTime>)> {
        if let Self::Members(members) = self {
            return Some((members.get(stored)?.clone(), None));
        }
        // Opening a pipe would wait for ever.
        let paths::Found::File(file) = paths::find(stored).ok()? else { return None };
        let input = file.open(0, IoMode::Read).ok()?;
        Some((text_of(input)?, file.modified.filter(|_| matches!(self, Self::Server(_)))))
    }
}

/// Reads configuration files recursively, following their `include` directives.
struct ConfigReader<'a> {
    files: &'a ConfigFiles<'a>,
    settings: Settings,
    count: usize,
    modified: Option<SystemTime>,
}

impl ConfigReader<'_> {
    /// Discards the settings read so far, because a file that cannot be read may have overridden
    /// any of them.
    fn forget(&mut self) {
        self.settings.values.clear();
        self.settings.is_complete = false;
    }

    fn include(&mut self, path: &Path, is_optional: bool, depth: usize) {
        let Some(listed) = self.files.list(path.parent().unwrap_or(Path::new(""))) else {
            return self.forget();
        };
        match listed.into_iter().find(|(name, _)| name.file_name() == path.file_name()) {
            Some((name, stored)) => self.take(&name, &stored, depth),
            // Only `.conf` members are kept from a tar archive, so an optional file with another
            // name may exist without being listed.
            None if is_optional
                && (is_conf(path) || !matches!(self.files, ConfigFiles::Members(_))) => {}
            None => self.forget(),
        }
    }

    fn include_directory(&mut self, directory: &Path, depth: usize) {
        let is_missing =
            matches!(self.files, ConfigFiles::Server(data) if !data.join(directory).is_dir());
        let Some(listed) = self.files.list(directory).filter(|_| !is_missing) else {
            return self.forget();
        };
        for (name, stored) in listed.iter().filter(|(name, _)| is_conf(name)) {
            self.take(name, stored, depth);
        }
    }

    fn take(&mut self, path: &Path, stored: &Path, depth: usize) {
        self.count += 1;
        let is_allowed = depth <= DEEPEST_INCLUDE && self.count <= MOST_FILES;
        let Some((text, modified)) = is_allowed.then(|| self.files.read(stored)).flatten() else {
            return self.forget();
        };
        self.modified = self.modified.max(modified);
        let directory = path.parent().unwrap_or(Path::new(""));
        for (name, value) in text.lines().filter_map(parse_line) {
            match name.as_str() {
                "include" => self.include(&directory.join(value), false, depth + 1),
                "include_if_exists" => self.include(&directory.join(value), true, depth + 1),
                "include_dir" => self.include_directory(&directory.join(value), depth + 1),
                // Keep only the settings in `KEPT`, because other settings may hold passwords.
                _ if KEPT.contains(&name.as_str()) => _ = self.settings.values.insert(name, value),
                _ => {}
            }
        }
    }
}

/// The names of the settings that walstat uses. All others are discarded.
pub(crate) const KEPT: [&str; 9] = [
    "data_directory",
    "archive_mode",
    "summarize_wal",
    "wal_keep_size",
    "max_wal_size",
    "checkpoint_timeout",
    "checkpoint_completion_target",
    "wal_compression",
    "allow_alter_system",
];

/// Whether `include_dir` would take a file of this name.
pub(crate) fn is_conf(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".conf") && !name.starts_with('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_members(files: &[(&str, &str)]) -> Settings {
        let members = files.iter().map(|(path, text)| (path.into(), (*text).to_owned())).collect();
        Settings::read(&ConfigFiles::Members(&members))
    }

    #[test]
    fn the_last_value_wins_through_includes_and_alter_system() {
        let settings = of_members(&[
            (
                "postgresql.conf",
                "max_wal_size 2GB\r\ninclude_dir = './conf.d' # more\n#checkpoint_timeout = 1h\ninclude_if_exists 'no.conf'",
            ),
            ("conf.d/1.conf", "Max_WAL_Size='1.5 GB'\nwal_compression=yes"),
            ("conf.d/2.conf", "include '../it''s.conf'"),
            ("it's.conf", "max_wal_size = 3000#MB"),
            ("postgresql.auto.conf", "checkpoint_completion_target = '0.7'"),
        ]);
        assert_eq!(settings.max_wal_size(), Some(3000 << 20));
        assert_eq!(settings.checkpoint_timeout(), Some(Duration::from_secs(300)));
        assert_eq!(
            (settings.wal_compression(), settings.checkpoint_completion_target()),
            (Some("pglz"), Some(0.7))
        );
    }

    #[test]
    fn what_a_missing_file_may_have_set_is_unknown() {
        for include in [
            "include '/etc/more.conf'",
            "include 'gone.conf'",
            "include 'postgresql.conf'",
            "include_dir '../up'",
        ] {
            let settings = of_members(&[
                ("postgresql.conf", &format!("max_wal_size = 2GB\n{include}")),
                ("postgresql.auto.conf", "checkpoint_timeout = '15min'"),
            ]);
            assert_eq!(
                (settings.max_wal_size(), settings.wal_compression()),
                (None, None),
                "{include}"
            );
            assert_eq!(settings.checkpoint_timeout(), Some(Duration::from_secs(900)));
        }
    }
}

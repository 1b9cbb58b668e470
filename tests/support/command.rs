//! Runs the `walstat` command, and reads what it and pg_waldump print.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::process::Command;

use serde_json::Value;

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// `walstat!("stats --by rmgr", path, ...)`: the first argument is split at spaces.
macro_rules! walstat {
    ($words:expr $(, $argument:expr)* $(,)?) => {
        $crate::command::run($crate::command::walstat($words, &[$(std::ffi::OsStr::new(&$argument)),*]))
    };
}

pub fn walstat(words: &str, arguments: &[&OsStr]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_walstat"));
    command.args(words.split_whitespace()).args(arguments).env("TZ", "UTC");
    command
}

pub fn run(mut command: Command) -> Run {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

impl Run {
    /// The output of a run that succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> Self {
        assert_eq!(self.code, code, "{self:?}");
        for word in words {
            assert!(self.stderr.contains(word), "no `{word}` in: {}", self.stderr);
        }
        self
    }
}

/// Records, record bytes and image bytes, by name.
pub type Rows = BTreeMap<String, [u64; 3]>;

pub fn rows_of_waldump(text: &str) -> Rows {
    let row = |line: &str| {
        let mut fields = line.split(['(', ')']).step_by(2).flat_map(str::split_whitespace);
        let name = fields.next()?.to_owned();
        let mut number = || fields.next()?.parse().ok();
        Some((name, [number()?, number()?, number()?]))
            .filter(|(name, [records, ..])| name != "Total" && *records > 0)
    };
    text.lines().filter_map(row).collect()
}

pub fn rows_of_json(rows: &Value) -> Rows {
    let numbers = |row: &Value| {
        ["records", "record_bytes", "fpi_bytes"].map(|field| row[field].as_u64().unwrap())
    };
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| (row["name"].as_str().unwrap().to_owned(), numbers(row)))
        .collect()
}

//! The backups of Barman and barman-cloud, which `backup.info` files describe.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::inspection::{BadFiles, Inspection};
use super::listed::{BackupKind, ListedBackup, State, Tool, broken, name_of, unreadable};
use super::stored::read_record;
use super::tars::{members_of, subject_of, tars_in};
use crate::error::{Result, fail_at_machine_fault};
use crate::pgdata::label::BackupLabel;
use crate::store::paths::{self, Entries};
use crate::types::{Oid, Timeline, Timestamp};

/// Whether a name has the form of a backup's id, `YYYYMMDDTHHMMSS`.
pub(super) fn is_id(name: &str) -> bool {
    let is_expected =
        |(at, byte): (usize, u8)| if at == 8 { byte == b'T' } else { byte.is_ascii_digit() };
    name.len() == 15 && name.bytes().enumerate().all(is_expected)
}

/// Lists the backups in a server's `base` directory. From Barman 3.13.2, the info files are in
/// `meta` beside it.
pub(super) fn list(base: &Path, entries: &Entries) -> Result<Vec<ListedBackup>> {
    let mut ids = BTreeSet::from_iter(entries.directories.iter().map(|it| name_of(it)));
    for file in paths::list(&paths::beside(base, "meta"))?.files {
        ids.extend(name_of(&file).strip_suffix("-backup.info").map(String::from));
    }
    let backups = ids.iter().filter(|id| is_id(id)).map(|id| list_one(&base.join(id)));
    backups.filter_map(Result::transpose).collect()
}

/// Lists the backup in a directory that is named for its id. `None` if it has no info file.
pub(super) fn list_one(path: &Path) -> Result<Option<ListedBackup>> {
    let is_cloud = tars_in(path)?.iter().any(|tar| subject_of(tar).0 == "data");
    let listed = ListedBackup::new(if is_cloud { Tool::BarmanCloud } else { Tool::Barman }, path);
    let in_meta = paths::beside(paths::directory_of(path), "meta")
        .join(format!("{}-backup.info", listed.label));
    let info = match read_record(&in_meta) {
        Ok(None) => read_record(&path.join("backup.info")),
        read => read,
    };
    fail_at_machine_fault(info.as_ref().err())?;
    Ok(match info {
        Ok(Some(bytes)) => Some(describe(listed, &String::from_utf8_lossy(&bytes))),
        Ok(None) => is_cloud.then(|| listed.unfinished("it has no backup.info")),
        Err(error) => Some(listed.unreadable(error)),
    })
}

fn describe(listed: ListedBackup, info: &str) -> ListedBackup {
    let fields = ini_core::Parser::new(info).auto_trim(true).filter_map(|item| match item {
        ini_core::Item::Property(key, Some(value)) if value != "None" => Some((key, value)),
        _ => None,
    });
    let fields = BTreeMap::from_iter(fields);
    let field = |key| fields.get(key).copied();
    let parent = field("parent_backup_id").map(|id| listed.path.with_file_name(id));
    // The `tablespaces` value looks like `[('name', 16385, '/path')]`. Only the OIDs are kept.
    let tablespaces = field("tablespaces").into_iter().flat_map(|list| list.split(", "));
    let listed = ListedBackup {
        kind: if parent.is_some() { BackupKind::Incremental } else { BackupKind::Full },
        parent,
        start: field("begin_xlog").and_then(|lsn| lsn.parse().ok()),
        stop: field("end_xlog").and_then(|lsn| lsn.parse().ok()),
        timeline: field("timeline").and_then(|id| id.parse().ok()).map(Timeline),
        system_id: field("systemid").and_then(|id| id.parse().ok()),
        stop_time: field("end_time").and_then(Timestamp::from_rfc_3339),
        // Barman stores `backup_label` as a Python string literal. Only `\n` has to be unescaped,
        // since the lines that recovery reads contain no other escape.
        label_text: field("backup_label")
            .map(|it| it.trim_start_matches(['u', '\'', '"']).replace("\\n", "\n")),
        recorded_server: field("server_name").map(String::from),
        tablespaces: tablespaces.filter_map(|oid| oid.parse().ok().map(Oid)).collect(),
        ..listed
    };
    let path = listed.path.clone();
    match field("status") {
        Some("DONE" | "WAITING_FOR_WALS") if field("snapshots_info").is_some() => listed
            .unreadable(unreadable(
                &path,
                "the backup is a set of disk snapshots, which walstat cannot see",
            )),
        Some("DONE") => listed,
        Some("WAITING_FOR_WALS") => ListedBackup { state: State::Waiting, ..listed },
        Some(status @ ("EMPTY" | "STARTED" | "SYNCING" | "FAILED")) => {
            listed.unfinished(format_args!("its status is {status}"))
        }
        _ => listed.unreadable(unreadable(&path, "the backup's backup.info has no known status")),
    }
}

/// Checks that a Barman backup (not a barman-cloud backup) has a copy of each tablespace. An rsync
/// backup has no manifest that would show a tablespace to be missing.
pub(super) fn check_tablespaces(listed: &ListedBackup, inspection: &mut Inspection) -> Result<()> {
    inspection.has_tablespaces |= !listed.tablespaces.is_empty();
    for oid in listed.tablespaces.iter().map(Oid::to_string) {
        let is_packed =
            tars_in(&listed.path.join("data"))?.iter().any(|tar| subject_of(tar).0 == oid);
        if !is_packed && !paths::is_directory(&listed.path.join(&oid))? {
            let why = "the backup needs this tablespace, which is missing";
            inspection.flaws.push(broken(&listed.path.join(oid), why));
        }
    }
    Ok(())
}

/// Checks that none of barman-cloud's numbered tar archives is missing from the sequence.
/// `pg_control` is at the very end of the data archives, so it is not downloaded from an object
/// store if `backup.info` has the label and the end LSN.
pub(super) fn inspect_cloud(listed: &ListedBackup) -> Result<Inspection> {
    let tars = tars_in(&listed.path)?;
    let mut parts = BTreeMap::from_iter(
        listed.tablespaces.iter().map(|oid| (oid.to_string(), BTreeMap::new())),
    );
    for tar in &tars {
        let (subject, part) = subject_of(tar);
        parts.entry(subject).or_default().insert(part, tar);
    }
    let mut bad = BadFiles::default();
    for (subject, parts) in &parts {
        match (0..parts.len().max(1) as u32).find(|part| !parts.contains_key(part)) {
            Some(0) => bad.missing(&listed.path.join(format!("{subject}.tar"))),
            Some(part) => bad.missing(&listed.path.join(format!("{subject}_{part:04}.tar"))),
            None => {}
        }
    }
    let label = listed
        .label_text
        .as_ref()
        .map(|text| BackupLabel::parse(text.as_bytes(), &listed.path.join("backup.info").into()));
    let label = label.and_then(Result::ok);
    let mut inspection = Inspection {
        // `pg_control` is needed for the minimum recovery point of a standby's backup, but the end
        // LSN in `backup.info` can take its place.
        skips_control: paths::is_url(&listed.path) && label.is_some() && listed.stop.is_some(),
        has_tablespaces: parts.len() > 1,
        is_recorded: true,
        lacks_manifest: true,
        flaws: Vec::from_iter(bad.into_error()),
        ..Inspection::default()
    };
    if inspection.skips_control {
        return Ok(Inspection { label, ..inspection });
    }
    // Search the last two data archives: `backup_label` is written after `pg_control`, and may have
    // started a new archive.
    for tar in parts.get("data").into_iter().flat_map(|parts| parts.values()).rev().take(2) {
        if inspection.control.is_none() {
            let members = members_of(tar)?;
            inspection.flaws.extend(members.flaw);
            members.files.iter().try_for_each(|(name, file)| inspection.add(name, file))?;
        }
    }
    Ok(inspection)
}

//! The layouts of WAL-G and of pgBackRest's block incrementals. Neither can be installed, so real
//! backups are rearranged as those tools' sources say.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};
use walstat::lab::Lab;

use crate::archives::{archive_with, base_backup, finish_archiving};
use crate::repositories::verify;
use crate::testing::{LabExt, lab};

const PAGE: usize = 8192;

/// A real backup's files by name, with where it starts and ends.
pub struct Taken {
    directory: PathBuf,
    files: BTreeMap<String, Vec<u8>>,
    lsns: [walstat::Lsn; 2],
}

/// Takes two backups with DDL between them, and archives the WAL into `archive`.
pub fn two_backups(lab: &Lab, archive: &Path) -> Result<[Taken; 2]> {
    fs::create_dir_all(archive)?;
    lab.hand_over(archive)?;
    let cluster =
        lab.cluster("primary", 1, &archive_with(&format!("cp %p {}/%f", archive.display())))?;
    let take = |name: &str, sql: &str| -> Result<Taken> {
        cluster.sql(sql)?;
        let directory = base_backup(&cluster, name, &["--wal-method=none"])?;
        let manifest: Value =
            serde_json::from_slice(&fs::read(directory.join("backup_manifest"))?)?;
        let mut files = BTreeMap::new();
        for name in
            manifest["Files"].as_array().unwrap().iter().filter_map(|it| it["Path"].as_str())
        {
            files.insert(name.to_owned(), fs::read(directory.join(name))?);
        }
        let lsns = ["Start-LSN", "End-LSN"]
            .map(|key| manifest["WAL-Ranges"][0][key].as_str().unwrap().parse().unwrap());
        Ok(Taken { directory, files, lsns })
    };
    let backups = [
        take(
            "first",
            "CREATE TABLE kept AS SELECT generate_series(1, 9000) n; CREATE TABLE old (); CREATE SCHEMA s",
        )?,
        take(
            "second",
            "ALTER TABLE old RENAME TO renamed; CREATE TABLE s.added (); UPDATE kept SET n = -n WHERE n < 5",
        )?,
    ];
    cluster.sql("INSERT INTO kept VALUES (0); INSERT INTO kept VALUES (0)")?;
    finish_archiving(&cluster).map(|_| backups)
}

fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap())?;
    Ok(fs::write(path, bytes)?)
}

fn changed_pages(new: &[u8], old: &[u8]) -> Vec<usize> {
    let pages = new.chunks(PAGE).enumerate();
    pages
        .filter(|(number, page)| old.chunks(PAGE).nth(*number) != Some(page))
        .map(|it| it.0)
        .collect()
}

fn is_relation(name: &str) -> bool {
    name.starts_with("base/") && name.rsplit('/').next().is_some_and(|it| it.parse::<u32>().is_ok())
}

/// Stores a backup as WAL-G does, and returns its name.
fn store_as_wal_g(root: &Path, taken: &Taken, parent: Option<(&str, &Taken)>) -> Result<String> {
    let suffix = parent.map_or(String::new(), |(name, _)| format!("_D_{}", &name[5..]));
    let name = format!("base_00000001{:016X}{suffix}", taken.lsns[0].get() >> 20);
    let mut tars = BTreeMap::<String, Vec<(String, Vec<u8>)>>::new();
    let mut flags = serde_json::Map::new();
    for (index, (file, bytes)) in taken.files.iter().enumerate() {
        let old = parent
            .and_then(|(_, parent)| parent.files.get(file))
            .filter(|_| file != "global/pg_control");
        let is_skipped = old == Some(bytes);
        let is_incremented = old.is_some_and(|old| old != bytes) && is_relation(file);
        let mut stored = bytes.clone();
        if let Some(old) = old.filter(|_| is_incremented) {
            let pages = changed_pages(bytes, old);
            stored = [
                &b"wi1\x55"[..],
                &(bytes.len() as u64).to_le_bytes(),
                &(pages.len() as u32).to_le_bytes(),
            ]
            .concat();
            stored.extend(pages.iter().flat_map(|&page| (page as u32).to_le_bytes()));
            stored.extend(pages.iter().flat_map(|page| &bytes[page * PAGE..][..PAGE]));
        }
        let (tar, member) = match file.as_str() {
            "backup_label" => ("part_009".to_owned(), file.clone()),
            "global/pg_control" => ("pg_control".to_owned(), format!("/{file}")),
            _ => (format!("part_00{}", 1 + index / 400), format!("/{file}")),
        };
        flags.insert(
            member.clone(),
            json!({"IsSkipped": is_skipped, "IsIncremented": is_incremented}),
        );
        if !is_skipped {
            tars.entry(format!("{tar}.tar.lz4")).or_default().push((member, stored));
        }
    }
    let directory = root.join("basebackups_005").join(&name);
    for (tar, members) in &tars {
        let mut archive = tar::Builder::new(lz4_flex::frame::FrameEncoder::new(Vec::new()));
        for (member, bytes) in members {
            // The builder's own way to set a path refuses a leading slash.
            let mut header = tar::Header::new_ustar();
            header.as_mut_bytes()[..member.len()].copy_from_slice(member.as_bytes());
            header.set_size(bytes.len() as u64);
            header.set_cksum();
            archive.append(&header, &bytes[..])?;
        }
        write(&directory.join("tar_partitions").join(tar), archive.into_inner()?.finish()?)?;
    }
    let sets = BTreeMap::from_iter(
        tars.iter().map(|(tar, members)| (tar, Vec::from_iter(members.iter().map(|it| &it.0)))),
    );
    write(
        &directory.join("files_metadata.json"),
        json!({"Files": flags, "TarFileSets": sets}).to_string(),
    )?;
    let system_id =
        walstat::pgdata::ControlFile::from_bytes(&taken.files["global/pg_control"])?.system_id();
    let sentinel = json!({
        "LSN": taken.lsns[0].get(), "FinishLSN": taken.lsns[1].get(), "SystemIdentifier": system_id,
        "FinishTime": "2020-01-01T00:00:00.5Z", "DeltaFrom": parent.map(|(name, _)| name),
    });
    write(
        &directory.with_file_name(format!("{name}_backup_stop_sentinel.json")),
        sentinel.to_string(),
    )?;
    Ok(name)
}

fn restorable(repository: &Path) -> (i32, Value) {
    let (code, json) = verify("", repository);
    (code, json["backups"].as_array().unwrap().iter().map(|it| it["restorable"].clone()).collect())
}

/// Removes or replaces a file or a directory for the time of one check.
fn restorable_without(
    repository: &Path,
    path: &Path,
    stand_in: Option<&[u8]>,
) -> Result<(i32, Value)> {
    let aside = repository.with_extension("aside");
    fs::rename(path, &aside)?;
    stand_in.map_or(Ok(()), |bytes| fs::write(path, bytes))?;
    let found = restorable(repository);
    Ok(fs::rename(aside, path).map(|()| found)?)
}

fn assert_same_contents(stored: &Path, taken: &Taken) {
    let names = walstat!("names", stored).ok();
    assert!(
        names.contains("s.added") && names == walstat!("names", taken.directory).ok(),
        "{names}"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn wal_g_with_a_delta() -> Result<()> {
    let lab = lab(16)?;
    let root = lab.directory("wal-g")?;
    let [first, second] = two_backups(&lab, &root.join("wal_005"))?;
    let full = store_as_wal_g(&root, &first, None)?;
    let delta = store_as_wal_g(&root, &second, Some((&full, &first)))?;
    let (code, json) = verify("", &root);
    let listed =
        ["label", "kind", "parent"].map(|field| json["backups"][1][field].as_str().unwrap());
    assert_eq!((code, listed), (0, [&*delta, "delta", &full]), "{json:#}");
    let backups = root.join("basebackups_005");
    assert_same_contents(&backups.join(&delta), &second);

    let without = |name: String, stand_in| restorable_without(&root, &backups.join(name), stand_in);
    assert_eq!(
        without(format!("{full}/tar_partitions/part_002.tar.lz4"), None)?,
        (1, json!([false, false]))
    );
    assert_eq!(
        without(format!("{full}_backup_stop_sentinel.json"), None)?,
        (1, json!([false, false]))
    );
    assert_eq!(
        without(format!("{delta}_backup_stop_sentinel.json"), None)?,
        (0, json!([true, false]))
    );
    assert_eq!(without(format!("{delta}/files_metadata.json"), None)?, (1, json!([true, false])));
    let encrypted =
        without(format!("{delta}/tar_partitions/pg_control.tar.lz4"), Some(&[0x5A; 999]))?;
    assert_eq!(encrypted, (2, json!([true, null])));
    Ok(())
}

/// Writes an info file or a manifest. The sections and their keys must be in order.
fn write_ini(path: &Path, sections: &Value) -> Result<()> {
    let mut text = String::new();
    for (section, lines) in sections.as_object().unwrap() {
        text += &format!("[{section}]\n");
        text.extend(
            lines.as_object().unwrap().iter().map(|(key, value)| format!("{key}={value}\n")),
        );
    }
    let checksum = hex::encode(Sha1::digest(sections.to_string()));
    write(path, format!("{text}\n[backrest]\nbackrest-checksum=\"{checksum}\"\n"))
}

fn zlib(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

/// Where a block is: the backup's index, the offset in its bundle, and the stored length.
type Block = [u64; 3];

/// A block map in which each block is a super block and a stretch of its own.
fn block_map(blocks: &[Block]) -> Vec<u8> {
    let (mut map, mut ends, mut last_len) = (vec![0], BTreeMap::new(), None);
    for (index, &[backup, offset, len]) in blocks.iter().enumerate() {
        let stretch = backup << 3 | 4 | u64::from(index + 1 == blocks.len());
        let mut numbers = match ends.insert(backup, offset + len) {
            None => vec![stretch | 2, 1, offset],
            Some(end) => vec![stretch, offset - end],
        };
        let change = last_len.replace(len).map(|last| len as i64 - last as i64);
        numbers.push(change.map_or(len, |it| ((it << 1) ^ (it >> 63)) as u64) << 3 | 1);
        for mut number in numbers {
            while number > 0x7F {
                map.push(number as u8 | 0x80);
                number >>= 7;
            }
            map.push(number as u8);
        }
        map.extend([0; 6]);
    }
    map
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pgbackrest_with_block_incrementals() -> Result<()> {
    let lab = lab(16)?;
    let root = lab.directory("pgbackrest")?;
    let backups = two_backups(&lab, &root.join("archive/main/16-1"))?;
    let stanza = root.join("backup/main");
    let labels = ["20200101-000000F", "20200101-000000F_20200102-000000I"];
    let (mut blocks, mut entries, mut current) =
        (BTreeMap::<&str, Vec<Block>>::new(), BTreeMap::new(), BTreeMap::new());
    for (index, (taken, label)) in backups.iter().zip(labels).enumerate() {
        let mut bundle = Vec::new();
        for (name, bytes) in &taken.files {
            let (old, start) = (backups[0].files.get(name).filter(|_| index > 0), bundle.len());
            let mut entry = json!({"bni": 1, "bno": start, "size": bytes.len()});
            if old == Some(bytes) {
                entries
                    .entry(format!("pg_data/{name}"))
                    .and_modify(|it: &mut Value| it["reference"] = labels[0].into());
                continue;
            } else if is_relation(name) && bytes.len() > PAGE {
                let old = old.filter(|_| blocks.contains_key(&**name));
                let known = blocks.entry(name).or_default();
                known.resize(bytes.len() / PAGE, [0; 3]);
                for page in changed_pages(bytes, old.map_or(&[], |old| old)) {
                    let stored = zlib(&bytes[page * PAGE..][..PAGE])?;
                    known[page] = [index, bundle.len(), stored.len()].map(|it| it as u64);
                    bundle.extend(stored);
                }
                let map = block_map(known);
                (entry["bi"], entry["bim"]) = (1.into(), map.len().into());
                bundle.extend(map);
            } else {
                bundle.extend(zlib(bytes)?);
            }
            entry["repo-size"] = (bundle.len() - start).into();
            entries.insert(format!("pg_data/{name}"), entry);
        }
        write(&stanza.join(label).join("bundle/1"), bundle)?;
        let manifest = json!({
            "backrest": {"backrest-format": 5},
            "backup": {"backup-bundle-raw": true, "backup-reference": labels[..=index].join(",")},
            "backup:option": {"option-compress-type": "gz"},
            "target:file": entries,
        });
        write_ini(&stanza.join(label).join("backup.manifest"), &manifest)?;
        let [start, stop] = taken.lsns;
        current.insert(label, json!({"backup-lsn-start": start, "backup-lsn-stop": stop, "backup-timestamp-stop": 1, "db-id": 1}));
    }
    write_ini(
        &stanza.join("backup.info"),
        &json!({"backrest": {"backrest-format": 5}, "backup:current": current}),
    )?;
    // The backups are whole, but pgBackRest fetches no WAL from an archive without its info file.
    assert_eq!(restorable(&root), (1, json!([false, false])));
    write_ini(
        &root.join("archive/main/archive.info"),
        &json!({"backrest": {"backrest-format": 5}, "db": {"db-id": 1, "db-version": "16"}}),
    )?;

    assert_eq!(restorable(&root), (0, json!([true, true])));
    assert_same_contents(&stanza.join(labels[1]), &backups[1]);
    assert_eq!(
        restorable_without(&root, &stanza.join(labels[0]), None)?,
        (1, json!([false, false]))
    );
    let newer = restorable_without(
        &root,
        &stanza.join(labels[1]).join("backup.manifest"),
        Some(b"[backrest]\nbackrest-format=6\n"),
    )?;
    assert_eq!(newer, (2, json!([true, null])));
    Ok(())
}

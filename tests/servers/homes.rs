//! `verify` and `events` on repositories with several stanzas or servers, or with lost records.

use anyhow::Result;
use serde_json::Value;
use walstat::lab::Lab;

use crate::archives::{archive_with, finish_archiving};
use crate::repositories::{assert_stops_before_the_drop, printed_commands, verify};
use crate::site::{Site, Tool, recover, shell};
use crate::testing::{LabExt, lab};

const ORDERS: &str = "CREATE TABLE orders AS SELECT generate_series(1, 300) n";

/// How far `verify` says that each backup restores. Null for a backup that does not restore.
fn latest_lsns(site: &Site<'_>) -> Vec<Value> {
    let (_, json) = verify("", &site.repository);
    let backups = json["backups"].as_array().unwrap().iter();
    backups.map(|it| it["latest_lsn"].clone()).collect()
}

/// How far the server replays after `restore`, a command that fills the directory `restored`. Null if
/// either fails.
fn real_latest_lsn(lab: &Lab, restore: &str) -> Result<Value> {
    if shell(lab, &format!("rm -rf restored unpacked; {restore}; mv restored unpacked")).is_err() {
        return Ok(Value::Null);
    }
    let Ok(server) = recover(lab, "")? else { return Ok(Value::Null) };
    Ok(server.sql("SELECT pg_last_wal_replay_lsn()")?.into())
}

#[test]
#[ignore = "needs PostgreSQL and Barman"]
fn each_barman_server_has_its_own_wal_and_its_waiting_segments() -> Result<()> {
    let lab = lab(15)?;
    let mut site = Site::new(&lab, Tool::Barman, "")?;
    site.cluster.sql(ORDERS)?;
    site.back_up("full")?;
    let earlier = latest_lsns(&site);
    // This second server of the same cluster gets no more WAL.
    shell(&lab, "cp -a repo/main repo/second; cp repo/main/wals/xlog.db old.db")?;
    site.cluster.sql("DROP TABLE orders")?;
    finish_archiving(&site.cluster)?;
    let streamed = site
        .cluster
        .sql("CREATE TABLE later (); CHECKPOINT; SELECT pg_walfile_name(pg_current_wal_lsn())")?;
    shell(
        &lab,
        &format!(
            "mkdir -p repo/main/incoming repo/main/streaming; cp incoming/* repo/main/incoming; cp primary/pg_wal/{streamed} repo/main/streaming/{streamed}.partial"
        ),
    )?;
    assert_eq!(walstat!("verify", site.repository).fails(0, &[]).stderr, "");
    let ends = latest_lsns(&site);
    assert!(ends[0] != earlier[0] && !ends[0].is_null() && ends[1] == earlier[0], "{ends:?}");
    let text = walstat!("events --kind drop_table", site.repository).ok();
    shell(&lab, printed_commands(&text)?)?;
    assert_stops_before_the_drop(&lab)?;

    shell(&lab, "cp old.db repo/main/wals/xlog.db")?;
    walstat!("verify", site.repository).fails(1, &["barman rebuild-xlogdb main"]);
    walstat!("verify --backup latest", site.repository.join("main")).fails(1, &["rebuild-xlogdb"]);
    let real =
        real_latest_lsn(&lab, "barman recover --target-name unset main latest $PWD/restored")?;
    assert!(latest_lsns(&site)[0] == real && real == earlier[0], "{real}");
    let text = walstat!("events --kind drop_table", site.repository.join("main")).ok();
    assert!(!text.contains("barman recover"), "{text}");
    // Only the very next segment may be unfinished.
    shell(
        &lab,
        "mv $(ls repo/main/wals/0*/???????????????????????? | tail -n 1) lost; rm -f repo/main/incoming/*; barman rebuild-xlogdb main",
    )?;
    walstat!("verify", site.repository).fails(1, &["the segment is missing"]);
    shell(&lab, "rm repo/main/streaming/*")?;
    shell(
        &lab,
        "barman rebuild-xlogdb main; rm -r repo/second/base; rm repo/main/base/*/data/backup_manifest",
    )?;
    let run =
        walstat!("verify", site.repository).fails(0, &["second: no backup goes with this WAL"]);
    assert!(run.stdout.replace('\n', " ").contains("With no manifest"), "{}", run.stdout);
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL and Barman"]
fn barman_can_keep_a_servers_backups_in_another_directory() -> Result<()> {
    let lab = lab(15)?;
    let mut site = Site::new(&lab, Tool::Barman, "")?;
    site.cluster.sql(ORDERS)?;
    site.back_up("full")?;
    site.cluster.sql("DROP TABLE orders")?;
    site.finish_archiving()?;
    shell(
        &lab,
        "mv repo/main/base repo/backups; sed -i \"/^conninfo/i basebackups_directory = $PWD/repo/backups\" .barman.conf",
    )?;
    let text = walstat!("events --kind drop_table", site.repository).ok();
    shell(&lab, printed_commands(&text)?)?;
    assert_stops_before_the_drop(&lab)
}

#[test]
#[ignore = "needs PostgreSQL and pgBackRest"]
fn a_stanza_needs_its_info_files_and_a_backup_since_its_upgrade() -> Result<()> {
    let lab = lab(15)?;
    let mut site = Site::new(&lab, Tool::PgBackRest, "")?;
    site.cluster.sql(ORDERS)?;
    site.cluster.stop()?;
    shell(&lab, "pgbackrest --stanza=main --no-online backup")?;
    site.cluster.start()?;
    site.cluster.sql("DROP TABLE orders")?;
    site.finish_archiving()?;
    let events = walstat!("events --kind drop_table --format json", site.repository).json();
    assert!(events["events"].as_array().unwrap().last().unwrap()["backup"].is_string(), "{events}");

    site.back_up("full")?;
    for info in ["archive/main/archive.info", "backup/main/backup.info"] {
        shell(&lab, &format!("mkdir aside; mv repo/{info}* aside"))?;
        walstat!("verify", site.repository).fails(1, &[info]);
        for backup in verify("", &site.repository).1["backups"].as_array().unwrap() {
            let restore = format!(
                "pgbackrest --config=$PWD/pgbackrest.conf --stanza=main restore --set={} --type=default --pg1-path=$PWD/restored",
                backup["label"]
            );
            assert_eq!(backup["latest_lsn"], real_latest_lsn(&lab, &restore)?, "{info} {backup:#}");
        }
        shell(&lab, &format!("mv aside/* $(dirname repo/{info}); rmdir aside"))?;
    }
    walstat!("verify", site.repository).ok();
    site.cluster.stop()?;
    shell(
        &lab,
        "mv primary former; initdb -N primary; pgbackrest --stanza=main --no-online stanza-upgrade",
    )?;
    walstat!("verify", site.repository).fails(1, &["the present cluster has no backup"]);
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_commands_make_up_for_what_a_backup_and_its_archive_lack() -> Result<()> {
    let lab = lab(17)?;
    let mut site = Site::new(&lab, Tool::Basebackup, "")?;
    site.cluster.stop()?;
    site.cluster.signal_file("standby.signal")?;
    site.cluster.configure("max_connections = 150")?;
    site.cluster.start()?;
    site.cluster.sql(&format!("SELECT pg_promote(); CHECKPOINT; {ORDERS}"))?;
    site.back_up("full")?;
    site.back_up("incr")?;
    shell(&lab, "pg_combinebackup -N repo/0-full repo/1-incr -o repo/combined")?;
    site.back_up("incr")?;
    shell(&lab, "rm -r repo/0-full")?;
    let ends = latest_lsns(&site);
    assert_eq!(Vec::from_iter(ends.iter().map(Value::is_null)), [true, false, false]);

    site.cluster.sql("DROP TABLE orders")?;
    site.finish_archiving()?;
    // Archiving began after the failover, `max_connections` came from the command line, and a job tidied up.
    shell(
        &lab,
        "rm -r repo/*-incr repo/archive/00000001* repo/archive/*.history; cd repo/combined; rm backup_manifest
         sed -i '/max_connections = 150/d' postgresql.conf; find . -type d -empty -delete",
    )?;
    walstat!("verify", site.repository).fails(0, &["pg_notify"]);
    let text = walstat!("events --kind drop_table", site.repository).ok();
    shell(&lab, printed_commands(&text)?)?;
    assert_stops_before_the_drop(&lab)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_clones_timeline_does_not_hide_its_source_in_silence() -> Result<()> {
    let lab = lab(17)?;
    let mut site = Site::new(&lab, Tool::Basebackup, "")?;
    site.cluster.sql(ORDERS)?;
    site.cluster.stop()?;
    let mut clone = site.cluster.copy("clone")?;
    site.cluster.start()?;
    site.cluster.sql("CREATE TABLE other (); SELECT pg_switch_wal(); DROP TABLE orders")?;
    site.finish_archiving()?;
    let archive = lab.directory("repo/staging")?;
    clone.configure(&archive_with(&format!("cp %p {}/%f", archive.display())))?;
    clone.signal_file("standby.signal")?;
    clone.start()?;
    let segments = "INSERT INTO orders VALUES (1); SELECT pg_switch_wal();".repeat(6);
    clone.sql(&format!("SELECT pg_promote(); {segments}"))?;
    finish_archiving(&clone)?;
    walstat!("events", site.repository).fails(0, &["on timeline 1, which is not followed"]);
    Ok(())
}

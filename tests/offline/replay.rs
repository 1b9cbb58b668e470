//! The replay model, profiles, and calibration from a log.

use serde_json::Value;
use walstat::replay::{BufferCache, Cost, Phase, Profile};
use walstat::{Fold, Scan, Stats, WalSet};

use crate::command::Run;
use crate::fixtures::{Copy, fixture, listed, stats, text};

#[test]
fn the_default_profile_is_the_stored_calibration_and_version_1_reads_whole() {
    let stored = text("profiles/default.json");
    assert_eq!(Profile::from_json(&stored).unwrap(), Profile::default());
    assert_eq!(Profile::default().to_json(), stored);
}

#[test]
fn the_published_profile_gives_the_published_redo_times() {
    for (records, bytes, seconds) in [
        (100.9e6, 8.86e9, 27.22),
        (1.8e6, 3.31e9, 4.36),
        (102.7e6, 16.96e9, 33.29),
        (4.5e6, 11.45e9, 10.24),
    ] {
        let mut work = walstat::replay::Work::default();
        (work[Cost::HeapInsert], work[Cost::Row], work[Cost::Byte]) =
            (records as u64, 100_000_000, bytes as u64);
        assert!((Profile::published().redo_seconds(&work) / seconds - 1.0).abs() < 0.01);
    }
}

#[test]
fn work_counts_what_pg_waldump_shows() {
    let (work, listing) = (stats(fixture("pg18")).0.work(), text("pg18.blocks.txt.zst"));
    let count = |words: &str| listing.matches(words).count() as u64;
    assert_eq!(work[Cost::Image], count("(FPW)"));
    assert_eq!(work[Cost::Pglz], count("method: pglz"));
    assert_eq!(
        work[Cost::Create],
        listing.lines().filter(|line| line.contains("Storage") && line.contains("CREATE")).count()
            as u64
    );
    let dropped = listing
        .lines()
        .filter(|line| !line.contains("desc: PREPARE"))
        .filter_map(|line| line.split_once("; rels: "));
    assert_eq!(
        work[Cost::Drop],
        dropped
            .map(|(_, rest)| rest.split(';').next().unwrap().split(' ').count() as u64)
            .sum::<u64>()
    );
}

#[test]
fn a_smaller_cache_reads_and_writes_more_and_threads_change_nothing() {
    let wal = WalSet::open(fixture("pg18")).unwrap();
    let work = |bytes| {
        let (mut reader, mut expected) = (wal.reader(..), (Stats::new(), BufferCache::new(bytes)));
        while let Some(record) = reader.next_record().unwrap() {
            expected.record(&record).unwrap();
        }
        let mut cache = BufferCache::new(bytes);
        Scan::new().threads(3).run(&wal, &mut cache).unwrap();
        assert_eq!(cache.apply(expected.0.work()), expected.1.apply(expected.0.work()));
        cache.apply(expected.0.work())
    };
    let (small, large) = (work(128 << 10), work(1 << 40));
    assert!(
        small[Cost::Read] > large[Cost::Read]
            && small[Cost::Write] > 0
            && small[Cost::DirtyPage] <= 16
    );
    assert_eq!(large[Cost::Write], 0);
}

#[test]
fn replay_adds_up_and_states_its_assumptions() {
    for options in ["", "--shared-buffers 128kB"] {
        let run = |command: &str| {
            walstat!(&format!("{command} --format json {options}"), fixture("pg17")).json()
        };
        let json = run("replay");
        let seconds = |field: &str| json[field].as_f64().unwrap();
        for rows in ["breakdown", "tables"] {
            let sum: f64 = json[rows]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row["seconds"].as_f64().unwrap())
                .sum();
            assert!((sum / seconds("seconds") - 1.0).abs() < 1e-9, "{rows}");
        }
        assert!(seconds("low_seconds") < seconds("seconds"));
        assert!(
            ["high_seconds", "restart_to_ready_seconds", "standby_catch_up_seconds"]
                .iter()
                .all(|more| seconds(more) > seconds("seconds"))
        );
        assert_eq!(
            [&run("stats")["replay"]["seconds"], &run("savings")["observed"]["replay_seconds"]],
            [&json["seconds"]; 2]
        );
    }
    let words = walstat!("replay", fixture("pg17")).ok().replace('\n', " ");
    assert!(
        words.contains("not calibrated for this machine") && words.contains("pages stay cached"),
        "{words}"
    );
}

fn with_profile(contents: &str) -> Run {
    let file = Copy::holding([("mine.json".to_owned(), contents.into())]);
    walstat!("replay --format json --profile", file.files[0], fixture("multi-insert"))
}

#[test]
fn a_profile_is_used_as_saved_and_a_broken_or_newer_one_is_refused() {
    let good = Profile::new("mine", "a test").with_price(Phase::Redo, Cost::Row, 1000.0).to_json();
    let json = with_profile(&format!("\u{FEFF}{}", good.replace('\n', "\r\n"))).json();
    assert_eq!((&json["seconds"], &json["calibrated"]), (&Value::from(0.03), &Value::from(true)));
    for (bad, words) in [
        (good.replace("\"version\": 1", "\"version\": 2, \"more\": 0"), "newer walstat"),
        (good.replace("1000.0", "-1"), "`row` is -1"),
        (good.replace("row", "rows"), "no cost `rows`"),
        (good.replace("redo_ns", "redo"), "unknown field"),
        (good[..40].to_owned(), "not a valid walstat profile"),
    ] {
        with_profile(&bad).fails(2, &["mine.json", words]);
    }
}

#[test]
fn a_logged_recovery_scales_the_profile_whatever_the_prefix() {
    let listed = listed("pg13");
    let (start, last) = (listed[10].0, listed[listed.len() - 1].0);
    let calibrate = |first: &str, second: &str, ending: &str, wal: &str| {
        let log = format!(
            "redo starts at 0/1\n\u{e9}\n{first}redo starts at {start}\r\n{second}redo done at {last}{ending}\nredo starts at 9/0"
        );
        let files = Copy::holding([("log".to_owned(), log.into())]);
        let out = files.path().join("out.json");
        let run = walstat!("calibrate --log", files.files[0], fixture(wal), "--out", out);
        let replay = || {
            walstat!(
                &format!("replay --format json -s {start} -e {last} --profile"),
                out,
                fixture(wal)
            )
            .json()
        };
        if run.code == 0 { Ok(replay()["seconds"].as_f64().unwrap()) } else { Err(run) }
    };
    let elapsed = " system usage: CPU: user: 1.00 s, system: 2.00 s, elapsed: 20.00 s";
    for (first, second, ending) in [
        ("LOG:  ", "LOG:  ", elapsed),
        ("2026-10-25 02:59:50 CEST ", "2026-10-25 02:00:10 CET ", elapsed),
        ("2026-12-31 23:59:55.250 UTC [7] LOG:  ", "2027-01-01 00:00:15.250 UTC [7] LOG:  ", ""),
        (
            "[7] 2026-01-01 00:00:00 UTC 2026-01-01 00:00:01 UTC ",
            "[7] 2026-01-01 00:00:00 UTC 2026-01-01 00:00:21 UTC ",
            "",
        ),
        ("1798197340.000 ", "1798197360.000 ", ""),
    ] {
        assert!(
            (calibrate(first, second, ending, "pg13").unwrap() / 20.0 - 1.0).abs() < 0.01,
            "{first}"
        );
    }
    calibrate("", "", "", "pg13").unwrap_err().fails(2, &["log_line_prefix"]);
    calibrate("", "", " elapsed: 0.01 s", "pg13").unwrap_err().fails(2, &["too short"]);
    calibrate("", "", elapsed, "multi-insert")
        .unwrap_err()
        .fails(2, &["WAL must be that of the recovery"]);
}

#[test]
fn an_output_file_never_replaces_wal() {
    let copy = Copy::of("multi-insert");
    walstat!("calibrate --pg-bin nowhere --out", copy.files[0]).fails(2, &["holds WAL"]);
}

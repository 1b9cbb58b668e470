//! Memory, growth with the input, and the cost of waiting.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use walstat::lab::scratch::Process;

use crate::measure::{medians, peak_memory, walstat};
use crate::shapes;
use crate::workloads::Workload;

const STREAMING: &str = "decoding --streaming --work-mem=1MB";
const COMMANDS: [&str; 14] = [
    "stats",
    "stats --every=1s --by=table --catalog",
    "events",
    "whatif",
    "savings",
    "savings --batch=across --format=json",
    "replay --shared-buffers=1GB",
    "transactions",
    STREAMING,
    "verify",
    "dump --format=csv",
    "dump --format=parquet --out=/dev/null",
    "compare",
    "report --out=/dev/null",
];

/// Each command on some WAL, and on ten times as much.
pub fn growth() -> Result<()> {
    let pairs = [
        ("10 to 100 million rows", [Workload::Inserts.wal()?, Workload::TenfoldInserts.wal()?]),
        (
            "10,000 to 100,000 relations",
            [Workload::Tables(5000).wal()?, Workload::Tables(50_000).wal()?],
        ),
        (
            "100,000 to a million subtransactions",
            [Workload::Savepoints(100_000).wal()?, Workload::Savepoints(1_000_000).wal()?],
        ),
        (
            "6,000 to 60,000 open transactions",
            [shapes::open_transactions(6000)?, shapes::open_transactions(60_000)?],
        ),
    ];
    println!(
        "| Command | {} |\n|---|--:|--:|--:|--:|",
        pairs.each_ref().map(|(name, _)| *name).join(" | ")
    );
    for arguments in COMMANDS {
        let mut cells = Vec::new();
        for (_, sizes) in &pairs {
            let has_catalog = sizes[0].with_extension("catalog").exists();
            let arguments =
                if has_catalog { arguments } else { arguments.trim_end_matches(" --catalog") };
            let commands = sizes.each_ref().map(|wal| {
                let mut command = walstat(arguments, wal, 2);
                command.args((arguments == "compare").then_some(wal));
                command
            });
            cells.push(growth_of(commands)?);
        }
        println!("| `{arguments}` | {} |", cells.join(" | "));
    }
    // 6,000 fit in a core's own cache and 60,000 do not. The next step shows the growth alone.
    let sizes = [shapes::open_transactions(60_000)?, shapes::open_transactions(600_000)?];
    let growth = growth_of(sizes.map(|wal| walstat(STREAMING, &wal, 2)))?;
    println!("\n`{STREAMING}`, 60,000 to 600,000 open transactions: {growth}");
    Ok(())
}

/// The larger one's time against the smaller's, and its memory.
fn growth_of(commands: [Command; 2]) -> Result<String> {
    let start = Instant::now();
    let megabytes = peak_memory(&commands[1])?;
    let times = medians(if start.elapsed() < Duration::from_secs(5) { 3 } else { 1 }, commands)?;
    Ok(format!("{:.0}x, {megabytes:.0} MB", times[1] / times[0]))
}

/// A number from a process's file in `/proc`.
fn from_proc(process: &Process, file: &str, find: impl Fn(&str) -> Option<&str>) -> Result<f64> {
    let text = std::fs::read_to_string(format!("/proc/{}/{file}", process.0.id()))?;
    Ok(find(&text).context("/proc has another layout")?.parse()?)
}

pub fn waiting() -> Result<()> {
    println!("| Waiting | Takes |\n|---|--:|");
    let wal = Workload::Inserts.wal()?;
    for (what, wal) in
        [("segments", wal.clone()), ("zstd segments", Workload::Inserts.packed("zstd", "zst")?)]
    {
        for format in ["table", "json"] {
            let mut dump = walstat(&format!("dump --format={format}"), &wal, 16);
            let dump = Process::spawn(dump.stdout(Stdio::piped()), Signal::SIGKILL)?;
            std::thread::sleep(Duration::from_secs(3));
            let kibibytes = from_proc(&dump, "status", |text| {
                text.split_once("VmHWM:")?.1.split_whitespace().next()
            })?;
            println!(
                "| `dump --format={format}` of {what}, 16 threads, with a stalled reader | {:.0} MB |",
                kibibytes * 1024.0 / 1e6
            );
        }
    }

    let archive = shapes::quiet_archive(10_000)?;
    let mut follow = walstat(
        &format!("stats --follow --start={:X}/{:X}", 9999 >> 12, (9999 & 0xFFF) << 20),
        &archive,
        2,
    );
    let follow = Process::spawn(follow.stdout(Stdio::null()), Signal::SIGKILL)?;
    // Its user and system time, in hundredths of a second, after so many seconds more.
    let used_after = |seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        [13, 14]
            .into_iter()
            .map(|field| from_proc(&follow, "stat", |text| text.split(' ').nth(field)))
            .sum::<Result<f64>>()
    };
    let (before, after) = (used_after(4)?, used_after(20)?);
    println!(
        "| `stats --follow` of 10,000 files, idle | {:.1}% of a core |",
        (after - before) / 20.0
    );
    Ok(())
}

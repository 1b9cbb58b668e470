//! The segment reader: a scan must equal a sequential read, and one that goes on must end.
#![no_main]

use std::io::Cursor;

use walstat::{OpenOptions, Scan};
use walstat_fuzz::DamagedWal;

libfuzzer_sys::fuzz_target!(|wal: DamagedWal| {
    let bytes = wal.bytes();
    let open = || OpenOptions::new().open_stream(Cursor::new(bytes.clone()), "fuzz");
    let Ok(wal) = open() else { return };
    let mut reader = wal.reader(..);
    while let Ok(Some(_)) = reader.next_record() {}

    let scan =
        |keep_going| Scan::new().threads(1).keep_going(keep_going).run(&open().unwrap(), &mut ());
    let (stopped, went_on) = (scan(false), scan(true).unwrap());
    assert_eq!(format!("{stopped:?}"), format!("{:?}", reader.outcome()));
    if let Ok(stopped) = stopped {
        assert_eq!(stopped.is_complete(), went_on.is_complete());
        assert!(stopped.records() <= went_on.records());
    }
});

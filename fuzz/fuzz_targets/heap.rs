//! The heap and other views, and the folds on them: sound framing around any payloads.
#![no_main]

use walstat_fuzz::builder::{Builder, body};

#[derive(arbitrary::Arbitrary, Debug)]
struct Record {
    rmgr: u8,
    info: u8,
    xid: u8,
    top_xid: Option<u8>,
    block: Option<(u8, u8, Vec<u8>)>,
    main: Vec<u8>,
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Record>)| {
    let mut wal = Builder::default();
    for Record { rmgr, info, xid, top_xid, block, main } in input.1.iter().take(200) {
        let block = block
            .as_ref()
            .map(|(file, page, data)| (16380 + u32::from(*file), (*page).into(), &data[..]));
        let link = top_xid.map(|top| vec![252, top, 0, 0, 0]).unwrap_or_default();
        wal.push(rmgr % 22, *info, (*xid).into(), &[link, body(block, main)].concat());
    }
    walstat_fuzz::exercise(wal.bytes, input.0);
});

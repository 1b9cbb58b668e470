//! The typed views, against what the fixtures' workloads did.

use std::io::Cursor;

use walstat::heap::Heap;
use walstat::xact::Xact;
use walstat::{ErrorKind, Fork, ImageCompression, OpenOptions, RecordBuf, Scan, Stats};

use crate::builder::{Builder, SEGMENT, body};
use crate::fixtures::{VERSIONS, records};

fn views(records: &[RecordBuf]) -> impl Iterator<Item = Heap<'_>> {
    records.iter().filter_map(|record| Heap::parse(&record.as_record()).unwrap())
}

#[test]
fn both_loads_yield_the_rows_that_were_loaded_in_the_same_places() {
    let rows = |name| {
        let (records, mut rows) = (records(name), Vec::new());
        for view in views(&records) {
            let (block, placed): (_, Vec<_>) = match view {
                Heap::Insert(insert) => {
                    (insert.block(), vec![(insert.offset(), insert.tuple().unwrap())])
                }
                Heap::MultiInsert(insert) => (
                    insert.block(),
                    insert.offsets().zip(insert.tuples().map(Result::unwrap)).collect(),
                ),
                other => panic!("{other:?}"),
            };
            for (offset, tuple) in placed {
                assert_eq!(
                    (tuple.column_count(), tuple.stored_len(), tuple.is_null(2)),
                    (3, 48, false)
                );
                rows.push((block.number(), offset, tuple.column_data().to_vec()));
            }
        }
        rows
    };
    let single = rows("single-insert");
    assert_eq!(single, rows("multi-insert"));
    assert_eq!(single.len(), 30_000);
    for (i, (.., columns)) in (1_i64..).zip(single) {
        assert_eq!(columns, [i, 2 * i, 3 * i].map(i64::to_le_bytes).as_flattened());
    }
}

#[test]
fn copy_with_a_null_and_odd_lengths_decodes_on_every_version() {
    for name in VERSIONS {
        let records = records(name);
        let copied = views(&records).filter_map(|view| match view {
            Heap::MultiInsert(insert) if insert.flags().is_logical() => {
                Some(insert.tuples().map(Result::unwrap))
            }
            _ => None,
        });
        let notes: Vec<_> = copied
            .flatten()
            .map(|tuple| (!tuple.is_null(2)).then(|| &tuple.column_data()[9..]))
            .collect();
        assert_eq!(notes, [Some(&b"one"[..]), None, Some(b"three")], "{name}");
    }
}

#[test]
fn an_image_may_stand_in_for_the_row_and_the_map_page_may_come_too() {
    let records = records("edges");
    let (record, insert) = records
        .iter()
        .find_map(|record| match Heap::parse(&record.as_record()).unwrap()? {
            Heap::Insert(insert) => Some((record.as_record(), insert)),
            _ => None,
        })
        .unwrap();
    assert!(
        insert.flags().cleared_all_visible()
            && insert.tuple().is_none()
            && insert.block().image().is_some()
    );
    assert_eq!(
        record.blocks().map(|block| block.fork()).collect::<Vec<_>>(),
        [Fork::MAIN, Fork::VM]
    );
    assert_eq!(
        crate::fixtures::stats(crate::fixtures::fixture("edges")).0.single_inserts().rows(),
        2
    );
}

#[test]
fn compressed_images_restore_to_sound_pages_on_every_version() {
    for name in VERSIONS {
        let (records, mut page, mut compressed) = (records(name), [0; 8192], 0);
        for image in records
            .iter()
            .flat_map(|record| record.as_record().blocks())
            .filter_map(|block| block.image())
        {
            assert!(image.is_applied());
            image.restore(&mut page).unwrap();
            if image.compression() == Some(ImageCompression::Pglz) && !image.hole().is_empty() {
                let bound = |at: usize| usize::from(u16::from_le_bytes([page[at], page[at + 1]]));
                assert_eq!(bound(12)..bound(14), image.hole(), "{name}: pd_lower and pd_upper");
                compressed += 1;
            }
        }
        assert!(compressed > 10, "{name}");
    }
}

#[test]
fn updates_and_deletes_carry_the_old_row_at_replica_identity_full() {
    for name in VERSIONS {
        let (records, mut seen) = (records(name), Vec::new());
        for view in views(&records) {
            match view {
                Heap::Update(update) if update.old_tuple().is_some() => {
                    seen.extend([update.old_tuple(), update.new_tuple()])
                }
                Heap::Delete(delete) => {
                    seen.extend(delete.old_tuple().filter(|old| !old.is_null(1)).map(Some))
                }
                _ => {}
            }
        }
        let bodies: Vec<_> = seen.iter().map(|tuple| &tuple.unwrap().column_data()[5..]).collect();
        assert_eq!(bodies, [&b"short"[..], b"changed", b"changed"], "{name}");
    }
}

#[test]
fn two_phase_records_name_their_transaction_on_every_version() {
    for name in VERSIONS {
        let (records, mut prepared, mut ends) = (records(name), Vec::new(), Vec::new());
        for view in records.iter().filter_map(|record| Xact::parse(&record.as_record()).unwrap()) {
            match view {
                Xact::Prepare(prepare) => {
                    prepared.push((prepare.xid(), Some(prepare.gid()), prepare.subxids().count()))
                }
                Xact::Commit(end) | Xact::Abort(end) if end.was_prepared() => {
                    ends.push((end.xid(), end.gid(), end.subxids().count()))
                }
                _ => {}
            }
        }
        assert_eq!(prepared, ends, "{name}");
        let named: Vec<_> = ends.iter().map(|(_, gid, subxids)| (gid.unwrap(), *subxids)).collect();
        assert_eq!(named, [(&b"kept"[..], 1), (b"undone", 0), (b"remote", 0)], "{name}");
    }
}

#[test]
fn a_malformed_payload_is_damage_at_its_record_and_extensions_are_named() {
    let mut wal = Builder::default();
    wal.push(200, 0x30, 0, &body(None, b"an extension's"));
    let malformed = wal.push(9, 0x50, 1, &body(Some((1, 0, b"")), &[0, 0, 9, 0]));
    wal.push(0, 0x20, 0, &[]);
    wal.pad(SEGMENT);
    let mut stats = Stats::new();
    let wal = OpenOptions::new().open_stream(Cursor::new(wal.bytes), "built").unwrap();
    let outcome = Scan::new().run(&wal, &mut stats).unwrap();
    let error = outcome.problems()[0].error();
    assert_eq!((error.kind(), error.lsn().unwrap().get()), (ErrorKind::BadPayload, malformed));
    let names: Vec<_> = stats.by_type().iter().map(|(name, _)| name.to_string()).collect();
    assert_eq!(names, ["custom200/UNKNOWN (30)"]);
}

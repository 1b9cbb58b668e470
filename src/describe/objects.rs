//! Describes Storage, Database, Tablespace, RelMap, Sequence and Generic records.

use super::sink::{Sink, Value};
use crate::format::version::Dialect;
use crate::rmgr::database::Database;
use crate::rmgr::generic::Fragment;
use crate::rmgr::relmap::RelMap;
use crate::rmgr::sequence::Sequence;
use crate::rmgr::storage::Storage;
use crate::rmgr::tablespace::Tablespace;
use crate::types::Fork;

pub(super) fn describe_storage(view: Storage, dialect: &'static Dialect, out: &mut impl Sink) {
    match view {
        Storage::Create(view) => {
            out.put("", "relation", Value::Path(view.relation, view.fork, dialect));
            out.field("is_main_fork", view.fork == Fork::MAIN);
        }
        Storage::Truncate(view) => {
            out.put("", "relation", Value::Path(view.relation, Fork::MAIN, dialect));
            out.put(" to ", "blocks_left", view.pages_left);
            out.put(" blocks flags ", "flags", view.flags);
        }
    }
}

pub(super) fn describe_database(view: Database<'_>, out: &mut impl Sink) {
    match view {
        Database::FileCopy(view) => {
            out.put("copy dir ", "source_tablespace", view.source_tablespace);
            out.put("/", "source_database", view.source_database);
            out.put(" to ", "tablespace", view.tablespace);
            out.put("/", "database", view.database);
        }
        Database::Create(view) => {
            out.put("create dir ", "tablespace", view.tablespace);
            out.put("/", "database", view.database);
        }
        Database::Drop(view) => {
            out.say("dir");
            out.objects("directories", "", view.tablespaces(), |out, tablespace| {
                out.put(" ", "tablespace", tablespace);
                out.put("/", "database", view.database());
            });
        }
    }
}

pub(super) fn describe_tablespace(view: Tablespace<'_>, out: &mut impl Sink) {
    match view {
        Tablespace::Create { tablespace, path } => {
            out.put("", "tablespace", tablespace);
            out.put(" \"", "path", Value::Text(path));
            out.say("\"");
        }
        Tablespace::Drop { tablespace } => out.put("", "tablespace", tablespace),
    }
}

pub(super) fn describe_relmap(map: RelMap<'_>, out: &mut impl Sink) {
    out.put("database ", "database", map.database());
    out.put(" tablespace ", "tablespace", map.tablespace());
    out.put(" size ", "map_bytes", map.file_len);
    out.objects("mappings", "", map.mappings(), |out, (catalog, relation)| {
        out.field("catalog_oid", catalog);
        out.field("relation", relation);
    });
}

pub(super) fn describe_sequence(view: Sequence, out: &mut impl Sink) {
    out.put("rel ", "relation", view.relation);
}

pub(super) fn describe_generic(fragments: Vec<Fragment>, out: &mut impl Sink) {
    out.objects("fragments", "", fragments, |out, fragment| {
        out.field("block_id", fragment.block_id);
        out.field("offset", fragment.offset);
        out.field("bytes", fragment.len);
    });
}

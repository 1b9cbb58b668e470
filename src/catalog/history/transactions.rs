//! Applies or discards a transaction's changes to the catalogs when it ends.

use foldhash::HashSet;

use super::{Birth, Boundary, Commit, Death, History, Origin, Version, VersionId};
use crate::catalog::input::change::DdlEnding;
use crate::catalog::input::row::Followed;
use crate::txn::Fate;
use crate::types::Relation;

impl History {
    pub(super) fn end(&mut self, DdlEnding { ending, dropped, invalidated }: DdlEnding) {
        let (lsn, xid) = (ending.lsn.0, ending.xid);
        for file in &dropped {
            self.boundaries.entry(*file).or_default().push(Boundary { lsn, is_start: false });
            self.pointers.remove(file);
            self.columns.0.remove(file);
        }
        let Some((mut all, _)) = self.pending.end(&ending) else { return };
        if ending.fate == Fate::Aborted {
            all.written.iter().for_each(|&id| self.versions[id].birth = Birth::Aborted);
            return;
        }
        // The rewritten catalog's old file is among the dropped files. The other dropped files are
        // its indexes, which have no heap records, so it is harmless to treat them all as that
        // catalog.
        if let Some(catalog) = all.rewritten_catalog {
            self.discovered.rewritten.extend(dropped.iter().map(|file| (*file, catalog)));
        }
        let mut changed =
            all.written.iter().chain(&all.deleted).map(|&id| self.versions[id].catalog);
        let is_unseen = changed.all(Followed::is_for_advice) && all.dropped_database.is_none();
        let misses_files = is_unseen && !dropped.is_empty();
        let misses_columns = invalidated.has_columns && !all.changes_columns;
        if (misses_files || misses_columns) && all.rewritten_catalog.is_none() {
            self.unseen_ddl.push(lsn);
        }
        // A commit that drops files and creates none has dropped relations, even though no change
        // to pg_class was seen. One that also creates files could be a `TRUNCATE` or a rewrite.
        let drops_unseen_rows = misses_files && all.created.is_empty();
        let has_rows =
            !(all.written.is_empty() && all.deleted.is_empty() && all.dropped_columns.is_empty());
        if is_unseen && !drops_unseen_rows && !has_rows {
            return;
        }
        let commit = self.commits.len();
        for &id in &all.written {
            self.versions[id].birth = Birth::Committed(commit);
            if let Origin::Update { previous, .. } = self.versions[id].origin {
                self.versions[previous].death = Death::Replaced;
            }
        }
        all.deleted.iter().for_each(|&id| self.versions[id].death = Death::Deleted(commit));
        all.given_files.sort_unstable();
        let deleted = all.deleted.iter().map(|&id| &self.versions[id]);
        let mut classes = deleted.filter(|it| it.catalog == Followed::Class);
        let deleted_files: HashSet<_> = classes.clone().filter_map(Version::file).collect();
        let has_unknown = drops_unseen_rows || classes.any(|version| version.row.known() == 0);
        let others =
            Vec::from_iter(dropped.iter().copied().filter(|file| !deleted_files.contains(file)));
        self.pair_old_files(&all.given_files, &others);
        let lacks_a_table = all.dropped_columns.iter().any(|column| column.table.is_none());
        all.emptied.retain(|file| all.created.contains(file));
        self.commits.push(Commit {
            xid,
            lsn,
            time: ending.time,
            touched: if all.given_files.len() > 1 || lacks_a_table {
                [all.touched, invalidated.relations].concat()
            } else {
                Vec::new()
            },
            given_files: all.given_files,
            unexplained: if has_unknown { others } else { Vec::new() },
            emptied: all.emptied,
            dropped_columns: all.dropped_columns,
            was_prepared: ending.was_prepared,
            dropped_database: all.dropped_database,
        });
    }

    /// Deduces each relation's old relfilenode, which an update of pg_class does not log. The
    /// commit lists the old files in the reverse order of the new ones (`pendingDeletes`), so the
    /// two lists pair up if they are equally long.
    fn pair_old_files(&mut self, given_files: &[VersionId], dropped: &[Relation]) {
        let previous_of = |&id: &VersionId| match self.versions[id].origin {
            Origin::Update { previous, .. } => Some(previous),
            _ => None,
        };
        let replaced = Vec::from_iter(given_files.iter().filter_map(previous_of));
        let pairs = || replaced.iter().copied().zip(dropped.iter().rev().copied());
        if replaced.len() == dropped.len()
            && pairs().all(|(id, file)| self.versions[id].file().is_none_or(|known| known == file))
        {
            pairs().for_each(|(id, file)| self.versions[id].deduced_file = Some(file));
        }
    }
}

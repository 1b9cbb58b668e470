//! Tells from the history of the catalogs what each commit did to tables and indexes.

use foldhash::HashSet;

use super::Resolver;
use super::object_histories::ObjectHistory;
use crate::catalog::ddl::{Ddl, DdlKind};
use crate::catalog::history::{Birth, Commit, Death, Origin, Version};
use crate::catalog::input::built_in::PG_TOAST;
use crate::catalog::input::row::changes_part_of_name;
use crate::catalog::names::ObjectId;
use crate::types::{Lsn, Oid, Relation};

impl Ddl {
    fn new(kind: DdlKind, commit: &Commit, database: Oid) -> Self {
        let Commit { xid, time, was_prepared, .. } = *commit;
        let [commit_lsn, target_lsn] = [Lsn(commit.lsn); 2];
        Self { kind, database, xid, time, commit_lsn, target_lsn, was_prepared, ..Self::default() }
    }
}

/// Returns the DDL changes of all the commits, in WAL order.
pub(crate) fn find(resolver: &Resolver<'_>) -> Vec<Ddl> {
    let (history, objects) = (resolver.history, &resolver.names.objects);
    let is_table =
        |id: ObjectId| matches!(objects[id].kind.as_deref(), Some("table" | "materialized view"));
    // Collect the new indexes by commit LSN, database and name. `ALTER COLUMN TYPE` drops each
    // index on the column and creates another of the same name, which is not reported as a drop.
    let new_indexes =
        HashSet::from_iter(resolver.classes.all.iter().filter_map(|object_history| {
            let (since, first) =
                *object_history.timeline.first().filter(|_| object_history.born != 0)?;
            let name = full_name(object_history.at(since)?)
                .filter(|_| first.row.relkind() == Some(b'i'))?;
            Some((since, object_history.database, name))
        }));
    let mut all = Vec::new();
    for (index, object_history) in resolver.classes.all.iter().enumerate() {
        let object = resolver.final_relation(resolver.object_of(index));
        let ddl = |kind, commit: usize, version: &Version| Ddl {
            object: Some(object),
            file: version.file(),
            estimated_rows: version.row.estimated_rows,
            ..Ddl::new(kind, &history.commits[commit], version.database)
        };
        let first = object_history.versions[0];
        if resolver.transient_relations.contains_key(&index) {
            let born = if let Birth::Committed(commit) = first.birth { Some(commit) } else { None };
            let commit = resolver.swaps.get(&index).copied().or(born);
            let is_heap = matches!(first.row.relkind(), Some(b'r' | b'm'));
            all.extend(
                commit.filter(|_| is_heap).map(|commit| ddl(DdlKind::Rewrite, commit, first)),
            );
        } else if is_table(object) {
            changes_of(object_history, resolver, |kind, commit, old, new| {
                let at_commit = object_history.at(history.commits[commit].lsn);
                let was_renamed = kind == DdlKind::Create
                    && at_commit.is_none_or(|last| full_name(last) != full_name(new));
                all.push(Ddl { new_file: new.file(), was_renamed, ..ddl(kind, commit, old) })
            });
        } else if first.row.relkind() == Some(b'i')
            && first.row.reference() != Some(PG_TOAST)
            && !resolver.is_transient[index]
        {
            changes_of(object_history, resolver, |kind, commit, old, _| {
                let is_made_again = full_name(old).is_some_and(|name| {
                    new_indexes.contains(&(history.commits[commit].lsn, old.database, name))
                });
                if kind == DdlKind::Drop && !is_made_again {
                    all.push(ddl(DdlKind::DropIndex, commit, old));
                }
            });
        }
    }
    for commit in &history.commits {
        all.extend(unexplained_drops(commit, resolver, is_table));
        all.extend(dropped_columns(commit, resolver));
        for &file in &commit.emptied {
            let object = resolver.names.object_id(file, Lsn(commit.lsn));
            let Some(id) = object.filter(|&id| is_table(id)) else { continue };
            let before =
                resolver.classes.all.get(id).and_then(|it| it.at(commit.lsn.saturating_sub(1)));
            all.push(Ddl {
                object,
                file: Some(file),
                new_file: Some(file),
                estimated_rows: before.and_then(|version| version.row.estimated_rows),
                ..Ddl::new(DdlKind::Truncate, commit, file.database)
            });
        }
        if let Some(dropped) = commit.dropped_database {
            // `DROP DATABASE` first marks the database as invalid. A restore must stop before that
            // record, or nobody can connect to the restored database.
            let database = resolver.databases.at(Oid(0), dropped.database, dropped.lsn);
            let versions = database.into_iter().flat_map(|it| &it.versions);
            let disabled = versions.filter_map(|version| version.disabled_at).min();
            all.push(Ddl {
                target_lsn: Lsn(disabled.unwrap_or(dropped.lsn)),
                ..Ddl::new(DdlKind::DropDatabase, commit, dropped.database)
            });
        }
    }
    all.sort_by_key(|ddl| (ddl.commit_lsn, ddl.kind, ddl.object, ddl.file));
    all.dedup_by_key(|ddl| (ddl.commit_lsn, ddl.kind, ddl.object.ok_or(ddl.file)));
    leave_out_side_effects(&mut all, resolver);
    // A `CONCURRENTLY` statement takes the index or partition out of use in its first transaction,
    // so a restore must stop before that commit and not before the last.
    for ddl in &mut all {
        if matches!(ddl.kind, DdlKind::DropIndex | DdlKind::DetachPartition)
            && let Some(steps) = ddl.object.and_then(|id| resolver.first_phase_commits.get(&id))
            && let Some(&step) = steps.iter().filter(|&&step| step < ddl.commit_lsn.0).max()
        {
            ddl.target_lsn = Lsn(step);
        }
    }
    all
}

/// Removes changes that are side effects of another change in the same commit, such as the drop of
/// a dropped table's indexes.
fn leave_out_side_effects(all: &mut Vec<Ddl>, resolver: &Resolver<'_>) {
    use DdlKind::{Create, DetachPartition, Drop, DropColumn, DropIndex, Rewrite, Truncate};

    let names = &resolver.names;
    let done = HashSet::from_iter(all.iter().map(|ddl| (ddl.commit_lsn, ddl.kind, ddl.object)));
    let with_drops =
        HashSet::from_iter(all.iter().filter(|ddl| ddl.kind == Drop).map(|ddl| ddl.commit_lsn));
    all.retain(|ddl| {
        let (lsn, Some(id)) = (ddl.commit_lsn, ddl.object) else { return true };
        let has = |kind, id| done.contains(&(lsn, kind, Some(id)));
        // Whether this commit drops a relation, or `None` if no pg_class row of it is known.
        let drops = |id: ObjectId| Some(resolver.classes.all.get(id)?.dropped == Some(lsn.0));
        let is_new_or_dropped = has(Create, id) || drops(id) == Some(true);
        match ddl.kind {
            // From PostgreSQL 17, `CREATE MATERIALIZED VIEW` fills the view by a refresh, which
            // looks like a rewrite.
            Rewrite => !is_new_or_dropped && !has(Truncate, id),
            Truncate | DetachPartition => !is_new_or_dropped,
            DropColumn => {
                let mut parents = names.lineage_at(id, lsn).skip(1);
                !is_new_or_dropped && !parents.any(|parent| has(DropColumn, parent))
            }
            DropIndex => {
                let goes_with_table = names.objects[id].table.and_then(drops);
                !goes_with_table.unwrap_or(with_drops.contains(&lsn))
            }
            _ => true,
        }
    });
}

/// Returns one `DropColumn` for each table in which the commit dropped columns.
fn dropped_columns(commit: &Commit, resolver: &Resolver<'_>) -> Vec<Ddl> {
    let mut all = Vec::<Ddl>::new();
    for column in &commit.dropped_columns {
        let find = |oid| resolver.find_object(column.database, oid, commit.lsn);
        let may_be_table = |oid: &Oid| match find(*oid) {
            Some(id) => {
                resolver.names.objects[id].kind.as_deref().is_none_or(|kind| kind == "table")
            }
            // If all relations with files are known, an unknown OID is a temporary or foreign
            // table, or a composite type.
            None => !resolver.history.knows_all_relations(),
        };
        // If the column's pg_attribute row is unknown, its table can be told only if the commit
        // changed just one table.
        let changed = || HashSet::from_iter(commit.touched.iter().copied().filter(may_be_table));
        let candidates = column
            .table
            .map_or_else(changed, |table| [table].into_iter().filter(may_be_table).collect());
        let object = match Vec::from_iter(candidates)[..] {
            [] => continue,
            [table] => find(table),
            _ => None,
        };
        let index = all.iter().position(|ddl| ddl.object == object).unwrap_or_else(|| {
            all.push(Ddl { object, ..Ddl::new(DdlKind::DropColumn, commit, column.database) });
            all.len() - 1
        });
        let spell = |name| resolver.spell(name, column.database);
        all[index].columns.extend(column.name.as_deref().map(spell));
    }
    all
}

/// A relation's name and its schema's OID.
fn full_name(version: &Version) -> Option<(&[u8], Oid)> {
    version.row.name().zip(version.row.reference())
}

/// Calls `add` for each committed change to a relation, with the kind of change, its index in
/// `History::commits`, and the old and new pg_class row. A create or a drop passes the same row
/// twice.
fn changes_of(
    object_history: &ObjectHistory<'_>,
    resolver: &Resolver<'_>,
    mut add: impl FnMut(DdlKind, usize, &Version, &Version),
) {
    let (history, first) = (resolver.history, object_history.versions[0]);
    let created_by = Some(first.birth).filter(|_| matches!(first.origin, Origin::Insert));
    let dropped_by = object_history.versions.iter().find_map(|version| match version.death {
        Death::Deleted(commit) => Some(Birth::Committed(commit)),
        _ => None,
    });
    // A relation that one transaction both created and dropped was never visible to any other.
    if created_by.is_some() && created_by == dropped_by {
        return;
    }
    for &version in &object_history.versions {
        if let Death::Deleted(commit) = version.death {
            add(DdlKind::Drop, commit, version, version);
        }
        let Birth::Committed(commit) = version.birth else { continue };
        match version.origin {
            Origin::Insert => add(DdlKind::Create, commit, version, version),
            Origin::Update { previous, shared }
                if ![created_by, dropped_by].contains(&Some(version.birth)) =>
            {
                let old = &history.versions[previous];
                let is_renamed = match full_name(old).zip(full_name(version)) {
                    Some((old, new)) => old != new,
                    None => changes_part_of_name(shared),
                };
                if is_renamed {
                    add(DdlKind::Rename, commit, old, version);
                }
                if (old.row.is_partition(), version.row.is_partition()) == (Some(true), Some(false))
                {
                    add(DdlKind::DetachPartition, commit, old, version);
                }
                // `VACUUM FULL` and similar rewrites create the new file under a transient heap's
                // pg_class row. A file created for the table's own row means `TRUNCATE` or
                // `SET TABLESPACE`.
                if version.has_new_file() {
                    let files = old.file().zip(version.file());
                    let is_moved = files.is_some_and(|(old, new)| old.tablespace != new.tablespace);
                    let kind = if is_moved { DdlKind::Rewrite } else { DdlKind::Truncate };
                    add(kind, commit, old, version);
                }
            }
            _ => {}
        }
    }
}

/// Infers dropped tables from a commit's dropped files, when their pg_class rows were never seen.
fn unexplained_drops(
    commit: &Commit,
    resolver: &Resolver<'_>,
    is_table: impl Fn(ObjectId) -> bool,
) -> Vec<Ddl> {
    let names = &resolver.names;
    let drop = |file: Relation, object| Ddl {
        object,
        file: Some(file),
        ..Ddl::new(DdlKind::Drop, commit, file.database)
    };
    // `TRUNCATE` and rewrites drop one old file for each new one. Count those old files, so that
    // they are not reported as `DROP`.
    let versions = &resolver.history.versions;
    let (mut replaces_any, mut unknown_old, mut known_old) = (false, 0, HashSet::default());
    for version in commit.given_files.iter().map(|&id| &versions[id]) {
        match version.origin {
            Origin::Update { previous, .. } => {
                replaces_any = true;
                unknown_old += usize::from(versions[previous].file().is_none());
                known_old.extend(versions[previous].file());
            }
            _ if version.row.rewrites().is_some() => {
                (replaces_any, unknown_old) = (true, unknown_old + 1)
            }
            // A rewrite also builds the table's indexes and TOAST anew, and drops their old files.
            _ => unknown_old += usize::from(replaces_any && version.row.relkind() != Some(b'r')),
        }
    }

    let (mut drops, mut doubtful) = (Vec::new(), Vec::new());
    for &file in commit.unexplained.iter().filter(|file| !known_old.contains(file)) {
        let object = names.object_id(file, Lsn(commit.lsn));
        match object.filter(|&id| names.objects[id].kind.is_some()) {
            // A relation with known pg_class rows has been handled by `changes_of`.
            Some(id) if id < resolver.classes.all.len() => {}
            Some(id) if unknown_old == 0 => {
                drops.extend(is_table(id).then(|| drop(file, Some(id))))
            }
            _ => doubtful.push(file),
        }
    }
    // Any unidentified files beyond the replaced ones mean a drop. The server deletes a table after
    // its indexes and the commit lists the files in reverse order, so the first file is the
    // table's.
    if let Some(more_files) = doubtful.len().checked_sub(unknown_old + 1) {
        let file = Some(doubtful[0]).filter(|_| unknown_old == 0);
        drops.push(Ddl { file, more_files, ..drop(doubtful[0], None) });
    }
    drops
}

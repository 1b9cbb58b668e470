//! Finds the relations that replace another without setting `pg_class.relrewrite`: the copies that
//! pg_repack and pg_squeeze make, and the indexes that `REINDEX CONCURRENTLY` builds.

use foldhash::HashMap;

use super::Resolver;
use crate::catalog::history::{Birth, Origin, Version};
use crate::catalog::names::ObjectId;

/// One committed update of a row of pg_class.
struct Update<'h> {
    commit: usize,
    class: ObjectId,
    old: &'h Version,
    new: &'h Version,
}

/// Whether this is the name that `REINDEX CONCURRENTLY` gives to an index that it has replaced:
/// `NAME_ccold`, followed by a number if that name is taken.
fn is_name_of_replaced_index(name: &[u8]) -> bool {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    name[..name.len() - digits].ends_with(b"_ccold")
}

impl<'h> Resolver<'h> {
    pub(super) fn find_successors(&mut self) {
        let mut updates = Vec::new();
        for (class, versions) in self.classes.all.iter().map(|it| &it.versions).enumerate() {
            for &new in versions {
                if let (Origin::Update { previous, .. }, Birth::Committed(commit)) =
                    (new.origin, new.birth)
                {
                    let old = &self.history.versions[previous];
                    updates.push(Update { commit, class, old, new });
                }
            }
        }
        updates.sort_by_key(|update| update.commit);
        for of_commit in
            updates.chunk_by(|one, next| one.commit == next.commit).filter(|it| it.len() > 1)
        {
            self.find_swapped_files(of_commit);
            self.find_rebuilt_indexes(of_commit);
        }
        // An index may have been rebuilt several times, so follow each chain to its last relation.
        let transient_relations = Vec::from_iter(self.transient_relations.keys().copied());
        for id in transient_relations {
            let successors =
                std::iter::successors(Some(id), |id| self.transient_relations.get(id).copied());
            let last = successors.take(self.transient_relations.len() + 1).last().unwrap_or(id);
            self.transient_relations.insert(id, last);
        }
    }

    /// pg_repack and pg_squeeze fill a copy of a table, swap the two relations' files in pg_class,
    /// and drop the copy. They do the same with its indexes.
    fn find_swapped_files(&mut self, updates: &[Update<'h>]) {
        let moves = updates
            .iter()
            .filter_map(|update| Some((update.old.file()?, update.new.file()?, update)));
        let moves = HashMap::from_iter(
            moves.filter(|(from, to, _)| from != to).map(|(from, to, it)| ((from, to), it)),
        );
        for (&(from, to), one) in &moves {
            let Some(other) = moves.get(&(to, from)).filter(|other| other.class != one.class)
            else {
                continue;
            };
            let [copy, original] = [one, other].map(|update| &self.classes.all[update.class]);
            // The copy is the relation that is dropped first. If the drops do not tell, it is the
            // one that was created later.
            let is_copy = match (copy.dropped, original.dropped) {
                (Some(copy), Some(original)) if copy != original => copy < original,
                (Some(_), None) => true,
                (None, Some(_)) => false,
                _ => copy.born > original.born,
            };
            if is_copy
                && !self.transient_relations.contains_key(&one.class)
                && !self.transient_relations.contains_key(&other.class)
            {
                self.transient_relations.insert(one.class, self.object_of(other.class));
                self.swaps.insert(one.class, one.commit);
            }
        }
    }

    /// `REINDEX CONCURRENTLY` builds a new index, gives it the old one's name, and drops the old
    /// one.
    fn find_rebuilt_indexes(&mut self, updates: &[Update<'h>]) {
        let name = |version: &'h Version| {
            Some((version.database, version.row.reference()?, version.row.name()?))
        };
        let indexes = || updates.iter().filter(|update| update.new.row.relkind() == Some(b'i'));
        let by_new_name = HashMap::from_iter(
            indexes().filter_map(|update| Some((name(update.new)?, update.class))),
        );
        for old in
            indexes().filter(|update| update.new.row.name().is_some_and(is_name_of_replaced_index))
        {
            if let Some(&new) = name(old.old).and_then(|name| by_new_name.get(&name))
                && new != old.class
            {
                self.transient_relations.insert(old.class, new);
                self.rebuilt.push((old.class, new, self.history.commits[old.commit].lsn));
            }
        }
    }
}

//! Decides which relation owned each file. A reused relfilenode has one `FileOwner` for each use.

use foldhash::HashMap;

use crate::catalog::history::{Birth, Boundary, Death, History, Origin, Version};
use crate::catalog::names::{FileOwner, ObjectId};
use crate::types::Relation;

/// How reliable the evidence is that a file belongs to a relation. When several relations claim a
/// file, the fields are compared in order, and the greatest rank wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ClaimRank {
    /// False for a relation that exists only during a rewrite.
    is_final: bool,
    /// Whether the WAL record that wrote the pg_class row was read, or the row is known to have
    /// been visible.
    is_sure: bool,
    is_within_wal: bool,
    seen: u64,
}

/// Collects the claims to each file, and keeps the most reliable one for each use of a relfilenode.
pub(crate) struct FileOwners<'h> {
    history: &'h History,
    /// The LSN at which the WAL that was read ends.
    end: u64,
    files: HashMap<Relation, Vec<(FileOwner, Option<ClaimRank>)>>,
}

impl<'h> FileOwners<'h> {
    pub(crate) fn new(history: &'h History, end: u64) -> Self {
        let mut owners = Self { history, end, files: HashMap::default() };
        for &file in history.boundaries.keys() {
            owners.of(file);
        }
        owners
    }

    fn of(&mut self, file: Relation) -> &mut [(FileOwner, Option<ClaimRank>)] {
        self.files.entry(file).or_insert_with(|| {
            let own = self.history.boundaries.get(&file);
            let databases = self.history.database_boundaries.get(&(file.tablespace, file.database));
            let mut boundaries =
                Vec::from_iter(own.into_iter().chain(databases).flatten().copied());
            boundaries.sort_unstable();
            boundaries.insert(0, Boundary { lsn: 0, is_start: true });
            boundaries.push(Boundary { lsn: u64::MAX, is_start: false });
            // Each use of the relfilenode lasts from a creation up to and including the LSN of its
            // drop.
            let uses = boundaries.windows(2).filter(|pair| pair[0].is_start && !pair[1].is_start);
            let mut owners = Vec::from_iter(uses.map(|pair| {
                (FileOwner { lsns: pair[0].lsn..pair[1].lsn.saturating_add(1), object: None }, None)
            }));
            owners.shrink_to_fit();
            owners
        })
    }

    /// Assigns the file that exists at `lsn` to `object`, unless a more reliable claim has it. With
    /// `may_come_later`, if no such file exists then, the next with that relfilenode is claimed.
    fn claim(
        &mut self,
        file: Relation,
        lsn: u64,
        may_come_later: bool,
        object: ObjectId,
        rank: ClaimRank,
    ) {
        let owners = self.of(file);
        let index = owners.partition_point(|(owner, _)| owner.lsns.end <= lsn);
        if let Some((owner, best)) =
            owners.get_mut(index).filter(|(owner, _)| may_come_later || owner.lsns.contains(&lsn))
            && Some(rank) >= *best
        {
            (owner.object, *best) = (Some(object), Some(rank));
        }
    }

    /// Assigns the file to this pg_class row's relation, unless a more reliable row claims it.
    pub(crate) fn add_row(
        &mut self,
        version: &Version,
        file: Relation,
        object: ObjectId,
        is_final: bool,
    ) {
        let is_sure = !matches!(version.origin, Origin::Found) || version.was_current();
        let is_within_wal = version.seen <= self.end;
        let rank = ClaimRank { is_final, is_sure, is_within_wal, seen: version.seen };
        let was_dead = version.death == Death::Earlier || version.birth == Birth::Aborted;
        if is_sure {
            // An unlogged index's file is first logged when the index is built, after its pg_class
            // row is written, and a copied database's files come in any order. So a row that was
            // written or copied in this WAL may claim a file that is created later.
            let may_come_later = !matches!(version.origin, Origin::Found) || version.is_copy;
            self.claim(file, version.as_of, may_come_later, object, rank);
        } else if !was_dead || !is_within_wal {
            // This pg_class row was only found on a page, and is not known to have been visible. So
            // it may claim only a file that already existed where the WAL starts.
            self.claim(file, 0, false, object, rank);
        }
    }

    pub(crate) fn add_mapping(&mut self, file: Relation, lsn: u64, object: ObjectId) {
        let rank = ClaimRank { is_final: true, is_sure: true, is_within_wal: true, seen: u64::MAX };
        self.claim(file, lsn, false, object, rank);
    }

    /// The file's owner, provided that its relfilenode was used only once. A name list has no LSN,
    /// so it cannot choose between several uses.
    pub(crate) fn only(&mut self, file: Relation) -> Option<&mut Option<ObjectId>> {
        match self.of(file) {
            [(owner, _)] => Some(&mut owner.object),
            _ => None,
        }
    }

    pub(crate) fn finish(self) -> HashMap<Relation, Vec<FileOwner>> {
        self.files
            .into_iter()
            .map(|(file, all)| (file, all.into_iter().map(|(owner, _)| owner).collect()))
            .collect()
    }
}

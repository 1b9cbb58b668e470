//! Compares `walstat dump` with pg_waldump's lines.

const DESCRIBED: [&str; 11] = [
    "XLOG",
    "Transaction",
    "Storage",
    "Database",
    "Standby",
    "Heap",
    "Heap2",
    "Btree",
    "Sequence",
    "LogicalMessage",
    "ReplicationOrigin",
];

/// A line without what comes between the record's name and its blocks.
pub fn without_description(line: &str) -> String {
    let Some((head, rest)) = line.split_once("desc: ") else { return line.to_owned() };
    let blocks = rest.find(", blkref #").map_or("", |at| &rest[at..]);
    format!("{head}desc: {} {blocks}", rest.split(' ').next().unwrap())
}

/// On version 18 the lines of the described resource managers must be identical. Of all others,
/// everything but the description must be.
#[track_caller]
pub fn assert_same_lines(found: &str, expected: &str, major: u8) {
    for (found, expected) in found.lines().zip(expected.lines()) {
        let rmgr = expected.split_whitespace().nth(1).unwrap_or_default();
        let (found, expected) = match major == 18 && DESCRIBED.contains(&rmgr) {
            true => (found.to_owned(), expected.to_owned()),
            false => (without_description(found), without_description(expected)),
        };
        assert!(found == expected, "version {major}:\n{found:.900}\n{expected:.900}");
    }
    assert_eq!(found.lines().count(), expected.lines().count(), "version {major}");
    assert!(!expected.is_empty());
}

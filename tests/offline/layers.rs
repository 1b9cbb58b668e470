//! The order of the library's modules, which `docs/architecture.md` describes.

use std::path::Path;

use regex_lite::Regex;

/// A module imports only from those before it.
const ORDER: &str = "types limits error sync text encoding format rmgr store pgdata server backup source read txn catalog redo replay rows totals \
                     activity predict dump verify describe query lab";

/// Each file below `src/MODULE`, with its code but for comments and unit tests.
fn code_of(module: &str) -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module);
    let files = walkdir::WalkDir::new(if root.is_dir() { root } else { root.with_extension("rs") });
    let paths = files.into_iter().map(|entry| entry.unwrap().into_path());
    let code = |path: &Path| {
        let text = std::fs::read_to_string(path).unwrap();
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n")
    };
    let sources = paths.filter(|path| path.extension().is_some_and(|it| it == "rs"));
    sources.map(|path| (path.display().to_string(), code(&path))).collect()
}

#[test]
fn imports_go_one_way() {
    let (order, import) =
        (Vec::from_iter(ORDER.split_whitespace()), Regex::new(r"\bcrate::([a-z_]+)").unwrap());
    for (index, module) in order.iter().enumerate() {
        for (path, code) in code_of(module) {
            for used in import.captures_iter(&code) {
                assert!(order[..=index].contains(&&used[1]), "{path} imports {}", &used[1]);
            }
        }
    }
}

#[test]
fn only_txn_interprets_commits_and_aborts() {
    for module in ORDER.split_whitespace().filter(|it| !["rmgr", "txn", "describe"].contains(it)) {
        for (path, code) in code_of(module) {
            assert!(!code.replace("MultiXact::", "").contains("Xact::"), "{path}");
        }
    }
}

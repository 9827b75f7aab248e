//! What `docs/architecture.md` says of the source.

use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![(path.into(), std::fs::read_to_string(path).unwrap())],
    }
}

#[test]
fn imports_point_down_the_table() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let table =
        page.split("| In `src/`").nth(1).unwrap().lines().skip(2).take_while(|it| !it.is_empty());
    let entries: Vec<_> = table.map(|row| row.split('`').nth(1).unwrap()).collect();
    let modules: Vec<_> =
        entries.iter().map(|it| it.trim_end_matches(".rs").trim_end_matches('/')).collect();
    let library = std::fs::read_to_string(root.join("src/lib.rs")).unwrap();
    assert_eq!(library.lines().filter(|line| line.contains("mod ")).count(), modules.len());
    for (place, entry) in entries.iter().enumerate() {
        for (path, text) in sources(&root.join("src").join(entry)) {
            for (at, _) in text.match_indices("crate::") {
                let name = text[at + 7..].split(|it: char| !it.is_alphanumeric()).next().unwrap();
                assert!(modules[place..].contains(&name), "{} uses {name:?}", path.display());
            }
        }
    }
}

#[test]
fn no_verb_has_threads_channels_or_saves_of_its_own() {
    for (path, text) in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/command")) {
        for word in ["spawn", "mpsc", "channel(", ".save("] {
            assert!(!text.contains(word), "{} has {word}", path.display());
        }
    }
}

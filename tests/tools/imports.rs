//! Keeps each crate's modules layered. Cargo refuses a cycle between crates, but nothing refuses one inside a crate.
//!
//! Top-level modules may form no cycle. Deeper down, files of one folder may, but no cycle may join two folders.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

const CRATES: [&str; 6] = ["core/src", "compiler/src", "control/src", "proxy/src", "tools/src", "src"];
const PROXY_LAYERS: [&str; 8] =
    ["net", "upstream", "telemetry", "config", "state", "service", "downstream", "parsers"];

/// A module or an item, from the crate's root.
type ItemPath = Vec<String>;

#[test]
fn no_import_cycle_joins_two_folders_or_top_level_modules() {
    let cycles =
        CRATES.map(|root| Crate::read(root).cycles().into_iter().map(move |it| format!("{root}: {it}")));
    let cycles = Vec::from_iter(cycles.into_iter().flatten());
    assert!(cycles.is_empty(), "these imports are in cycles:\n{}", cycles.join("\n"));
}

#[test]
fn each_module_of_the_proxy_imports_only_earlier_ones() {
    let layer = |name: &str| {
        let position = PROXY_LAYERS.iter().position(|layer| *layer == name);
        position.unwrap_or_else(|| panic!("give `{name}` its place in PROXY_LAYERS"))
    };
    let imports = Crate::read("proxy/src").imports_within(&[]);
    assert!(!imports.is_empty());
    for ((from, to), example) in imports {
        assert!(layer(&to) < layer(&from), "{example}");
    }
}

#[test]
fn a_cycle_is_found_however_its_import_is_written() {
    let has_cycle = |text: &str| {
        let files = [
            ("lib.rs", "mod a; mod b; mod c; pub use a::{A, B as Renamed}; pub use c::*;"),
            ("a.rs", "use crate::c::C;"),
            ("b/mod.rs", "mod inner;"),
            ("b/inner.rs", text),
            ("c.rs", "pub struct C(crate::b::B);"),
        ];
        !Crate::parse(files).cycles().is_empty()
    };
    for text in [
        "use crate::a::A;",
        "use crate::{b::B, a::{self, A}};",
        "use super::super::a;",
        "use crate::A;",
        "use crate::Renamed;",
        "use crate::C;",
        "fn f() { g('\"', crate::a::f::<u8>(), '\"') }",
        "mod tests { use super::super::super::a::*; }",
        "mod tests { fn f() {} } use super::super::a;",
    ] {
        assert!(has_cycle(text), "{text}");
    }
    for text in [
        "use super::a;",
        "mod tests { use super::super::a; }",
        "use other::a::A;",
        "/// [`crate::a`]",
        r##"const S: [&str; 2] = ["\" crate::a", r#"" crate::a"#];"##,
    ] {
        assert!(!has_cycle(text), "{text}");
    }
}

#[test]
fn nested_folders_may_not_form_a_cycle_but_their_files_may() {
    let cycles = |x, y| {
        let files = [("a/mod.rs", "mod x; mod y; use x::X;"), (x, "use super::y::Y;"), (y, "use super::X;")];
        Crate::parse(files).cycles().len()
    };
    assert_eq!(cycles("a/x/mod.rs", "a/y/mod.rs"), 2);
    assert_eq!(cycles("a/x.rs", "a/y.rs"), 0);
}

#[derive(Default)]
struct Crate {
    modules: BTreeSet<ItemPath>,
    folders: BTreeSet<ItemPath>,
    /// Every path in the code, with its module and file.
    mentions: Vec<(ItemPath, ItemPath, String)>,
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<ItemPath, ItemPath>,
    /// Each module that has a `use other::*`, with that other.
    globs: Vec<(ItemPath, ItemPath)>,
    items: BTreeSet<ItemPath>,
}

impl Crate {
    fn read(root: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(root);
        let (mut files, mut pending) = (Vec::new(), vec![root.clone()]);
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let name = path.strip_prefix(&root).unwrap().display().to_string();
                files.push((name, fs::read_to_string(path).unwrap()));
            }
        }
        assert!(!files.is_empty(), "{} has no code", root.display());
        files.sort();
        Self::parse(files.iter().map(|(name, text)| (&**name, &**text)))
    }

    fn parse<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut parsed = Self::default();
        for (file, text) in files {
            let mut module: ItemPath = file.trim_end_matches(".rs").split('/').map(String::from).collect();
            parsed.folders.insert(module[..module.len() - 1].to_vec());
            if file.ends_with("/mod.rs") || matches!(file, "lib.rs" | "main.rs") {
                module.pop();
            }
            parsed.modules.insert(module.clone());
            parsed.scan(file, module, &tokens(text));
        }
        parsed
    }

    fn scan(&mut self, file: &str, mut module: ItemPath, mut rest: &[&str]) {
        // For each open brace, whether it is a module's.
        let mut braces = Vec::new();
        while !rest.is_empty() {
            let is_use = rest[0] == "use";
            match rest {
                ["mod", name, "{", ..] => {
                    module.push((*name).to_owned());
                    braces.push(true);
                    rest = &rest[2..];
                }
                ["{", ..] => braces.push(false),
                ["}", ..] => module.truncate(module.len() - usize::from(braces.pop().unwrap())),
                ["struct" | "enum" | "fn" | "type" | "trait" | "const" | "static", name, ..] => {
                    self.items.insert(child(&module, name));
                }
                ["use", ..] | [_, "::", ..] if is_name(rest[0]) => {
                    rest = &rest[usize::from(is_use)..];
                    for (path, name) in use_tree(&mut rest, module.clone()) {
                        match name {
                            "*" if is_use => self.globs.push((module.clone(), path.clone())),
                            _ if is_use => drop(self.aliases.insert(child(&module, name), path.clone())),
                            _ => {}
                        }
                        self.mentions.push((module.clone(), path, file.to_owned()));
                    }
                    continue;
                }
                _ => {}
            }
            rest = &rest[1..];
        }
    }

    /// The child of `parent` that `path` leads to, through the parent's own `use` lines.
    fn child_reached(&self, parent: &[String], path: &[String]) -> Option<String> {
        let name = path.strip_prefix(parent)?.first()?;
        let named = child(parent, name);
        if self.modules.contains(&named) {
            return Some(name.clone());
        }
        let mut globs =
            self.globs.iter().filter(|(module, _)| module == parent).map(|(_, from)| child(from, name));
        let origin = (self.aliases.get(&named).cloned())
            .or_else(|| globs.find(|path| self.items.contains(path) || self.aliases.contains_key(path)))?;
        let name = origin.strip_prefix(parent)?.first()?;
        self.modules.contains(&child(parent, name)).then(|| name.clone())
    }

    /// Which children of `parent` import which, with an example of each.
    fn imports_within(&self, parent: &[String]) -> BTreeMap<(String, String), String> {
        let imports = self.mentions.iter().filter_map(|(module, path, file)| {
            let from = module.strip_prefix(parent)?.first()?;
            let to = self.child_reached(parent, path).filter(|to| to != from)?;
            Some(((from.clone(), to), format!("{file} imports {}", path.join("::"))))
        });
        imports.collect()
    }

    /// An example of each import that is part of a forbidden cycle.
    fn cycles(&self) -> Vec<String> {
        let mut found = Vec::new();
        for parent in &self.folders {
            let imports = self.imports_within(parent);
            let reachable = |start: &str| {
                let (mut seen, mut pending) = (BTreeSet::new(), vec![start.to_owned()]);
                while let Some(next) = pending.pop() {
                    let targets = imports.keys().filter(|(from, _)| *from == next).map(|(_, to)| to);
                    pending.extend(targets.filter(|to| seen.insert(*to)).cloned());
                }
                seen
            };
            for ((from, to), example) in &imports {
                let cycle = Vec::from_iter(reachable(to).into_iter().filter(|it| reachable(it).contains(to)));
                let folders = cycle.iter().filter(|it| self.folders.contains(&child(parent, it))).count();
                if cycle.contains(&from) && (parent.is_empty() || folders > 1) {
                    found.push(example.clone());
                }
            }
        }
        found
    }
}

/// Takes `a::b` or `a::{b, c as d}` off `rest`. Gives each path, with the name that it would be known by.
fn use_tree<'a>(rest: &mut &[&'a str], mut path: ItemPath) -> Vec<(ItemPath, &'a str)> {
    let mut name = "";
    loop {
        match **rest {
            ["{", ..] => {
                let mut paths = Vec::new();
                while matches!(rest.split_off_first(), Some(&("{" | ","))) {
                    paths.extend(
                        use_tree(rest, path.clone())
                            .into_iter()
                            .filter(|(_, it)| !it.is_empty())
                            .map(|(path, it)| (path, if it == "self" { name } else { it })),
                    );
                }
                return paths;
            }
            ["crate", ..] => path.clear(),
            ["super", ..] => drop(path.pop()),
            ["self" | "*", ..] => {}
            [segment, ..] if is_name(segment) => path.push(segment.to_owned()),
            _ => return vec![(path, name)],
        }
        name = rest.split_off_first().unwrap();
        match **rest {
            ["::", ..] => *rest = &rest[1..],
            ["as", alias, ..] if is_name(alias) => {
                *rest = &rest[2..];
                return vec![(path, alias)];
            }
            _ => return vec![(path, name)],
        }
    }
}

/// Without comments and literals.
fn tokens(text: &str) -> Vec<&str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let raw_strings = r####"b?r###".*?"###|b?r##".*?"##|b?r#".*?"#|b?r"[^"]*""####;
        let others = r#"//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'"#;
        Regex::new(&format!(r"(?s){raw_strings}|{others}|[0-9A-Za-z_]+|::|[!-~]")).unwrap()
    });
    let is_code = |token: &&str| !token.ends_with(['"', '\'', '#']) && !token.starts_with('/');
    TOKEN.find_iter(text).map(|token| token.as_str()).filter(is_code).collect()
}

fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
}

fn child(parent: &[String], name: &str) -> ItemPath {
    parent.iter().cloned().chain([name.to_owned()]).collect()
}

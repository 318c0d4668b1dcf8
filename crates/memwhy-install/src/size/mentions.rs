//! Names in Python source. A program can depend on a package without importing it: it may ask for its version, test
//! whether it is there, or run its command. No recording shows that, but the name then stands in a string.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use memwhy_system::packages::normalise;

use crate::read_text;

/// These raise an error if the package is absent.
const READS_METADATA: [&str; 6] = [
    "importlib.metadata",
    "importlib_metadata",
    "import metadata",
    "pkg_resources",
    "require_version",
    "RequirementCache",
];
/// This returns `None`.
const TESTS_PRESENCE: &str = "find_spec(";
const RUNS_COMMANDS: [&str; 3] = ["subprocess", "os.system", "shutil.which"];

const PROGRAM: &str = "the program";

/// `a`, `a.b` and `a.b.c`.
fn with_parents(module: &str) -> impl Iterator<Item = &str> {
    module.match_indices('.').map(|(end, _)| &module[..end]).chain([module])
}

/// Each name, with who mentions it first.
#[derive(Default)]
pub struct Mentions<'a> {
    /// Normalised.
    pub packages: HashMap<String, &'a str>,
    /// Normalised. Those that code with no regard for metadata may ask the presence of.
    pub tested_for: HashMap<String, &'a str>,
    pub commands: HashMap<String, &'a str>,
    /// Cut before `.so`.
    pub libraries: HashMap<String, &'a str>,
    /// In the user's own `import` statements, whether or not they ran.
    pub imports: HashSet<String>,
}

impl<'a> Mentions<'a> {
    pub fn scan_installed(&mut self, file: &Path, package: &'a str) {
        // Listing plug-ins asks for no package by name.
        let source = read_text(file).unwrap_or_default().replace("from importlib.metadata import entry_points\n", "");
        let has = |signs: &[&str]| {
            signs.iter().any(|sign| memchr::memmem::find(source.as_bytes(), sign.as_bytes()).is_some())
        };
        self.scan(&source, package, has(&READS_METADATA), has(&RUNS_COMMANDS));
        if has(&[TESTS_PRESENCE]) {
            let mut names = Self::default();
            names.scan(&source, package, true, false);
            self.tested_for.extend(names.packages);
        }
    }

    pub fn scan_own(&mut self, file: &Path) {
        let source = read_text(file).unwrap_or_default();
        self.scan(&source, PROGRAM, true, true);
        for line in source.lines().map(str::trim_start) {
            let imported = line.strip_prefix("import ").or_else(|| line.strip_prefix("from ")?.split(' ').next());
            let modules =
                imported.unwrap_or_default().split(',').filter_map(|module| module.trim().split([' ', ';']).next());
            self.imports.extend(modules.flat_map(with_parents).map(normalise));
        }
    }

    /// Takes the word that follows each quotation mark, which errs on the side of too many.
    fn scan(&mut self, source: &str, who: &'a str, packages: bool, commands: bool) {
        for quote in memchr::memchr2_iter(b'"', b'\'', source.as_bytes()) {
            let rest = &source[quote + 1..];
            let (word, after) = rest
                .split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_-.+".contains(c)).unwrap_or(rest.len()));
            if word.starts_with("lib") {
                self.libraries.entry(word.split(".so").next().unwrap_or(word).to_owned()).or_insert(who);
            }
            let before = source[..quote].trim_end_matches('f').trim_end();
            // A sentence that begins with a package's name is no requirement.
            if packages && after.trim_start_matches(' ').starts_with(['"', '\'', '<', '>', '=', '!', '~', '[']) {
                // As an argument, `a.b` may be a module. Elsewhere it is more likely a key.
                let module = before.ends_with('(').then(|| with_parents(word)).into_iter().flatten();
                module.chain([word]).for_each(|name| _ = self.packages.entry(normalise(name)).or_insert(who));
            }
            if commands && (who == PROGRAM || before.ends_with(['(', '[', '=']) || before.ends_with("\"-m\",")) {
                self.commands.entry(word.to_owned()).or_insert(who);
            }
        }
    }
}

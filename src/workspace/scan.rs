//! The traversal of a worktree, which decides for each path whether a snapshot includes it.
//!
//! The user's git evaluates the ignore rules. It is asked only about new paths, unless the rules or
//! the tracked files have changed since the previous snapshot.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::sync::Arc;

use ignore::gitignore::Gitignore;

use super::Workspace;
use super::directory_listing::{ListedEntry, Listing, read_directories, read_directory};
use super::file_index::{Directory, Entry, EntryKind, FileIndex, FileRecord, FileStat};
use super::git::path_from_bytes;
use super::ignore_rules::compile_rules;
use super::repository::{OUTER_RULES_KEY, Repository, RuleMatch};
use super::step_paths::StepPaths;
use crate::error::Result;

/// The result of a traversal.
pub(super) struct Scan<'a> {
    /// The directories with their entries, except for `changed_files`.
    pub directories: BTreeMap<Vec<u8>, Directory>,
    /// The included files that are new, or whose metadata differs from the previous snapshot's.
    pub changed_files: Vec<ChangedFile>,
    /// The outermost repository, followed by the nested ones.
    pub repositories: Vec<Repository<'a>>,
    pub repository_signatures: BTreeMap<String, String>,
    /// The content of each source of ignore rules.
    pub rules: BTreeMap<String, String>,
    /// The paths of the `.gitattributes` files.
    pub attribute_files: Vec<Vec<u8>>,
    /// The ignored directories, other than caches and dependencies.
    pub ignored_directories: Vec<Vec<u8>>,
    /// The new or modified paths that a rule hides which is newer than the latest run's base.
    pub hidden_paths: Vec<Vec<u8>>,
    /// The paths that were ignored at the previous snapshot, and no longer are.
    pub unignored_paths: Vec<Vec<u8>>,
    /// The ignored paths that did not exist at the previous snapshot, other than caches.
    pub new_ignored_paths: Vec<Vec<u8>>,
    /// The ignored paths that are included because of [`StepPaths`].
    pub retained_paths: BTreeSet<String>,
}

/// A file whose content a snapshot must determine.
pub(super) struct ChangedFile {
    pub path: Vec<u8>,
    pub stat: FileStat,
    /// An index into [`Scan::repositories`].
    pub repository: usize,
    pub previous: Option<FileRecord>,
    pub is_unignored: bool,
}

/// A directory to visit, with what it inherits from its parent.
struct Visit {
    path: Vec<u8>,
    repository: usize,
    /// Whether a rule matches the directory or one of its ancestors.
    is_excluded: bool,
    /// Whether the previous snapshot's decisions about its entries may be outdated.
    has_new_rules: bool,
    /// Whether all of its content existed, and was ignored, at the previous snapshot.
    is_unignored: bool,
}

#[derive(Clone, Copy)]
enum Decision {
    Include { is_excluded: bool },
    Ignore,
}

struct Scanner<'a, 'b> {
    workspace: &'a Workspace,
    previous: &'b FileIndex,
    includes_unignored_files: bool,
    built_in_rules: Gitignore,
    step_paths: StepPaths,
    scan: Scan<'a>,
}

/// Traverses the worktree of `workspace`. A path that `previous` lists as ignored, and that no longer
/// is, is withheld unless `includes_unignored_files` is set.
pub(super) fn scan_worktree<'a>(
    workspace: &'a Workspace,
    previous: &FileIndex,
    includes_unignored_files: bool,
    step_paths: StepPaths,
) -> Result<Scan<'a>> {
    let built_in_rules = workspace.collect_built_in_rules()?;
    let mut scanner = Scanner {
        workspace,
        previous,
        includes_unignored_files,
        built_in_rules: compile_rules(&workspace.layout.working_directory, &built_in_rules),
        step_paths,
        scan: Scan {
            directories: BTreeMap::new(),
            changed_files: Vec::new(),
            repositories: Vec::new(),
            repository_signatures: BTreeMap::new(),
            rules: BTreeMap::new(),
            attribute_files: Vec::new(),
            ignored_directories: Vec::new(),
            hidden_paths: Vec::new(),
            unignored_paths: Vec::new(),
            new_ignored_paths: Vec::new(),
            retained_paths: BTreeSet::new(),
        },
    };
    let has_new_repository = scanner.add_repository(Repository::open_outermost(workspace));
    let has_new_built_in_rules = scanner.add_rules("built-in".to_owned(), Some(built_in_rules));
    let mut level = vec![Visit {
        path: Vec::new(),
        repository: 0,
        is_excluded: false,
        // An ignored file must leave the snapshot once its run has ended.
        has_new_rules: has_new_repository
            || has_new_built_in_rules
            || !previous.header.retained_paths.is_empty(),
        is_unignored: false,
    }];
    // Breadth first, so that one git process per level decides about all of its new paths.
    while !level.is_empty() {
        level = scanner.visit_level(level)?;
    }
    Ok(scanner.scan)
}

impl<'a> Scanner<'a, '_> {
    /// Records the entries of the directories in `level`, and returns their included subdirectories.
    fn visit_level(&mut self, mut level: Vec<Visit>) -> Result<Vec<Visit>> {
        let root = &self.workspace.layout.working_directory;
        let mut paths = Vec::new();
        for visit in &level {
            let recorded = self.previous.directories.get(&visit.path);
            paths.push((
                &*visit.path,
                if visit.has_new_rules { None } else { recorded },
            ));
        }
        let mut listings = read_directories(root, &paths);

        let mut queries: BTreeMap<usize, Vec<Vec<u8>>> = BTreeMap::new();
        let mut decisions = Vec::new();
        for (visit, listing) in level.iter_mut().zip(&mut listings) {
            self.enter_directory(visit, listing);
            if listing.is_unchanged && visit.has_new_rules {
                *listing = read_directory(root, &visit.path);
            }
            let previous_directory = self.previous.directories.get(&visit.path);
            for entry in &listing.entries {
                let previous = previous_directory
                    .and_then(|directory| directory.find_entry(&entry.name))
                    .filter(|kind| kind.is_directory() == entry.stat.is_none());
                let decision = self.decide_without_rules(visit, entry, previous);
                if decision.is_none() {
                    let path = [visit.path.as_slice(), &entry.name].concat();
                    queries.entry(visit.repository).or_default().push(path);
                }
                decisions.push((previous, decision));
            }
        }
        let matches = self.match_ignore_rules(queries)?;

        let mut next_level = Vec::new();
        let mut decisions = decisions.into_iter();
        for (visit, listing) in level.into_iter().zip(listings) {
            if listing.is_unchanged {
                self.reuse_directory(visit, &mut next_level);
                continue;
            }
            let mut entries = Vec::with_capacity(listing.entries.len());
            for (entry, (previous, decision)) in listing.entries.into_iter().zip(&mut decisions) {
                let decision = decision
                    .unwrap_or_else(|| self.decide_by_rules(&visit, &entry, previous, &matches));
                let kind = match decision {
                    Decision::Ignore => {
                        Some(self.ignore_entry(&visit, &entry.name, entry.stat.is_none()))
                    }
                    Decision::Include { is_excluded } => {
                        self.include_entry(&visit, &entry, previous, is_excluded, &mut next_level)
                    }
                };
                let name = entry.name;
                entries.extend(kind.map(|kind| Entry { name, kind }));
            }
            let directory = Directory {
                entries: Arc::new(entries),
                ..Directory::default()
            };
            self.scan.directories.insert(visit.path, directory);
        }
        Ok(next_level)
    }

    /// Records a directory in which neither an entry nor a rule has changed.
    fn reuse_directory(&mut self, visit: Visit, next_level: &mut Vec<Visit>) {
        let directory = &self.previous.directories[&visit.path];
        for entry in directory.entries.iter() {
            match entry.kind {
                EntryKind::Directory { is_excluded } => next_level.push(Visit {
                    path: [visit.path.as_slice(), &entry.name, b"/"].concat(),
                    is_excluded,
                    ..visit
                }),
                EntryKind::Ignored { is_directory } => {
                    self.ignore_entry(&visit, &entry.name, is_directory);
                }
                EntryKind::File(_) | EntryKind::Withheld { .. } => {}
            }
        }
        self.scan.directories.insert(visit.path, directory.clone());
    }

    /// Updates `visit` for the repository and the `.gitignore` that the directory itself may have.
    fn enter_directory(&mut self, visit: &mut Visit, listing: &Listing) {
        let name = String::from_utf8_lossy(&visit.path).into_owned();
        if !visit.path.is_empty() {
            if listing.has_repository {
                let nested = Repository::open_nested(self.workspace, &visit.path, visit.repository);
                visit.repository = self.scan.repositories.len();
                visit.is_excluded = false;
                visit.has_new_rules |= self.add_repository(nested);
            } else {
                let signatures = &self.previous.header.repository_signatures;
                visit.has_new_rules |= signatures.contains_key(&name);
            }
        }
        let previous_directory = self.previous.directories.get(&visit.path);
        let contains = |name: &[u8]| match previous_directory {
            Some(directory) if listing.is_unchanged => directory.find_entry(name).is_some(),
            _ => listing.entries.iter().any(|entry| entry.name == name),
        };
        if contains(b".gitattributes") {
            let path = [visit.path.as_slice(), b".gitattributes"].concat();
            self.scan.attribute_files.push(path);
        }
        let mut rules = None;
        if contains(b".gitignore") {
            let directory = self.workspace.resolve_path(&visit.path);
            let content = fs::read(directory.join(".gitignore")).unwrap_or_default();
            rules = Some(String::from_utf8_lossy(&content).into_owned());
        }
        visit.has_new_rules |= self.add_rules(name + ".gitignore", rules);
        visit.has_new_rules |= previous_directory.is_some_and(|directory| directory.is_ignored);
    }

    /// Returns whether `repository` is new, or its tracked files or outer rules have changed.
    fn add_repository(&mut self, repository: Repository<'a>) -> bool {
        let (name, signature) = (repository.name(), repository.compute_signature());
        let has_changed = self.previous.header.repository_signatures.get(&name) != Some(&signature);
        let outer_rules = self.scan.rules.entry(OUTER_RULES_KEY.to_owned());
        let outer_rules = outer_rules.or_default();
        outer_rules.push_str(&repository.outer_rules);
        outer_rules.push('\n');
        self.scan.repository_signatures.insert(name, signature);
        self.scan.repositories.push(repository);
        has_changed
    }

    /// Returns whether the `rules` of `source` differ from those at the previous snapshot.
    fn add_rules(&mut self, source: String, rules: Option<String>) -> bool {
        let has_changed = self.previous.header.rules.get(&source) != rules.as_ref();
        self.scan.rules.extend(rules.map(|rules| (source, rules)));
        has_changed
    }

    /// Returns the decision about `entry` if it does not require an evaluation of ignore rules.
    fn decide_without_rules(
        &self,
        visit: &Visit,
        entry: &ListedEntry,
        previous: Option<EntryKind>,
    ) -> Option<Decision> {
        let include = Decision::Include { is_excluded: false };
        if visit.has_new_rules {
            let path = [visit.path.as_slice(), &entry.name].concat();
            let tracked_files = self.scan.repositories[visit.repository].tracked_files();
            let is_tracked_file = entry.stat.is_some() && tracked_files.contains(&path, false);
            return is_tracked_file.then_some(include);
        }
        match previous? {
            EntryKind::File(_) => Some(include),
            EntryKind::Directory { is_excluded } => Some(Decision::Include { is_excluded }),
            EntryKind::Ignored { .. } => Some(Decision::Ignore),
            EntryKind::Withheld { .. } => None,
        }
    }

    /// Returns the rule that matches each path in `queries`, which are keyed by repository.
    fn match_ignore_rules(
        &self,
        mut queries: BTreeMap<usize, Vec<Vec<u8>>>,
    ) -> Result<HashMap<Vec<u8>, RuleMatch>> {
        let mut matches = HashMap::new();
        while let Some((index, paths)) = queries.pop_last() {
            let repository = &self.scan.repositories[index];
            // A submodule has only its own rules. Any other nested repository is a part of the
            // enclosing one's content, so that one's rules apply too.
            let fallback = repository.parent.filter(|parent| {
                let path = &repository.prefix[..repository.prefix.len() - 1];
                let file = self.scan.repositories[*parent]
                    .tracked_files()
                    .find_file(path);
                !file.is_some_and(|file| file.is_submodule)
            });
            let rules = repository.match_ignore_rules(&paths)?;
            for (path, rule) in paths.into_iter().zip(rules) {
                if let Some(rule) = rule {
                    matches.insert(path, rule);
                } else if let Some(parent) = fallback {
                    queries.entry(parent).or_default().push(path);
                }
            }
        }
        Ok(matches)
    }

    fn decide_by_rules(
        &mut self,
        visit: &Visit,
        entry: &ListedEntry,
        previous: Option<EntryKind>,
        matches: &HashMap<Vec<u8>, RuleMatch>,
    ) -> Decision {
        let path = [visit.path.as_slice(), &entry.name].concat();
        let is_directory = entry.stat.is_none();
        let is_built_in = self.is_built_in_exclusion(&path, is_directory);
        let rule = matches.get(&path);
        let is_excluded =
            visit.is_excluded || rule.map_or(is_built_in, |rule| !rule.pattern.starts_with('!'));
        if !is_excluded || self.is_tracked(visit.repository, &path, is_directory) {
            return Decision::Include { is_excluded };
        }
        let entry_path = get_entry_path(visit, entry);
        let was_included = matches!(
            previous,
            Some(EntryKind::File(_) | EntryKind::Directory { .. })
        );
        if self.step_paths.is_changed(&entry_path)
            || (was_included && self.step_paths.is_writer_running && !is_built_in)
        {
            self.scan
                .retained_paths
                .insert(String::from_utf8_lossy(&entry_path).into_owned());
            return Decision::Include { is_excluded };
        }
        if previous.is_none() && !is_built_in && !visit.is_unignored {
            self.scan.new_ignored_paths.push(entry_path.clone());
        }
        let is_new_or_modified = match previous {
            Some(EntryKind::File(record)) => Some(record.stat) != entry.stat,
            Some(EntryKind::Ignored { .. } | EntryKind::Withheld { .. }) => false,
            Some(EntryKind::Directory { .. }) | None => true,
        };
        if is_new_or_modified && !is_built_in && rule.is_some_and(|rule| self.is_new_rule(rule)) {
            self.scan.hidden_paths.push(entry_path);
        }
        Decision::Ignore
    }

    fn is_built_in_exclusion(&self, path: &[u8], is_directory: bool) -> bool {
        let path = path_from_bytes(path);
        self.built_in_rules.matched(path, is_directory).is_ignore()
    }

    /// Returns whether the repository at index `repository`, or one that encloses it, tracks `path`.
    fn is_tracked(&self, repository: usize, path: &[u8], is_directory: bool) -> bool {
        let repository = &self.scan.repositories[repository];
        repository.tracked_files().contains(path, is_directory)
            || repository
                .parent
                .is_some_and(|parent| self.is_tracked(parent, path, is_directory))
    }

    /// Returns whether `rule` was added since the latest run's base, or has lost an exception.
    fn is_new_rule(&self, rule: &RuleMatch) -> bool {
        let base_rules = self.previous.header.base_rules.get(&rule.source);
        let base_rules = base_rules.map_or("", String::as_str);
        let current_rules = self.scan.rules.get(&rule.source).map_or("", String::as_str);
        if base_rules == current_rules {
            return false;
        }
        let contains_rule = |rules: &str, pattern: &str| {
            rules
                .lines()
                .any(|line| line.trim_end() == pattern.trim_end())
        };
        !contains_rule(base_rules, &rule.pattern)
            || base_rules
                .lines()
                .any(|line| line.starts_with('!') && !contains_rule(current_rules, line))
    }

    fn ignore_entry(&mut self, visit: &Visit, name: &[u8], is_directory: bool) -> EntryKind {
        if is_directory {
            let mut path = [visit.path.as_slice(), name].concat();
            if !self.is_built_in_exclusion(&path, true) {
                path.push(b'/');
                self.scan.ignored_directories.push(path);
            }
        }
        EntryKind::Ignored { is_directory }
    }

    /// Returns the index entry for an `entry` that is not ignored, or `None` for a changed file.
    fn include_entry(
        &mut self,
        visit: &Visit,
        entry: &ListedEntry,
        previous: Option<EntryKind>,
        is_excluded: bool,
        next_level: &mut Vec<Visit>,
    ) -> Option<EntryKind> {
        let previous_record = match previous {
            Some(EntryKind::File(record)) if !record.is_racy && Some(record.stat) == entry.stat => {
                return previous;
            }
            Some(EntryKind::File(record)) => Some(record),
            _ => None,
        };
        let path = get_entry_path(visit, entry);
        let previous = previous.filter(|_| !self.step_paths.is_created_while_ignored(&path));
        // If the names in an ignored directory were listed, each of its entries is decided alone.
        let was_ignored = matches!(previous, Some(EntryKind::Ignored { .. }))
            && !self.previous.directories.contains_key(&path);
        if was_ignored {
            self.scan.unignored_paths.push(path.clone());
        }
        let was_omitted = was_ignored || matches!(previous, Some(EntryKind::Withheld { .. }));
        if was_omitted && !self.includes_unignored_files {
            let is_directory = entry.stat.is_none();
            return Some(EntryKind::Withheld { is_directory });
        }
        let is_unignored = was_omitted || visit.is_unignored;
        let Some(stat) = entry.stat else {
            next_level.push(Visit {
                path,
                is_excluded,
                is_unignored,
                ..*visit
            });
            return Some(EntryKind::Directory { is_excluded });
        };
        self.scan.changed_files.push(ChangedFile {
            path,
            stat,
            repository: visit.repository,
            previous: previous_record,
            is_unignored,
        });
        None
    }
}

/// Returns the relative path of `entry`, with a trailing slash if it is a directory.
fn get_entry_path(visit: &Visit, entry: &ListedEntry) -> Vec<u8> {
    let suffix: &[u8] = if entry.stat.is_none() { b"/" } else { b"" };
    [&visit.path, &entry.name, suffix].concat()
}

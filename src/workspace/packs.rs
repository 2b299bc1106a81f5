//! The transfer of trees to and from workers as git packs, and their checkout on a worker.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use tempfile::NamedTempFile;

use super::git::{FLOW_IDENTITY_ARGUMENTS, STREAMING_ARGUMENTS, run_git, run_git_redirected};
use super::object_id::ObjectId;
use super::{Workspace, write_file};
use crate::artifact::TreeId;
use crate::error::{IoContext, Result};

/// A pack up to this size is unpacked into loose objects, because git slows down with many packs.
const MAX_UNPACKED_BYTES: u64 = 256 * 1024;

impl Workspace {
    /// Creates a pack of the objects that are in `trees` but not in `known_trees`.
    ///
    /// The content of large files that the store lacks is read from the worktree.
    pub(crate) fn create_pack(
        &self,
        trees: &[TreeId],
        known_trees: &[TreeId],
    ) -> Result<NamedTempFile> {
        let included = trees.iter().map(|tree| format!("{}\n", tree.0));
        let excluded = known_trees.iter().map(|tree| format!("^{}\n", tree.0));
        let revisions: String = included.chain(excluded).collect();
        let mut command = self.pack_command(&["--revs", "--missing=allow-any"]);

        // Deleted with the extra blobs once the pack is written.
        let extra_objects = self.create_temporary_directory()?;
        let mut unstored_files = self.list_unstored_files();
        if !unstored_files.is_empty() {
            let mut list_command = self.git_command(&["rev-list", "--objects", "--missing=print"]);
            let listing = run_git(list_command.arg("--stdin"), revisions.as_bytes())?;
            let missing_blobs: HashSet<ObjectId> = listing
                .split(|byte| *byte == b'\n')
                .filter_map(|line| ObjectId::parse(line.strip_prefix(b"?")?))
                .collect();
            unstored_files
                .retain(|path, blob| missing_blobs.contains(blob) && self.can_record(path));
            let paths: Vec<&[u8]> = unstored_files.keys().map(Vec::as_slice).collect();
            self.hash_paths(&paths, true, Some(extra_objects.path()))?;
            let alternates = self.format_alternates(Some(extra_objects.path()));
            command.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", alternates);
        }
        self.write_pack(command, revisions.as_bytes())
    }

    /// Returns a `git pack-objects` command with `options`, for [`Self::write_pack`].
    pub(super) fn pack_command(&self, options: &[&str]) -> Command {
        let mut command = self.git_command(&STREAMING_ARGUMENTS);
        command
            .args(["pack-objects", "--stdout", "--quiet"])
            .args(options);
        command
    }

    /// Runs `command` with `object_names` as its input, and returns a file with its output.
    pub(super) fn write_pack(
        &self,
        mut command: Command,
        object_names: &[u8],
    ) -> Result<NamedTempFile> {
        let directory = self.layout.git_directory();
        let input = tempfile::tempfile_in(&directory).with_path("write in", &directory)?;
        // A positional write leaves the file offset at 0, where git starts to read.
        input
            .write_all_at(object_names, 0)
            .with_path("write in", &directory)?;

        let pack = NamedTempFile::new_in(&directory).with_path("write in", &directory)?;
        let output = pack.reopen().with_path("write in", &directory)?;
        run_git_redirected(command.stdin(input).stdout(output))?;
        Ok(pack)
    }

    /// Adds the objects of the pack at `path` to the internal repository.
    pub(crate) fn import_pack(&self, path: &Path) -> Result<()> {
        let pack = File::open(path).with_path("read", path)?;
        let size = pack.metadata().with_path("read", path)?.len();
        let arguments = if size > MAX_UNPACKED_BYTES {
            ["index-pack", "--stdin"]
        } else {
            ["unpack-objects", "-q"]
        };
        run_git_redirected(self.local_git_command(&arguments).stdin(pack))
    }

    /// Initializes this workspace's empty directory as a worker's project.
    ///
    /// The internal repository can read the objects of `cache`. The directory also gets a `.git`
    /// for the step's own git commands, with `ignore_rules` as its `info/exclude`.
    pub(crate) fn init_worker_repository(&self, cache: &Self, ignore_rules: &str) -> Result<()> {
        let internal_repository = self.layout.git_directory();
        let step_repository = self.layout.working_directory.join(".git");
        let format_alternate =
            |repository: &Path| format!("{}\n", repository.join("objects").display());
        let files = [
            (
                internal_repository.join("objects/info/alternates"),
                format_alternate(&cache.layout.git_directory()),
            ),
            (
                step_repository.join("objects/info/alternates"),
                format_alternate(&internal_repository),
            ),
            (step_repository.join("refs/.keep"), String::new()),
            (
                step_repository.join("info/exclude"),
                ignore_rules.to_owned(),
            ),
            (
                step_repository.join("HEAD"),
                "ref: refs/heads/main\n".to_owned(),
            ),
        ];
        for (path, content) in files {
            write_file(&path, content).with_path("write", &path)?;
        }
        self.init_repository()
    }

    /// Checks out `tree` in a project that [`Self::init_worker_repository`] created.
    ///
    /// The tree becomes the only commit of the project's `.git`, so that `git status` and
    /// `git diff` work there.
    pub(crate) fn check_out_tree(&self, tree: &TreeId) -> Result<()> {
        let state_directory = self.layout.worktree_state_directory();
        let step_repository = self.layout.working_directory.join(".git");
        fs::create_dir_all(&state_directory).with_path("create", &state_directory)?;

        let mut commit_command = self.git_command(&["-c", "core.fsync=none"]);
        commit_command
            .args(FLOW_IDENTITY_ARGUMENTS)
            .args(["commit-tree", "--no-gpg-sign"])
            .args(["-m", "The project, as flow sent it", &tree.0]);
        let commit_id = std::thread::scope(|scope| {
            let checkout = scope.spawn(|| self.run_git(&["read-tree", "--reset", "-u", &tree.0]));
            let commit_result = run_git(&mut commit_command, &[]);
            checkout
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            commit_result
        })?;
        write_file(&step_repository.join("refs/heads/main"), commit_id)
            .with_path("write in", &step_repository)?;
        // Unlike a copy, a hard link preserves the index's modification time, from which git
        // determines the files that it must read again.
        fs::hard_link(self.checkout_index_file(), step_repository.join("index"))
            .with_path("write in", &step_repository)?;
        // Record what is ignored before the step can change the rules.
        self.take_snapshot()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::paths::Layout;
    use crate::workspace::file_content::MAX_UNTRACKED_FILE_BYTES;
    use crate::workspace::user_repository::run_git_in;

    #[test]
    fn worker_receives_borrowed_and_unrecorded_files() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let [project, cache, worker] = ["project", "cache", "worker"]
            .map(|name| Workspace::new(&Layout::new(root.join(name))));
        let large_size = MAX_UNTRACKED_FILE_BYTES + 1;
        write_file(&root.join("project/tracked"), "one\n").unwrap();
        let large_file = File::create(root.join("project/large")).unwrap();
        large_file.set_len(large_size).unwrap();
        run_git_in(&root.join("project"), &["init"]).unwrap();
        run_git_in(&root.join("project"), &["add", "tracked"]).unwrap();
        project.init_repository().unwrap();
        let trees = [project.take_snapshot().unwrap()];

        cache.init_repository().unwrap();
        let pack = project.create_pack(&trees, &[]).unwrap();
        cache.import_pack(pack.path()).unwrap();
        worker.init_worker_repository(&cache, "").unwrap();
        worker.check_out_tree(&trees[0]).unwrap();
        assert_eq!(fs::read(root.join("worker/tracked")).unwrap(), b"one\n");
        assert_eq!(
            fs::metadata(root.join("worker/large")).unwrap().len(),
            large_size
        );
        assert_eq!(worker.take_snapshot().unwrap(), trees[0]);

        // What the step writes returns with its content, at any size.
        fs::write(root.join("worker/large"), vec![1; large_size as usize]).unwrap();
        let results = [worker.take_snapshot().unwrap()];
        let pack = worker.create_pack(&results, &trees).unwrap();
        project.import_pack(pack.path()).unwrap();
        let name = format!("{}:large", results[0].0);
        project.run_git(&["cat-file", "-e", &name]).unwrap();
    }
}

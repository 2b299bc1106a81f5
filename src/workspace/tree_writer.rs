//! Computation of a snapshot's tree objects, and their encoding as a git pack.
//!
//! git's own commands look up every blob of a tree that they write, which costs more than the rest
//! of a snapshot in a large repository.

use std::collections::{BTreeMap, HashSet};

use sha1_smol::Sha1;

use super::file_index::{Directory, EntryKind, FileIndex, split_path};
use super::object_id::ObjectId;

const DIRECTORY_MODE: u32 = 0o40_000;

/// The type number of a tree in a pack.
const PACK_TREE_TYPE: u8 = 2;

/// Sets the tree ID of each of `directories`, and returns the content of the trees that differ from
/// those in `previous`.
pub(super) fn compute_trees(
    directories: &mut BTreeMap<Vec<u8>, Directory>,
    previous: &FileIndex,
) -> BTreeMap<ObjectId, Vec<u8>> {
    let mut new_trees = BTreeMap::new();
    let mut parents_of_changed_trees = HashSet::new();
    // In descending order, each directory precedes its parent.
    let paths: Vec<Vec<u8>> = directories.keys().rev().cloned().collect();
    for path in &paths {
        let previous_directory = previous.directories.get(path);
        let previous_tree = previous_directory.and_then(|directory| directory.tree);
        let is_unchanged = !parents_of_changed_trees.contains(path.as_slice())
            && previous_directory.is_some_and(|old| old.entries == directories[path].entries);
        let mut tree = previous_tree;
        if !is_unchanged {
            let content = encode_tree(path, directories);
            tree = (!content.is_empty()).then(|| hash_tree(&content));
            if tree != previous_tree {
                parents_of_changed_trees.insert(split_path(path).0);
                new_trees.extend(tree.map(|id| (id, content)));
            }
        }
        if let Some(directory) = directories.get_mut(path) {
            directory.tree = tree;
        }
    }
    new_trees
}

/// Returns the content of the tree object for the directory `path`.
fn encode_tree(path: &[u8], directories: &BTreeMap<Vec<u8>, Directory>) -> Vec<u8> {
    let mut rows = Vec::new();
    for entry in directories[path].entries.iter() {
        match entry.kind {
            EntryKind::File(record) => {
                rows.push((&entry.name, record.stat.to_tree_mode(), record.blob))
            }
            EntryKind::Directory { .. } => {
                let child = directories.get(&[path, &entry.name, b"/"].concat());
                if let Some(tree) = child.and_then(|child| child.tree) {
                    rows.push((&entry.name, DIRECTORY_MODE, tree));
                }
            }
            EntryKind::Ignored { .. } | EntryKind::Withheld { .. } => {}
        }
    }
    // git sorts a directory as if its name ended with a slash.
    rows.sort_by(|(left, left_mode, _), (right, right_mode, _)| {
        let get_suffix = |mode: &u32| (*mode == DIRECTORY_MODE).then_some(&b'/');
        let left_key = left.iter().chain(get_suffix(left_mode));
        left_key.cmp(right.iter().chain(get_suffix(right_mode)))
    });
    let mut content = Vec::new();
    for (name, mode, id) in rows {
        content.extend_from_slice(format!("{mode:o} ").as_bytes());
        content.extend_from_slice(name);
        content.push(0);
        content.extend(id.0);
    }
    content
}

fn hash_tree(content: &[u8]) -> ObjectId {
    let mut hasher = Sha1::from(format!("tree {}\0", content.len()));
    hasher.update(content);
    ObjectId(hasher.digest().bytes())
}

/// Returns a pack of `trees`, in the format of gitformat-pack(5).
pub(super) fn encode_pack(trees: &BTreeMap<ObjectId, Vec<u8>>) -> Vec<u8> {
    let mut pack = b"PACK\0\0\0\x02".to_vec();
    pack.extend((trees.len() as u32).to_be_bytes());
    for content in trees.values() {
        // The size is stored in 4 bits and then in groups of 7. The top bit marks a continuation.
        let mut byte = (PACK_TREE_TYPE << 4) | (content.len() & 0x0f) as u8;
        let mut remaining_size = content.len() >> 4;
        while remaining_size > 0 {
            pack.push(byte | 0x80);
            byte = (remaining_size & 0x7f) as u8;
            remaining_size >>= 7;
        }
        pack.push(byte);
        append_zlib_stream(&mut pack, content);
    }
    let checksum = Sha1::from(&pack).digest().bytes();
    pack.extend(checksum);
    pack
}

/// Appends the non-empty `content` as a zlib stream of uncompressed blocks (RFC 1950 and RFC 1951).
/// A tree consists mostly of hashes, which do not compress.
fn append_zlib_stream(output: &mut Vec<u8>, content: &[u8]) {
    output.extend([0x78, 0x01]);
    let mut blocks = content.chunks(usize::from(u16::MAX)).peekable();
    while let Some(block) = blocks.next() {
        let length = block.len() as u16;
        output.push(u8::from(blocks.peek().is_none()));
        output.extend(length.to_le_bytes());
        output.extend((!length).to_le_bytes());
        output.extend_from_slice(block);
    }
    output.extend(adler2::adler32_slice(content).to_be_bytes());
}

//! Transfers git objects through the blob store, and imports a task's outputs on the coordinator.

use tempfile::NamedTempFile;

use super::blob_store::{BlobStore, ChunkList};
use super::protocol::TaskResult;
use crate::artifact::TreeId;
use crate::error::{IoContext, Result};
use crate::execute::ExecutionRequest;
use crate::memory::Memory;
use crate::paths::Layout;
use crate::runtime::run_blocking;
use crate::schedule::RenderedStep;
use crate::workspace::Workspace;

/// Uploads a git pack of `trees` from the repository at `layout`. The objects of `known_trees`,
/// which the receiver already has, are omitted.
pub(crate) async fn upload_pack(
    blob_store: &BlobStore,
    layout: &Layout,
    trees: Vec<TreeId>,
    known_trees: Vec<TreeId>,
) -> Result<ChunkList> {
    let workspace = Workspace::new(layout);
    let pack_file = run_blocking(move || workspace.create_pack(&trees, &known_trees)).await?;
    blob_store.upload_file(pack_file.path()).await
}

/// Downloads the git pack `pack` into the repository at `layout`.
pub(crate) async fn download_pack(
    blob_store: &BlobStore,
    layout: &Layout,
    pack: &ChunkList,
) -> Result<()> {
    let directory = layout.git_directory();
    let pack_file = NamedTempFile::new_in(&directory).with_path("write in", &directory)?;
    blob_store.download_file(pack, pack_file.path()).await?;
    let workspace = Workspace::new(layout);
    run_blocking(move || workspace.import_pack(pack_file.path())).await
}

/// Stores the trees, files and memory writes of `result` where a local execution of `request` would
/// have stored them. Returns the error message of each memory write that was rejected.
pub(crate) async fn import_result(
    blob_store: &BlobStore,
    request: &ExecutionRequest,
    result: &TaskResult,
) -> Result<Vec<String>> {
    let layout = &request.context.layout;
    if let Some(pack) = &result.pack {
        download_pack(blob_store, layout, pack).await?;
    }
    if let Some(object_id) = &result.leaked_secrets_object {
        Workspace::new(layout).register_leaked_secrets(object_id)?;
    }
    for (file, chunks) in &result.files {
        blob_store
            .download_file(chunks, &request.step_file_path(*file))
            .await?;
    }
    match &*request.job.rendered {
        RenderedStep::Agent(task) if !result.memory_writes.is_empty() => {
            let author = request.memory_author(&task.role);
            let memory = Memory::new(layout, None);
            memory.replay_writes(&result.memory_writes, result.last_entry_id, &author)
        }
        _ => Ok(Vec::new()),
    }
}

//! `--watch`: reloads files each time they are saved.

use std::ops::ControlFlow;
use std::path::PathBuf;

use flow::Result;
use flow::engine::ControlMessage;
use flow::journal::Witness;
use flow::workflow::{self, SourceWatcher, WorkflowSources};
use tokio::sync::mpsc::UnboundedSender;

use super::output::print_stderr;

/// Calls `load`, passes its value to `on_load`, and repeats both whenever one of the paths that
/// `load` returned changes. Returns when `on_load` breaks.
pub fn reload_on_change<T>(
    mut watcher: SourceWatcher,
    mut load: impl FnMut() -> (T, Vec<PathBuf>),
    mut on_load: impl FnMut(T) -> Result<ControlFlow<()>>,
) -> Result<()> {
    loop {
        let (value, paths) = load();
        // A newly watched file may have been saved between the read and the start of the watch.
        if watcher.watch_paths(paths)? {
            continue;
        }
        if on_load(value)?.is_break() {
            return Ok(());
        }
        watcher.wait_for_change();
    }
}

/// Starts a thread that sends each new version of the workflow in `sources` to `controls`.
pub fn spawn_workflow_watcher(
    sources: WorkflowSources,
    controls: UnboundedSender<ControlMessage>,
    witness: Witness,
) -> Result<()> {
    let watcher = SourceWatcher::new()?;
    if sources.disk_file_names().next().is_none() {
        print_stderr(
            "This workflow is built in, so there is no file to watch. \
             `flow init` makes an editable copy for new runs.",
        );
    }
    std::thread::spawn(move || {
        let load = || {
            let mut loader = sources.reload_from_disk();
            let plan = workflow::load_plan(&sources.entry, &mut loader);
            (
                plan.map(|plan| (loader.sources, plan.into())),
                loader.requested_paths,
            )
        };
        let send = |loaded| match controls
            .send(ControlMessage::Reload(Box::new(loaded), witness.clone()))
        {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        };
        if let Err(error) = reload_on_change(watcher, load, |loaded| Ok(send(loaded))) {
            let _ = send(Err(error));
        }
    });
    Ok(())
}

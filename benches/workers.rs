//! Compares a remote step's round trip with that of a plain Temporal activity (filter `trip`), and
//! measures how a fan-out scales with the number of workers (filter `scale`).
//!
//! Run:
//!
//! ```sh
//! FLOW_TEST_SERVERS=$(tests/workers/run --install) \
//!     cargo bench --features temporal --bench workers [-- FILTER]
//! ```

#[allow(dead_code)]
#[path = "../tests/workers/servers.rs"]
mod servers;
mod support;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use servers::{Persistence, TestServer, find_free_address};
use support::{build_flow_command, is_case_selected, measure_medians_ms, time_command};
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, Url, WorkflowStartOptions,
};
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{
    ActivityOptions, Runtime, Worker, WorkerOptions, WorkflowContext, WorkflowResult,
};

/// The number of sequential round trips in one measurement.
const ROUND_TRIP_COUNT: u32 = 50;

/// A workflow with one activity that runs `/bin/true`.
#[workflow]
#[derive(Default)]
pub struct BaselineWorkflow;

#[workflow_methods]
impl BaselineWorkflow {
    #[run]
    pub async fn run(context: &mut WorkflowContext<Self>, _: ()) -> WorkflowResult<bool> {
        let options = ActivityOptions::with_start_to_close_timeout(Duration::from_secs(60));
        Ok(context
            .execute_activity(BaselineActivities::run_true, (), options.build())
            .await?)
    }
}

pub struct BaselineActivities;

#[activities]
impl BaselineActivities {
    #[activity]
    pub async fn run_true(_: ActivityContext, _: ()) -> Result<bool, ActivityError> {
        Ok(tokio::process::Command::new("/bin/true")
            .status()
            .await?
            .success())
    }
}

/// Times [`ROUND_TRIP_COUNT`] sequential baseline workflows on the new queue `queue`, with a worker
/// that has the SDK's default options.
async fn time_baseline_workflows(address: &str, queue: &str) -> Duration {
    let url = Url::parse(&format!("http://{address}")).unwrap();
    let connection_options = ConnectionOptions::new(url)
        .identity("bench".to_owned())
        .build();
    let connection = Connection::connect(connection_options).await.unwrap();
    let client = Client::new(connection, ClientOptions::new("default").build()).unwrap();
    let runtime = Runtime::from_current_tokio(Default::default()).unwrap();
    let worker_options = WorkerOptions::new(queue)
        .register_activities(BaselineActivities)
        .register_workflow::<BaselineWorkflow>()
        .unwrap();
    let mut worker = Worker::new(&runtime, client.clone(), worker_options.build()).unwrap();

    let run_workflow = async |index| {
        let options = WorkflowStartOptions::new(queue, format!("{queue}-{index}")).build();
        let handle = client
            .start_workflow(BaselineWorkflow::run, (), options)
            .await
            .unwrap();
        assert!(handle.get_result(Default::default()).await.unwrap());
    };
    let measurement = async {
        // One untimed workflow warms up the worker.
        run_workflow(ROUND_TRIP_COUNT).await;
        let started_at = Instant::now();
        for index in 0..ROUND_TRIP_COUNT {
            run_workflow(index).await;
        }
        started_at.elapsed()
    };
    tokio::select! {
        duration = measurement => duration,
        result = worker.run() => panic!("the worker stopped: {result:?}"),
    }
}

/// `flow worker` processes with one job slot each. They are killed on drop.
struct WorkerPool(Vec<Child>);

impl WorkerPool {
    /// Starts `worker_count` workers on `queue`, and waits until each is ready.
    fn start(directory: &Path, queue: &str, worker_count: usize) -> Self {
        let mut pool = Self(Vec::new());
        for _ in 0..worker_count {
            let mut command = build_flow_command(directory, &["worker", "--queue", queue, "-j1"]);
            let mut worker = command.stderr(Stdio::piped()).spawn().unwrap();
            let stderr = BufReader::new(worker.stderr.take().unwrap());
            pool.0.push(worker);
            let first_line = stderr.lines().next().unwrap().unwrap();
            assert!(first_line.contains("takes steps"), "{first_line}");
        }
        pool
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        for worker in &mut self.0 {
            let _ = worker.kill();
            let _ = worker.wait();
        }
    }
}

/// Times a run that sends `command` to `queue` `item_count` times, `max_parallel` at a time.
fn time_remote_loop(
    directory: &Path,
    queue: &str,
    item_count: u32,
    max_parallel: u32,
    command: &str,
) -> Duration {
    let workflow = format!(
        "steps:
  each:
    for_each: range({item_count})
    parallel: {max_parallel}
    runs_on: {queue}
    steps: {{ a: {{ run: {command} }} }}"
    );
    fs::write(directory.join("flow.yaml"), workflow).unwrap();
    time_command(&mut build_flow_command(directory, &["run", "flow.yaml"]))
}

fn compare_round_trips(directory: &Path, address: &str) {
    println!("| files in the project | plain activity | step | ratio |\n|---|---|---|---|");
    for file_count in [10, 1000] {
        let get_file_path = |index| directory.join(format!("project/{index}"));
        for index in 0..file_count {
            fs::write(get_file_path(index), index.to_string()).unwrap();
        }
        let queue = format!("trip{file_count}");
        let _pool = WorkerPool::start(directory, &queue, 1);
        // One untimed step warms up the worker.
        time_remote_loop(directory, &queue, 1, 1, "['true']");
        let totals_ms = measure_medians_ms(3, |round| {
            let baseline_queue = format!("baseline{file_count}-{round}");
            [
                flow::runtime::block_on(time_baseline_workflows(address, &baseline_queue)).unwrap(),
                time_remote_loop(directory, &queue, ROUND_TRIP_COUNT, 1, "['true']"),
            ]
        });
        let [baseline_ms, step_ms] = totals_ms.map(|total| total / f64::from(ROUND_TRIP_COUNT));
        let ratio = step_ms / baseline_ms;
        println!("| {file_count} | {baseline_ms:.1} ms | {step_ms:.1} ms | {ratio:.2}× |");
        for index in 0..file_count {
            fs::remove_file(get_file_path(index)).unwrap();
        }
    }
}

fn measure_scaling(directory: &Path) {
    println!("| workers | 200 steps of one second | share of linear speedup |\n|---|---|---|");
    let mut single_worker_seconds = None;
    for worker_count in [1, 2, 4, 8] {
        let queue = format!("scale{worker_count}");
        let _pool = WorkerPool::start(directory, &queue, worker_count);
        let seconds = time_remote_loop(directory, &queue, 200, 200, "[sleep, '1']").as_secs_f64();
        let speedup = *single_worker_seconds.get_or_insert(seconds) / seconds;
        let efficiency_percent = 100.0 * speedup / worker_count as f64;
        println!("| {worker_count} | {seconds:.1} s | {efficiency_percent:.0}% |");
    }
}

fn main() {
    let temp_directory = tempfile::tempdir().unwrap();
    let directory = temp_directory.path();
    let address = find_free_address();
    let _server = TestServer::start_temporal(&address, directory, Persistence::InMemory);
    for subdirectory in ["store", "project/.flow"] {
        fs::create_dir_all(directory.join(subdirectory)).unwrap();
    }
    let config = format!("temporal: {{ address: '{address}', store: ../store }}");
    fs::write(directory.join("project/.flow/config.yaml"), config).unwrap();
    if is_case_selected("trip") {
        compare_round_trips(directory, &address);
    }
    if is_case_selected("scale") {
        measure_scaling(directory);
    }
}

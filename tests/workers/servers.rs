//! Temporal and S3 servers on the loopback interface, each private to one test or benchmark.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const READINESS_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A server process, which is killed on drop.
pub struct TestServer {
    child: Child,
    pub address: String,
}

/// Where a Temporal server keeps its state.
#[derive(PartialEq)]
pub enum Persistence {
    InMemory,
    /// In its directory, so that a restarted server recovers it.
    OnDisk,
}

impl TestServer {
    /// Starts a Temporal development server at `address`, with `directory` as its home.
    pub fn start_temporal(address: &str, directory: &Path, persistence: Persistence) -> Self {
        let (host, port) = address.rsplit_once(':').unwrap();
        let mut command = build_server_command("temporal", directory);
        command.args([
            "server",
            "start-dev",
            "--headless",
            "--ip",
            host,
            "--port",
            port,
        ]);
        if persistence == Persistence::OnDisk {
            command
                .arg("--db-filename")
                .arg(directory.join("temporal.db"));
        }
        let has_default_namespace = || {
            let mut command = build_server_command("temporal", directory);
            command.args(["operator", "namespace", "describe"]);
            command.args(["--namespace", "default", "--address", address]);
            command.status().unwrap().success()
        };
        Self::spawn(&mut command, address, has_default_namespace)
    }

    /// Starts an S3 server on which each subdirectory of `directory` is a bucket.
    pub fn start_s3(directory: &Path, access_key: &str, secret_key: &str) -> Self {
        let address = find_free_address();
        let mut command = build_server_command("rclone", directory);
        command.args(["serve", "s3", "--addr", &address]);
        command
            .args(["--auth-key", &format!("{access_key},{secret_key}")])
            .arg(directory);
        Self::spawn(&mut command, &address, || true)
    }

    /// Cancels every running workflow on this Temporal server, as an operator might.
    pub fn cancel_all_workflows(&self, home: &Path) {
        let mut command = build_server_command("temporal", home);
        command.args([
            "workflow",
            "cancel",
            "--yes",
            "--query",
            "ExecutionStatus='Running'",
        ]);
        assert!(
            command
                .args(["--address", &self.address])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Spawns `command`, and waits until `address` accepts connections and `is_ready` returns true.
    fn spawn(command: &mut Command, address: &str, is_ready: impl Fn() -> bool) -> Self {
        let mut server = Self {
            child: command.spawn().unwrap(),
            address: address.to_owned(),
        };
        while TcpStream::connect(address).is_err() || !is_ready() {
            let exit_status = server.child.try_wait().unwrap();
            assert!(
                exit_status.is_none(),
                "{command:?} exited before it was ready"
            );
            std::thread::sleep(READINESS_POLL_INTERVAL);
        }
        server
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Returns a loopback address whose port is currently unused.
pub fn find_free_address() -> String {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string()
}

/// Builds a command for `program` from `$FLOW_TEST_SERVERS`, with a cleared environment.
fn build_server_command(program: &str, home: &Path) -> Command {
    let bin_directory = std::env::var_os("FLOW_TEST_SERVERS")
        .expect("FLOW_TEST_SERVERS is not set: use tests/workers/run");
    let mut command = Command::new(Path::new(&bin_directory).join(program));
    command
        .env_clear()
        .env("HOME", home)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

//! Starts the executable, and connects to it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use arrow_flight::sql::client::FlightSqlServiceClient;
use tempfile::{NamedTempFile, TempDir};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tonic::transport::{Channel, Endpoint};

pub type Flight = FlightSqlServiceClient<Channel>;

/// Sends its first rows at once, and never ends.
pub const ENDLESS_ROWS: &str = "SELECT value FROM generate_series(1, 1000000000000000)";
/// Computes for ever, and sends nothing.
pub const ENDLESS_WORK: &str = "SELECT max(value % 7) FROM generate_series(1, 1000000000000000)";
/// Far more than the buffers between a query and its client can hold.
pub const LARGE_RESULT: &str =
    "SELECT lpad('', 400, 'x') || CAST(value AS varchar) FROM generate_series(1, 250000)";
pub const LARGE_RESULT_ROWS: usize = 250_000;

/// Only turns a hang into a failure; no test measures time.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const FREE_PORTS: [&str; 6] = ["--pg-port", "0", "--flight-port", "0", "--http-port", "0"];

/// Of this build, unless `$SANDBAR_BINARY` names another.
pub fn sandbar(subcommand: &str) -> Command {
    let built = env!("CARGO_BIN_EXE_sandbar");
    let mut command = Command::new(std::env::var_os("SANDBAR_BINARY").unwrap_or(built.into()));
    command
        .arg(subcommand)
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env_remove("RUST_LOG");
    command
}

pub fn empty_folder() -> TempDir {
    // A space and a percent sign, which a path must survive on its way through URLs.
    TempDir::with_prefix("sandbar e2e %-").unwrap()
}

/// A copy of the demo's warehouse, which is made once.
pub fn demo_warehouse() -> TempDir {
    static FILES: LazyLock<Vec<(PathBuf, Vec<u8>, SystemTime)>> = LazyLock::new(|| {
        let folder = empty_folder();
        drop(Server::spawn(
            sandbar("demo").arg("--warehouse").arg(folder.path()),
        ));
        let read = |path: PathBuf| {
            let modified = path.metadata().unwrap().modified().unwrap();
            let relative = path.strip_prefix(folder.path()).unwrap().to_owned();
            (relative, fs::read(path).unwrap(), modified)
        };
        files_under(folder.path()).into_iter().map(read).collect()
    });
    let folder = empty_folder();
    for (relative, contents, modified) in FILES.iter() {
        let path = folder.path().join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = File::create(path).unwrap();
        file.write_all(contents).unwrap();
        file.set_modified(*modified).unwrap();
    }
    folder
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect();
    files.sort();
    files
}

/// A program that is killed when this is dropped, and that must not have panicked.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = command.stderr(log.reopen().unwrap()).spawn();
        let child = child.unwrap_or_else(|cause| panic!("{:?}: {cause}", command.get_program()));
        Self { child, log }
    }

    /// Waits for Sandbar's first line, and gives the addresses that have these names in it.
    pub fn spawn_ready<const N: usize>(
        command: &mut Command,
        names: [&str; N],
    ) -> (Self, BufReader<ChildStdout>, [SocketAddr; N]) {
        let mut process = Self::spawn(command.stdout(Stdio::piped()));
        let mut stdout = BufReader::new(process.child.stdout.take().unwrap());
        let mut line = String::new();
        stdout.read_line(&mut line).unwrap();
        let words = line.strip_prefix("sandbar ready:").unwrap_or_default();
        let addresses = names.map(|name| {
            let found = words
                .split_whitespace()
                .find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
            let address = found.unwrap_or_else(|| panic!("not ready: {line}"));
            address.parse().unwrap()
        });
        (process, stdout, addresses)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let log = fs::read_to_string(self.log.path()).unwrap_or_default();
        if std::thread::panicking() {
            eprintln!("The server's log:\n{log}");
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

/// The body of a successful `GET`.
pub fn http_get(address: SocketAddr, path: &str) -> Option<String> {
    let mut socket = TcpStream::connect(address).ok()?;
    let request = format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n");
    socket.write_all(request.as_bytes()).ok()?;
    let mut response = String::new();
    socket.read_to_string(&mut response).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    head.starts_with("HTTP/1.0 200").then(|| body.to_owned())
}

pub struct Server {
    process: Process,
    pub stdout: BufReader<ChildStdout>,
    warehouse: Option<TempDir>,
    pub postgres_address: SocketAddr,
    pub flight_address: SocketAddr,
    pub http_address: SocketAddr,
}

impl Server {
    pub fn empty() -> Self {
        Self::on(empty_folder(), &[])
    }

    pub fn with_demo_data() -> Self {
        Self::on(demo_warehouse(), &[])
    }

    /// A drain waits for as long as anything runs, so it ends only if nothing does.
    pub fn patient() -> Self {
        Self::on(empty_folder(), &["--set", "shutdown.grace-period=1h"])
    }

    pub fn on(warehouse: TempDir, args: &[&str]) -> Self {
        let mut server = Self::spawn(
            sandbar("serve")
                .arg("--warehouse")
                .arg(warehouse.path())
                .args(args),
        );
        server.warehouse = Some(warehouse);
        server
    }

    pub fn spawn(command: &mut Command) -> Self {
        let (process, stdout, [postgres_address, flight_address, http_address]) =
            Process::spawn_ready(command.args(FREE_PORTS), ["postgres", "flight", "http"]);
        Self {
            postgres_address,
            flight_address,
            http_address,
            process,
            stdout,
            warehouse: None,
        }
    }

    pub fn warehouse(&self) -> &Path {
        self.warehouse.as_ref().unwrap().path()
    }

    pub fn postgres_config(&self) -> Config {
        let mut config = Config::new();
        config
            .hostaddr(self.postgres_address.ip())
            .port(self.postgres_address.port())
            .user("ada");
        config
    }

    pub async fn postgres(&self) -> Client {
        connect(self.postgres_config().dbname("delta"))
            .await
            .unwrap()
    }

    pub async fn flight(&self) -> Flight {
        let endpoint = Endpoint::from_shared(format!("http://{}", self.flight_address)).unwrap();
        Flight::new(endpoint.connect().await.unwrap())
    }

    /// The body of `GET /v1/info`.
    pub fn info(&self) -> serde_json::Value {
        serde_json::from_str(&http_get(self.http_address, "/v1/info").unwrap()).unwrap()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually("the server to exit", async || {
            self.process.child.try_wait().unwrap()
        })
        .await
    }
}

pub async fn connect(config: &Config) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = config.connect(NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// Each row's values as text, joined by `|`.
pub async fn text_rows(client: &Client, sql: &str) -> Vec<String> {
    let messages = client.simple_query(sql).await.unwrap();
    let rows = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            let values: Vec<_> = (0..row.len())
                .map(|at| row.get(at).unwrap_or("NULL"))
                .collect();
            Some(values.join("|"))
        }
        _ => None,
    });
    rows.collect()
}

pub fn sqlstate<T>(result: Result<T, tokio_postgres::Error>) -> String {
    let error = result.err().expect("it should have failed");
    error
        .code()
        .unwrap_or_else(|| panic!("no SQLSTATE: {error:?}"))
        .code()
        .to_owned()
}

pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

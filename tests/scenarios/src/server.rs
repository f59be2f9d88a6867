use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use ragweir_bridge_core::RedisStore;

pub struct Server {
    pub url: String,
    process: Child,
}

impl Server {
    pub fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let process = Command::new("redis-server")
            .args([
                "--bind",
                "127.0.0.1",
                "--port",
                &port.to_string(),
                "--save",
                "",
            ])
            .stdout(Stdio::null())
            .spawn()
            .expect("redis-server is not on PATH: run `make test-rust`");
        Self {
            url: format!("redis://127.0.0.1:{port}"),
            process,
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Each command blocks, so no time passes on the paused clock while a script runs.
pub struct BlockingRedis {
    connection: Mutex<redis::Connection>,
    _server: Server,
}

impl BlockingRedis {
    pub fn start() -> Self {
        let server = Server::start();
        let client = redis::Client::open(&*server.url).unwrap();
        let connect = |_| {
            client
                .get_connection()
                .inspect_err(|_| std::thread::sleep(Duration::from_millis(10)))
                .ok()
        };
        let connection = (0..3000).find_map(connect).expect("Redis does not answer");
        Self {
            connection: connection.into(),
            _server: server,
        }
    }

    pub fn query<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> T {
        command
            .query(&mut *self.connection.lock().unwrap())
            .unwrap()
    }
}

pub async fn connect(url: &str) -> RedisStore {
    let store = RedisStore::open(url, None).unwrap();
    tokio::time::timeout(Duration::from_secs(30), store.connected())
        .await
        .expect("Redis does not answer");
    store
}

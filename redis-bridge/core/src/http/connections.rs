//! Accepts connections, and bounds how many there are and how long they may idle.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::middleware::map_request;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

use super::request::READ_TIMEOUT;

const MOST_CONNECTIONS: usize = 4096;
const STREAMS_PER_CONNECTION: u32 = 4096;
/// Only a live stream takes long.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves HTTP/1.1 and HTTP/2 until `shutdown`, then lets requests under way finish.
pub async fn serve(listener: TcpListener, router: Router, shutdown: impl Future<Output = ()>) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(READ_TIMEOUT);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(READ_TIMEOUT)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        // A worker resets every callout that timed out, and a stall can time out hundreds at once.
        .max_pending_accept_reset_streams(STREAMS_PER_CONNECTION as usize);
    let builder = Arc::new(builder);
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    let graceful = GracefulShutdown::new();

    let accept = async {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of file descriptors, most likely.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(place) = room.clone().try_acquire_owned() else {
                continue;
            };
            _ = stream.set_nodelay(true);
            let (builder, watcher) = (builder.clone(), graceful.watcher());
            let asked = Arc::new(Notify::new());
            let note = asked.clone();
            let noting = map_request(move |request: Request| {
                note.notify_one();
                std::future::ready(request)
            });
            let service = TowerToHyperService::new(router.clone().layer(noting));
            tokio::spawn(async move {
                let connection = builder.serve_connection(TokioIo::new(stream), service);
                // hyper's own timeouts start only once it knows which HTTP the peer speaks.
                tokio::select! {
                    _ = watcher.watch(connection) => {}
                    Err(_) = timeout(READ_TIMEOUT, asked.notified()) => {}
                }
                drop(place);
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = shutdown => {}
    }
    drop(listener);
    _ = timeout(DRAIN_TIMEOUT, graceful.shutdown()).await;
}

//! One connection through a proxy.

use std::io;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::state::{Direction, LinkId, State};
use crate::Gate;

/// How much of the earlier traffic a hold's bytes may reach back into.
const OVERLAP: usize = 1 << 10;

pub(super) async fn serve(id: LinkId, client: TcpStream, state: watch::Sender<State>) {
    tokio::select! {
        biased;
        () = until(&state, |state| !state.links.contains_key(&id)) => {}
        _ = forward(id, client, &state) => {}
    }
    state.send_modify(|state| drop(state.links.remove(&id)));
}

async fn forward(
    id: LinkId,
    mut client: TcpStream,
    state: &watch::Sender<State>,
) -> io::Result<()> {
    let target = state.borrow().target;
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::join!(
        Lane { id, direction: Direction::Request, state }.pump(from_client, to_server),
        Lane { id, direction: Direction::Reply, state }.pump(from_server, to_client),
    );
    Ok(())
}

async fn until(state: &watch::Sender<State>, condition: impl FnMut(&State) -> bool) {
    state.subscribe().wait_for(condition).await.expect("the sender is borrowed");
}

/// One direction of a connection.
#[derive(Clone, Copy)]
struct Lane<'a> {
    id: LinkId,
    direction: Direction,
    state: &'a watch::Sender<State>,
}

struct Chunk {
    bytes: Vec<u8>,
    due: Option<Instant>,
    held_by: Option<Gate>,
}

impl Lane<'_> {
    /// Reads ahead of writing, so that a delay adds latency without limiting throughput.
    async fn pump(self, source: ReadHalf<'_>, mut sink: WriteHalf<'_>) {
        let (queue, chunks) = mpsc::channel(1_024);
        let _ = tokio::join!(self.read(source, queue), self.write(chunks, &mut sink));
        self.flowing().await;
        let _ = sink.shutdown().await;
    }

    async fn read(self, mut source: ReadHalf<'_>, queue: mpsc::Sender<Chunk>) {
        let mut window = Vec::with_capacity(64 << 10);
        loop {
            window.drain(..window.len().saturating_sub(OVERLAP));
            let fresh = window.len();
            let Ok(1..) = source.read_buf(&mut window).await else { return };
            if queue.send(self.inspect(&window, fresh)).await.is_err() {
                return;
            }
        }
    }

    fn inspect(self, window: &[u8], fresh: usize) -> Chunk {
        let mut chunk = Chunk { bytes: window[fresh..].to_vec(), due: None, held_by: None };
        self.state.send_if_modified(|state| {
            state.record(self.id, self.direction, &chunk.bytes);
            if self.direction == Direction::Reply && !state.delay.is_zero() {
                chunk.due = Some(Instant::now() + state.delay);
            }
            let trap =
                state.traps.iter().find(|it| it.spring(self.id, self.direction, window, fresh));
            chunk.held_by = trap.map(|trap| trap.gate.clone());
            // Traffic unblocks nothing, so the other connections need not wake.
            false
        });
        chunk
    }

    async fn write(
        self,
        mut chunks: mpsc::Receiver<Chunk>,
        sink: &mut WriteHalf<'_>,
    ) -> io::Result<()> {
        while let Some(chunk) = chunks.recv().await {
            if let Some(gate) = chunk.held_by {
                gate.pass().await;
            }
            if let Some(due) = chunk.due {
                tokio::time::sleep_until(due).await;
            }
            self.flowing().await;
            sink.write_all(&chunk.bytes).await?;
        }
        Ok(())
    }

    async fn flowing(self) {
        until(self.state, |state| state.flows(self.id, self.direction)).await;
    }
}

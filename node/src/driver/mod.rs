//! Runs shards on real threads, sockets and files. It moves bytes and makes no decisions.
//!
//! | Thread | Does |
//! |---|---|
//! | the caller's | accepts and opens connections, hears signals, and waits for the node to end |
//! | `shard-N` | one shard and its sockets |
//! | `disk-N` | that shard's disk operations; made on demand |
//! | `file-closer` | closes idle files; lives while any is open |

mod clock;
mod disk;
mod handoff;
mod net;
mod shard_loop;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, anyhow, bail};
use ottla_machine::{Effect, Input, Instant, Now, ShardId};
use tokio::runtime::{self, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use clock::Clock;
use disk::FileSystem;
use handoff::Mailbox;
use net::{Acceptor, Arrival, Detached};
pub(crate) use net::{Endpoint, Listener, Peers, bind};
use shard_loop::ShardLoop;

/// The most buffers that one vectored write takes, on Linux and on macOS.
const IOV_MAX: usize = 1024;

/// What the driver drives. [`ottla_machine`] states the contract.
pub(crate) trait Shard {
    fn handle(&mut self, input: Input);
    fn drain(&mut self, now: Now, effects: &mut Vec<Effect>);
    fn next_deadline(&self) -> Option<Instant>;
}

/// What a node runs on.
pub(crate) struct Resources {
    pub(crate) listeners: Vec<Listener>,
    /// The listeners that are meant for other nodes, by name.
    pub(crate) peers: BTreeMap<String, Peers>,
    pub(crate) data_shards: usize,
    /// How many files and sockets the process may hold.
    pub(crate) max_descriptors: usize,
}

/// Runs a node until it exits, building each shard on its own thread.
///
/// The threads are left as they are, for the end of the process to take.
pub(crate) fn run<S: Shard>(
    resources: Resources,
    build: impl Fn(ShardId, [u8; 32], Now) -> S + Clone + Send + 'static,
) -> anyhow::Result<()> {
    let (notify, notices) = mpsc::unbounded_channel();
    let Resources { listeners, peers, data_shards, max_descriptors } = resources;
    let runtime = new_runtime()?;
    // Clients get half of the descriptors, other nodes an eighth and cached files a quarter, so
    // that no number of connections can make a disk operation fail.
    let (for_clients, for_peers) = (max_descriptors / 2, max_descriptors / 8);
    let node = Arc::new(Node {
        mailboxes: (0..=data_shards).map(|_| Arc::new(Mailbox::new())).collect(),
        file_system: Arc::new(FileSystem::new(max_descriptors / 4)),
        clock: Clock::start(),
        main_thread: runtime.handle().clone(),
        notify,
    });
    let acceptor = Acceptor::new(listeners, peers, &node.mailboxes[1..], for_clients, for_peers);

    let outcome = runtime.block_on(async {
        // Before any shard starts, so that a signal never ends one without warning.
        let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        for id in (0..=data_shards).map(ShardId) {
            start_shard(id, node.clone(), build.clone())
                .with_context(|| format!("cannot start shard {}", id.0))?;
        }
        supervise(&node, acceptor, notices, signals).await
    });
    // To drop it would wait for any name that is still being looked up.
    runtime.shutdown_background();
    outcome
}

/// What the threads of a node share.
struct Node {
    /// By shard.
    mailboxes: Vec<Arc<Mailbox<Mail>>>,
    file_system: Arc<FileSystem>,
    clock: Clock,
    main_thread: runtime::Handle,
    notify: mpsc::UnboundedSender<Notice>,
}

/// What other threads have for a shard.
enum Mail {
    Input(Input),
    Connection(Detached, Arrival),
}

/// What a shard has for the node as a whole.
enum Notice {
    Listen { listener: String, host: String, port: u16 },
    StopListening(String),
    Accept,
    Ready,
    Exit(Result<(), String>),
}

fn start_shard<S: Shard>(
    id: ShardId,
    node: Arc<Node>,
    build: impl FnOnce(ShardId, [u8; 32], Now) -> S + Send + 'static,
) -> std::io::Result<()> {
    let runtime = new_runtime()?;
    thread::Builder::new().name(format!("shard-{}", id.0)).spawn(move || {
        runtime.block_on(tokio::task::unconstrained(async {
            let shard = build(id, rand::random(), node.clock.now());
            ShardLoop::new(id, shard, node).run().await;
        }));
    })?;
    Ok(())
}

async fn supervise(
    node: &Node,
    mut acceptor: Acceptor,
    mut notices: mpsc::UnboundedReceiver<Notice>,
    [mut terminate, mut interrupt]: [Signal; 2],
) -> anyhow::Result<()> {
    let tell_control = |input| node.mailboxes[ShardId::CONTROL.0].post([Mail::Input(input)]);
    let (mut stopping, mut is_interrupted) = (false, false);
    loop {
        let notice = tokio::select! {
            notice = notices.recv() => notice,
            _ = terminate.recv() => None,
            _ = interrupt.recv() => {
                if std::mem::replace(&mut is_interrupted, true) {
                    bail!("stopped at once by a second Ctrl-C; the next start recovers");
                }
                None
            }
        };
        match notice {
            Some(Notice::Listen { listener, host, port }) => {
                let port = acceptor.open(listener, host, port).await;
                tell_control(Input::Listening(port.map_err(|error| format!("{error:#}"))));
            }
            Some(Notice::StopListening(listener)) => acceptor.close(&listener).await,
            Some(Notice::Accept) => acceptor.start()?,
            Some(Notice::Ready) => acceptor.announce(),
            Some(Notice::Exit(outcome)) => return outcome.map_err(|line| anyhow!(line)),
            // `timeout` and others signal both the process and its group.
            None if stopping => {}
            None => {
                stopping = true;
                tell_control(Input::Stop);
            }
        }
    }
}

fn new_runtime() -> std::io::Result<Runtime> {
    runtime::Builder::new_current_thread().enable_all().build()
}

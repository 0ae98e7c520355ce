//! Runs one machine for each partition of an internal topic that a shard leads.

mod coordinator;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ottla_cluster::Image;
use ottla_machine::{Flow, Instant, Io};
use ottla_replication::{Leader, Replicas};
use ottla_wire::{BatchBuilder, Compression, ErrorCode, PartitionId, Record};

pub use self::coordinator::Coordinator;

/// Where a batch is ended, if it may be.
const BATCH_BYTES: usize = 128 << 10;

/// Where it is ended anyway, since a follower must be able to copy it.
const MAX_BATCH_BYTES: usize = 128 << 20;

/// The state that one partition's records add up to.
pub trait Machine: Sized + 'static {
    const TOPIC: &'static str;
    type Config: 'static;

    fn new(config: Rc<Self::Config>) -> Self;

    /// `None` if the record cannot be read.
    fn replay(&mut self, record: &Record) -> Option<()>;

    /// Clients have not been served for a while, and must not be blamed for their silence.
    fn handle_resumed(&mut self, context: &mut Context<'_>);

    fn next_deadline(&self) -> Option<Instant>;

    fn handle_deadline(&mut self, context: &mut Context<'_>);
}

/// What an operation may look at, and where its records go. They commit together or not at all.
pub struct Context<'a> {
    pub(crate) io: &'a Io,
    pub(crate) image: Arc<Image>,
    batch: BatchBuilder,
    pub(crate) leader: &'a Leader,
}

impl Context<'_> {
    /// The records so far need not commit together with those that follow.
    pub(crate) fn allow_a_break(&mut self) {
        if self.batch.uncompressed_len() >= BATCH_BYTES {
            self.append();
        }
    }

    pub(crate) fn push(&mut self, key: &[u8], value: Option<&[u8]>) {
        if self.batch.uncompressed_len() >= MAX_BATCH_BYTES {
            self.append();
        }
        self.batch.push(self.io.wall_clock(), Some(key), value, &[]);
    }

    fn append(&mut self) {
        let batch = std::mem::replace(&mut self.batch, BatchBuilder::new(Compression::None));
        if batch.record_count() > 0 {
            self.leader.append_own(batch);
        }
    }
}

/// One shard's.
pub struct Coordinators<M: Machine> {
    io: Io,
    replicas: Rc<Replicas>,
    config: Rc<M::Config>,
    commit_timeout: Duration,
    running: RefCell<BTreeMap<PartitionId, Running<M>>>,
}

struct Running<M> {
    coordinator: Rc<Coordinator<M>>,
    _flow: Flow,
}

/// Where Kafka keeps a key, by Java's hash of a string. Tools that read the topic rely on it.
pub fn partition_of(key: &str, partitions: usize) -> i32 {
    let mix = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    key.encode_utf16().fold(0, mix).checked_abs().unwrap_or(0) % partitions as i32
}

impl<M: Machine> Coordinators<M> {
    pub fn start(
        io: &Io,
        replicas: &Rc<Replicas>,
        config: M::Config,
        commit_timeout: Duration,
    ) -> Rc<Coordinators<M>> {
        let (replicas, config, running) = (replicas.clone(), Rc::new(config), RefCell::default());
        let all =
            Rc::new(Coordinators { io: io.clone(), replicas, config, commit_timeout, running });
        io.spawn(all.clone().follow_roles());
        all
    }

    pub fn get(&self, partition: PartitionId) -> Result<Rc<Coordinator<M>>, ErrorCode> {
        let leader = self.replicas.get(partition).and_then(|replica| replica.leader().ok());
        let leader = leader.ok_or(ErrorCode::NotCoordinator)?;
        let mut running = self.running.borrow_mut();
        if let Some(current) = running.get(&partition).filter(|it| !it.coordinator.is_deposed()) {
            return Ok(current.coordinator.clone());
        }
        let coordinator = Coordinator::new(leader, self.commit_timeout);
        let _flow = self.io.spawn_owned(coordinator.clone().run(self.config.clone()));
        let old = running.insert(partition, Running { coordinator: coordinator.clone(), _flow });
        old.inspect(|old| old.coordinator.wake_if_deposed());
        Ok(coordinator)
    }

    pub fn all(&self) -> Vec<Rc<Coordinator<M>>> {
        let image = self.replicas.image();
        let partitions = image.topic(M::TOPIC).into_iter().flat_map(|it| it.numbered_partitions());
        partitions.filter_map(|(partition, _)| self.get(partition).ok()).collect()
    }

    /// A machine starts before anyone asks for it, since its timers must run.
    async fn follow_roles(self: Rc<Self>) {
        loop {
            self.running.borrow_mut().retain(|_, running| {
                running.coordinator.wake_if_deposed();
                !running.coordinator.is_deposed()
            });
            self.all();
            self.replicas.roles_changed().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_where_javas_hash_puts_it() {
        // Their hashes are 3556498, and the least integer, which has no absolute value.
        assert_eq!(partition_of("test", 50), 48);
        assert_eq!(partition_of("polygenelubricants", 50), 0);
    }
}

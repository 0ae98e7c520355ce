//! What every scenario begins with: a node that serves, and clients of it.

use std::ops::Range;
use std::time::Duration;

use ottla_client::ProducerConfig;
use ottla_sim::history::{Description, Partition, Topic};
use ottla_sim::{Node, Operator, Reader, Shape, World, Writer, simulate};
use tracing::Level;

pub(crate) const TOPIC: Topic = Topic { number: 0, generation: 0 };

pub(crate) struct Stage {
    pub(crate) world: World,
    pub(crate) node: Node,
    pub(crate) operator: Operator,
    pub(crate) writer: Writer,
}

/// Plays a story under a few seeds. Each run ends with a full read, and its history is judged.
pub(crate) fn play(shape: Shape, story: impl AsyncFn(&mut Stage) + Copy + Send + 'static) {
    play_seeds(0..4, shape, story);
}

pub(crate) fn play_seeds(
    seeds: Range<u64>,
    shape: Shape,
    story: impl AsyncFn(&mut Stage) + Clone + Send + 'static,
) {
    for seed in seeds {
        let (shape, story) = (shape.clone(), story.clone());
        judge(seed, async move |world| {
            let mut stage = Stage::set(world, shape).await;
            story(&mut stage).await;
            stage.operator.settle().await;
        });
    }
}

/// Runs a story under one seed, and panics with its timeline at a violation.
pub(crate) fn judge<F: Future<Output = ()> + 'static>(
    seed: u64,
    story: impl FnOnce(World) -> F + Send + 'static,
) {
    let report = simulate(seed, Some(Level::DEBUG), story);
    if let Some(violation) = report.violation {
        panic!("{}\n\nseed {seed} failed:\n{violation}", report.timeline.join("\n"));
    }
}

pub(crate) fn describe(partitions: i32, settings: &[(&str, &str)]) -> Description {
    let settings = settings.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    Description { partitions, settings: settings.collect() }
}

/// Flips a bit in the first segment of the first partition, this many tenths of the way through.
pub(crate) fn rot(node: &Node, tenths: usize) {
    let segment = node.segments(partition(0)).remove(0);
    let mut disk = node.disk();
    let len = disk.contents(&segment).unwrap().len();
    disk.flip_bit(&segment, len * tenths / 10);
}

pub(crate) fn partition(index: i32) -> Partition {
    Partition { topic: TOPIC, index }
}

impl Stage {
    async fn set(world: World, shape: Shape) -> Stage {
        let node = world.add_node(shape);
        world.start(&node);
        node.serving().await;
        let config = ProducerConfig {
            delivery_timeout: Duration::from_secs(10),
            create_topics: false,
            ..ProducerConfig::default()
        };
        let writer = Writer::connect(&world, config).await;
        Stage { operator: Operator::new(&world), writer, world, node }
    }

    pub(crate) async fn create_topic(&self, partitions: i32, settings: &[(&str, &str)]) {
        self.operator.create(TOPIC, describe(partitions, settings)).await;
    }

    /// Writes records of 300 bytes, a batch each. All of them must be acknowledged.
    pub(crate) async fn write(&mut self, partition: Partition, records: usize) {
        for _ in 0..records {
            self.writer.write(partition, 300).await.unwrap();
        }
    }

    pub(crate) async fn start(&self) {
        self.world.start(&self.node);
        self.node.serving().await;
    }

    pub(crate) async fn reader(&self) -> Reader {
        Reader::connect(&self.world).await
    }
}

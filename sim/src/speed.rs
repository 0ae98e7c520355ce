//! How fast simulated time passes for a healthy cluster under a steady load.

use std::time::{Duration, Instant};

use madsim::task::spawn_local;
use madsim::time::sleep;
use ottla_client::{ConsumerConfig, ProducerConfig};
use ottla_wire::Offset;

use crate::history::{Description, Partition, Topic};
use crate::{Membership, Operator, Reader, Shape, World, Writer, simulate};

const PARTITION: Partition = Partition { topic: Topic { number: 0, generation: 0 }, index: 0 };
const RECORD_BYTES: usize = 100;

/// Simulated seconds in each real one, on one core and with every check on. Three nodes at the
/// default timeouts replicate one producer's records, which one consumer follows.
pub fn measure_speed(records_per_second: u32, duration: Duration) -> Result<f64, String> {
    let began = Instant::now();
    let report = simulate(0, None, move |world| carry_load(world, records_per_second, duration));
    let speed = report.simulated.div_duration_f64(began.elapsed());
    report.violation.map_or(Ok(speed), Err)
}

async fn carry_load(world: World, records_per_second: u32, duration: Duration) {
    let shape = Shape {
        shards: 1,
        journal_bytes: 1 << 20,
        memory_bytes: 16 << 20,
        retention_check_ms: 300_000,
        membership: Some(Membership::one_of_three()),
        ..Shape::default()
    };
    let nodes = [(); 3].map(|()| world.add_node(shape.clone()));
    nodes.iter().for_each(|node| world.start(node));
    world.at_rest().await;
    let description = Description { partitions: 1, settings: Default::default() };
    Operator::new(&world).create(PARTITION.topic, description).await;

    let reader = Reader::connect(&world).await;
    let mut session = reader.consume(ConsumerConfig::default(), &[(PARTITION, Offset(0))]);
    let records = records_per_second as usize * duration.as_secs() as usize;
    let reading = spawn_local(async move {
        let mut read = 0;
        while read < records {
            read += session.poll().await.expect("a healthy cluster serves");
        }
    });
    let mut writer = Writer::connect(&world, ProducerConfig::default()).await;
    let whole = sleep(duration);
    for _ in 0..records {
        writer.send(PARTITION, RECORD_BYTES).await;
        sleep(Duration::from_secs(1) / records_per_second).await;
    }
    reading.await.expect("nothing cancels the consumer");
    whole.await;
}

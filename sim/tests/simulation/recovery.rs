//! Whatever is appended, wherever the crash falls and whichever sectors survive it, recovery
//! keeps all that was acknowledged and nothing that was not sent. A failure shrinks to a short
//! script, which a seed of the swarm cannot.

use ottla_sim::Shape;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::stage::{Stage, partition, play_seeds};

const PARTITIONS: i32 = 3;

/// From one start of the node to the next.
#[derive(Clone, Debug)]
struct Life {
    appends: Vec<Append>,
    /// Each is the number of changes to the disk before it, and whether the power goes too. All
    /// but the first fall during recovery.
    crashes: Vec<(u64, bool)>,
    shards_after: usize,
}

#[derive(Clone, Copy, Debug)]
struct Append {
    partition: i32,
    len: usize,
    is_awaited: bool,
}

fn life() -> impl Strategy<Value = Life> {
    let append = (0..PARTITIONS, prop_oneof![20..400usize, 400..4000usize], any::<bool>())
        .prop_map(|(partition, len, is_awaited)| Append { partition, len, is_awaited });
    let loses_power = || prop::bool::weighted(0.8);
    (vec(append, 1..25), (0..8u64, loses_power()), vec((1..60u64, loses_power()), 0..3), 1..=3usize)
        .prop_map(|(appends, first, later, shards_after)| Life {
            appends,
            crashes: [vec![first], later].concat(),
            shards_after,
        })
}

async fn live(stage: &mut Stage, life: &Life) {
    let mut outcomes = Vec::new();
    for append in &life.appends {
        let outcome = stage.writer.send(partition(append.partition), append.len).await;
        match append.is_awaited {
            true => _ = outcome.await.unwrap().unwrap(),
            false => outcomes.push(outcome),
        }
    }
    stage.node.set_shards(life.shards_after);
    for (changes, loses_power) in &life.crashes {
        stage.node.disk_changes(*changes).await;
        if *loses_power {
            stage.node.cut_power()
        } else {
            stage.node.kill()
        }
        stage.world.start(&stage.node);
    }
    for outcome in outcomes {
        outcome.await.unwrap().unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The seed decides the order of the operations in flight, and the fate of each sector.
    #[test]
    fn recovery_keeps_what_was_acknowledged(
        lives in vec(life(), 1..4),
        segment_bytes in 20_000..60_000u32,
        seed in 0..u64::MAX,
    ) {
        let shape = Shape { journal_bytes: 16 << 10, ..Shape::default() };
        play_seeds(seed..seed + 1, shape, async move |stage| {
            let segment_bytes = segment_bytes.to_string();
            let settings = [("internal.segment.bytes", &*segment_bytes), ("segment.ms", "100")];
            stage.create_topic(PARTITIONS, &settings).await;
            for life in &lives {
                live(stage, life).await;
            }
        });
    }
}

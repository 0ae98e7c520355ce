use ottla_client::{Error, ErrorCode, Offset};
use ottla_sim::history::Target;
use ottla_sim::{Shape, Status, until};

use crate::stage::{Stage, TOPIC, judge, partition, play, rot};

async fn read_error(stage: &Stage) -> Error {
    stage.reader().await.read_all(partition(0)).await.unwrap_err()
}

#[test]
fn a_read_that_meets_a_flipped_bit_gets_an_error_and_no_damaged_bytes() {
    for tenths in [0, 5, 9] {
        play(Shape::default(), async move |stage| {
            stage.create_topic(1, &[("internal.segment.bytes", "2000")]).await;
            stage.write(partition(0), 12).await;
            stage.node.stop().await;
            stage.start().await;
            rot(&stage.node, tenths);
            let error = read_error(stage).await;
            assert_eq!(error.code(), Some(ErrorCode::CorruptMessage), "{error}");
            stage.operator.delete(TOPIC).await;
        });
    }
}

#[test]
fn a_node_whose_newest_metadata_is_gone_does_not_fall_back_on_an_older_file() {
    for seed in 0..8 {
        judge(seed, async |world| {
            let node = world.add_node(Shape::default());
            world.start(&node);
            node.serving().await;
            node.kill();
            world.start(&node);
            node.serving().await;
            node.cut_power();

            let paths = node.disk().paths().into_iter();
            let newest = paths.filter(|path| path.to_string_lossy().contains("/quorum-")).max();
            node.disk().remove(&newest.unwrap());
            node.declare_damage();
            world.start(&node);
            until(|| node.status() != Status::Starting).await;
            assert!(matches!(node.status(), Status::Failed(why) if why.contains("is missing")));
        });
    }
}

#[test]
fn a_log_that_has_lost_every_record_has_no_greatest_timestamp() {
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[]).await;
        stage.write(partition(0), 3).await;
        stage.node.stop().await;
        let segment = stage.node.segments(partition(0)).remove(0);
        stage.node.disk().remove(&segment);
        stage.world.accept_loss(&stage.node, partition(0), Offset(0)..Offset(3));
        stage.start().await;
        stage.reader().await.search(partition(0), Target::Greatest).await.unwrap();
        stage.write(partition(0), 1).await;
    });
}

#[test]
fn a_damaged_checkpoint_whose_loss_was_accepted_does_not_come_back_with_a_power_cut() {
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[]).await;
        stage.node.stop().await;
        let paths = stage.node.disk().paths();
        let checkpoint = paths.iter().find(|path| path.ends_with("1.checkpoint")).unwrap();
        stage.node.disk().flip_bit(checkpoint, 20);
        stage.node.accept_loss();
        stage.start().await;
        stage.node.cut_power();
        stage.start().await;
        stage.write(partition(0), 1).await;
    });
}

#[test]
fn replaying_the_journal_does_not_hide_that_a_segment_was_cut_short() {
    play(Shape { journal_bytes: 1 << 20, ..Shape::default() }, async |stage| {
        stage.create_topic(1, &[]).await;
        stage.write(partition(0), 3).await;
        stage.node.stop().await;
        stage.start().await;
        stage.write(partition(0), 1).await;
        stage.node.kill();
        let segment = stage.node.segments(partition(0)).remove(0);
        stage.node.disk().shorten(&segment, 400);
        stage.world.accept_loss(&stage.node, partition(0), Offset(1)..Offset(4));
        stage.start().await;
        assert_eq!(stage.world.times_reached("log salvaged"), 1);
        stage.write(partition(0), 1).await;
    });
}

#[test]
fn damage_that_start_up_finds_keeps_a_partition_offline_until_the_loss_is_accepted() {
    // The journal is too large to fill, so no checkpoint spares recovery from checking these.
    play(Shape { journal_bytes: 1 << 20, ..Shape::default() }, async |stage| {
        stage.create_topic(2, &[]).await;
        for _ in 0..3 {
            stage.writer.write(partition(0), 70_000).await.unwrap();
        }
        // This round of the journal also says how far the first partition synced itself.
        stage.write(partition(1), 1).await;
        stage.write(partition(0), 1).await;
        stage.node.cut_power();
        rot(&stage.node, 5);

        for _ in 0..2 {
            stage.start().await;
            read_error(stage).await;
            assert!(stage.writer.write(partition(0), 100).await.is_err());
            stage.write(partition(1), 1).await;
            stage.node.stop().await;
        }

        stage.world.accept_loss(&stage.node, partition(0), Offset(1)..Offset(4));
        stage.world.start(&stage.node);
        stage.node.serving().await;
        let next = stage.writer.write(partition(0), 100).await.unwrap();
        assert_eq!(next.offset, Some(Offset(4)), "the offsets of what was lost stay unused");
        assert_eq!(stage.reader().await.read_all(partition(0)).await, Ok(2));
    });
}

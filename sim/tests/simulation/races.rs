use std::time::Duration;

use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use madsim::time::sleep;
use ottla_sim::history::Target;
use ottla_sim::{Shape, Weather};
use ottla_wire::{
    BatchBuilder, Compression, ErrorCode, Offset, ProducerEpoch, ProducerId, ProducerStamp,
    Timestamp,
};

use crate::stage::{Stage, TOPIC, partition, play, play_seeds};

/// Sends a batch as a producer that the broker has not heard of, and gives the error.
async fn produce_as_stranger(stage: &Stage, base_sequence: i32) -> Option<ErrorCode> {
    let admin = stage.world.client().await.admin();
    let stamp = ProducerStamp { id: ProducerId(777), epoch: ProducerEpoch(0), base_sequence };
    let mut batch = BatchBuilder::new(Compression::None);
    batch.push(Timestamp(1), None, None, &[]);
    let data = PartitionProduceData::default().with_records(Some(batch.finish(Some(stamp))));
    let topic = TopicProduceData::default()
        .with_topic_id(admin.describe_topic(&TOPIC.name()).await.unwrap().id.0)
        .with_partition_data(vec![data]);
    let request = ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]);
    let reply = admin.send_raw(None, &request).await.unwrap();
    ErrorCode::try_from_code(reply.responses[0].partition_responses[0].error_code)
}

#[test]
fn a_batch_does_not_overtake_one_that_an_empty_partition_refused_when_another_producer_writes() {
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[]).await;
        let out_of_order = Some(ErrorCode::OutOfOrderSequenceNumber);
        assert_eq!(produce_as_stranger(stage, 5).await, out_of_order);
        stage.write(partition(0), 1).await;
        assert_eq!(produce_as_stranger(stage, 6).await, out_of_order);
    });
}

#[test]
fn a_search_for_the_greatest_time_outlives_the_deletion_of_the_segment_that_had_it() {
    play_seeds(0..12, Shape::default(), async |stage| {
        let settings =
            [("internal.segment.bytes", "500"), ("message.timestamp.type", "LogAppendTime")];
        stage.create_topic(1, &settings).await;
        for skew_ms in [60_000, 0] {
            stage.node.skew_clock(skew_ms);
            stage.write(partition(0), 1).await;
        }
        stage.node.stop().await;
        stage.start().await;
        let reader = stage.reader().await;
        reader.latest(partition(0)).await.unwrap();

        stage.node.set_weather(Weather { slow_disk: 1.0, ..Weather::CALM });
        let delete = async {
            sleep(Duration::from_millis(25)).await;
            stage.node.set_weather(Weather::CALM);
            stage.operator.delete_records(partition(0), Offset(1)).await.unwrap();
        };
        let (searched, ()) =
            futures_util::join!(reader.search(partition(0), Target::Greatest), delete);
        searched.unwrap();
    });
}

#[test]
fn retention_may_come_due_on_one_shard_while_another_is_still_starting() {
    play(Shape { shards: 4, retention_check_ms: 1, ..Shape::default() }, async |stage| {
        stage.create_topic(4, &[("retention.ms", "60000")]).await;
        for index in 0..4 {
            stage.write(partition(index), 1).await;
        }
        stage.node.stop().await;
        stage.node.skew_clock(100_000);
        stage.node.set_weather(Weather { sibling_delay: 1.0, ..Weather::CALM });
        stage.start().await;
    });
}

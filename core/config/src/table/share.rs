//! Broker settings for share groups and the Streams group protocol.

use super::reasons::*;
use crate::setting::*;

pub(super) const SETTINGS: &[Setting] = &[
    boolean("errors.deadletterqueue.auto.create.topics.enable")
        .default("false")
        .live()
        .unused(SHARE),
    string("errors.deadletterqueue.topic.name.prefix").default("dlq.").live().unused(SHARE),
    int("group.share.assignment.interval.ms").default("1000").min(0).live().unused(SHARE),
    boolean("group.share.assignor.offload.enable").default("true").internal().live().unused(SHARE),
    list("group.share.assignors").default("simple").unused(SHARE),
    int("group.share.delivery.count.limit").default("5").range(2, 10).unused(SHARE),
    string("group.share.dlq.manager.class.name")
        .default("org.apache.kafka.server.share.dlq.DefaultShareGroupDLQManager")
        .internal()
        .unused(SHARE),
    int("group.share.heartbeat.interval.ms").default("5000").min(1).unused(SHARE),
    int("group.share.initialize.retry.interval.ms")
        .default("30000")
        .min(1)
        .internal()
        .unused(SHARE),
    int("group.share.max.assignment.interval.ms").default("15000").min(0).unused(SHARE),
    int("group.share.max.delivery.count.limit").default("10").range(5, 25).unused(SHARE),
    int("group.share.max.heartbeat.interval.ms").default("15000").min(1).unused(SHARE),
    int("group.share.max.partition.max.record.locks")
        .default("4000")
        .range(2000, 10000)
        .unused(SHARE),
    int("group.share.max.record.lock.duration.ms")
        .default("60000")
        .range(30000, 3_600_000)
        .unused(SHARE),
    int("group.share.max.session.timeout.ms").default("60000").min(1).unused(SHARE),
    int("group.share.max.share.sessions").default("2000").min(1).unused(SHARE),
    int("group.share.max.size").default("200").range(1, 1000).unused(SHARE),
    int("group.share.min.assignment.interval.ms").default("0").min(0).unused(SHARE),
    int("group.share.min.delivery.count.limit").default("2").range(2, 5).unused(SHARE),
    int("group.share.min.heartbeat.interval.ms").default("5000").min(1).unused(SHARE),
    int("group.share.min.partition.max.record.locks").default("100").range(100, 2000).unused(SHARE),
    int("group.share.min.record.lock.duration.ms")
        .default("15000")
        .range(1000, 30000)
        .unused(SHARE),
    int("group.share.min.session.timeout.ms").default("45000").min(1).unused(SHARE),
    int("group.share.partition.max.record.locks").default("2000").range(100, 10000).unused(SHARE),
    string("group.share.persister.class.name")
        .default("org.apache.kafka.server.share.persister.DefaultStatePersister")
        .internal()
        .unused(SHARE),
    int("group.share.record.lock.duration.ms")
        .default("30000")
        .range(1000, 3_600_000)
        .unused(SHARE),
    int("group.share.session.timeout.ms").default("45000").min(1).unused(SHARE),
    long("group.streams.acceptable.recovery.lag").default("10000").min(0).internal().unused(SHARE),
    int("group.streams.assignment.interval.ms").default("1000").min(0).live().unused(SHARE),
    boolean("group.streams.assignor.offload.enable")
        .default("true")
        .internal()
        .live()
        .unused(SHARE),
    list("group.streams.assignors").default("sticky").unused(SHARE),
    int("group.streams.heartbeat.interval.ms").default("5000").min(1).unused(SHARE),
    int("group.streams.initial.rebalance.delay.ms").default("3000").min(0).unused(SHARE),
    int("group.streams.max.assignment.interval.ms").default("15000").min(0).unused(SHARE),
    int("group.streams.max.heartbeat.interval.ms").default("15000").min(1).unused(SHARE),
    int("group.streams.max.session.timeout.ms").default("60000").min(1).unused(SHARE),
    int("group.streams.max.size").default(INT_MAX).min(1).unused(SHARE),
    int("group.streams.max.standby.replicas").default("2").min(0).unused(SHARE),
    int("group.streams.max.warmup.replicas").default("20").min(0).internal().unused(SHARE),
    int("group.streams.min.assignment.interval.ms").default("0").min(0).unused(SHARE),
    int("group.streams.min.heartbeat.interval.ms").default("5000").min(1).unused(SHARE),
    int("group.streams.min.session.timeout.ms").default("45000").min(1).unused(SHARE),
    int("group.streams.min.task.offset.interval.ms")
        .default("15000")
        .min(1)
        .internal()
        .unused(SHARE),
    int("group.streams.num.standby.replicas").default("0").min(0).unused(SHARE),
    int("group.streams.num.warmup.replicas").default("2").min(0).internal().unused(SHARE),
    list("group.streams.rack.aware.assignment.tags").default("").unused(SHARE),
    int("group.streams.session.timeout.ms").default("45000").min(1).unused(SHARE),
    int("group.streams.task.offset.interval.ms").default("60000").min(1).internal().unused(SHARE),
    class("group.streams.topology.description.plugin.class").unused(SHARE),
    int("share.coordinator.append.linger.ms").default("-1").min(-1).unused(SHARE),
    int("share.coordinator.cached.buffer.max.bytes")
        .default("1048588")
        .min(524_288)
        .live()
        .unused(SHARE),
    int("share.coordinator.cold.partition.snapshot.interval.ms")
        .default("300000")
        .min(1)
        .internal()
        .unused(SHARE),
    int("share.coordinator.load.buffer.size").default("5242880").min(1).unused(SHARE),
    int("share.coordinator.snapshot.update.records.per.snapshot")
        .default("500")
        .range(0, 500)
        .unused(SHARE),
    int("share.coordinator.state.topic.compression.codec").default("0").unused(SHARE),
    short("share.coordinator.state.topic.min.isr").default("2").min(1).unused(SHARE),
    int("share.coordinator.state.topic.num.partitions").default("50").min(1).unused(SHARE),
    int("share.coordinator.state.topic.prune.interval.ms")
        .default("300000")
        .min(1)
        .internal()
        .unused(SHARE),
    short("share.coordinator.state.topic.replication.factor").default("3").min(1).unused(SHARE),
    int("share.coordinator.state.topic.segment.bytes").default("104857600").min(1).unused(SHARE),
    int("share.coordinator.threads").default("1").min(1).unused(SHARE),
    int("share.coordinator.write.timeout.ms").default("5000").min(1).unused(SHARE),
    int("share.fetch.purgatory.purge.interval.requests").default("1000").unused(SHARE),
];

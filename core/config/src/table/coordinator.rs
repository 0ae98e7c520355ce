//! Broker settings for consumer groups and transactions.

use super::reasons::*;
use crate::setting::*;

pub(super) const SETTINGS: &[Setting] = &[
    int("add.partitions.to.txn.retry.backoff.max.ms").default("100").min(0).unused(TRANSACTIONS),
    int("add.partitions.to.txn.retry.backoff.ms").default("20").min(1).unused(TRANSACTIONS),
    int("group.consumer.assignment.interval.ms").default("1000").min(0).live().honoured("The least time between two assignments of one consumer group."),
    boolean("group.consumer.assignor.offload.enable")
        .default("true")
        .internal()
        .live()
        .unused(GROUPS),
    list("group.consumer.assignors").default("uniform,range").honoured("The assignors that members of consumer groups may ask for. The first is the default."),
    int("group.consumer.heartbeat.interval.ms").default("5000").min(1).honoured("How often a member of a consumer group sends a heartbeat."),
    int("group.consumer.max.assignment.interval.ms").default("15000").min(0).honoured("The greatest `consumer.assignment.interval.ms` that a group may be given."),
    int("group.consumer.max.heartbeat.interval.ms").default("15000").min(1).honoured("The greatest `consumer.heartbeat.interval.ms` that a group may be given."),
    int("group.consumer.max.session.timeout.ms").default("60000").min(1).honoured("The greatest `consumer.session.timeout.ms` that a group may be given."),
    int("group.consumer.max.size").default(INT_MAX).min(1).honoured("The most members of a consumer group."),
    string("group.consumer.migration.policy")
        .default("bidirectional")
        .allow(Allowed::AnyCaseOf(&["disabled", "downgrade", "upgrade", "bidirectional"]))
        .honoured("In which directions a group with members may change its protocol."),
    int("group.consumer.min.assignment.interval.ms").default("0").min(0).honoured("The least `consumer.assignment.interval.ms` that a group may be given."),
    int("group.consumer.min.heartbeat.interval.ms").default("5000").min(1).honoured("The least `consumer.heartbeat.interval.ms` that a group may be given."),
    int("group.consumer.min.session.timeout.ms").default("45000").min(1).honoured("The least `consumer.session.timeout.ms` that a group may be given."),
    int("group.consumer.regex.refresh.interval.ms")
        .default("600000")
        .min(10000)
        .internal()
        .unused(GROUPS),
    int("group.consumer.session.timeout.ms").default("45000").min(1).honoured("How long a member of a consumer group may be silent."),
    int("group.coordinator.append.linger.ms").default("-1").min(-1).unused(GROUPS),
    int("group.coordinator.cached.buffer.max.bytes")
        .default("1048588")
        .min(524_288)
        .live()
        .unused(GROUPS),
    list("group.coordinator.rebalance.protocols")
        .default("classic,consumer,streams")
        .one_of(&["consumer", "classic", "share", "streams"])
        .unused(GROUPS),
    int("group.initial.rebalance.delay.ms").default("3000").honoured("How long an empty classic group waits for more members before it assigns."),
    int("group.max.session.timeout.ms").default("1800000").honoured("The longest session that a member of a classic group may ask for."),
    int("group.max.size").default(INT_MAX).min(1).honoured("The most members of a classic group."),
    int("group.min.session.timeout.ms").default("6000").honoured("The shortest session that a member of a classic group may ask for."),
    int("offset.metadata.max.bytes").default("4096").honoured("The longest text that goes with a committed offset."),
    int("offsets.commit.timeout.ms").default("5000").min(1).honoured("How long a coordinator waits for its records to be committed."),
    int("offsets.load.buffer.size").default("5242880").min(1).unused(GROUPS),
    long("offsets.retention.check.interval.ms").default("600000").min(1).honoured("How often expired offsets are removed."),
    int("offsets.retention.minutes").default("10080").min(1).honoured("How long an offset is kept after both its commit and the last member's leaving."),
    int("offsets.topic.compression.codec").default("0").unused(GROUPS),
    int("offsets.topic.num.partitions").default("50").min(1).honoured("The partitions that `__consumer_offsets` is created with."),
    short("offsets.topic.replication.factor").default("3").min(1).honoured("The replicas that it is created with. Unset, or above the number of brokers, it is automatic."),
    int("offsets.topic.segment.bytes").default("104857600").min(1).honoured("The `segment.bytes` that it is created with."),
    int("transaction.abort.timed.out.transaction.cleanup.interval.ms")
        .default("10000")
        .min(1)
        .unused(TRANSACTIONS),
    int("transaction.max.timeout.ms").default("900000").min(1).unused(TRANSACTIONS),
    boolean("transaction.partition.verification.enable")
        .default("true")
        .live()
        .unused(TRANSACTIONS),
    int("transaction.remove.expired.transaction.cleanup.interval.ms")
        .default("3600000")
        .min(1)
        .unused(TRANSACTIONS),
    int("transaction.state.log.load.buffer.size").default("5242880").min(1).unused(TRANSACTIONS),
    int("transaction.state.log.min.isr").default("2").min(1).unused(TRANSACTIONS),
    int("transaction.state.log.num.partitions").default("50").min(1).unused(TRANSACTIONS),
    short("transaction.state.log.replication.factor").default("3").min(1).unused(TRANSACTIONS),
    int("transaction.state.log.segment.bytes").default("104857600").min(1).unused(TRANSACTIONS),
    boolean("transaction.two.phase.commit.enable").default("false").unused(TRANSACTIONS),
    int("transactional.id.expiration.ms").default("604800000").min(1).unused(TRANSACTIONS),
];

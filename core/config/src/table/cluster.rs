//! Broker settings for the metadata quorum, topic creation and replication.

use super::reasons::*;
use crate::setting::*;

pub(super) const SETTINGS: &[Setting] = &[
    boolean("auto.create.topics.enable")
        .default("true")
        .honoured("Whether a client's Metadata request may create a topic that does not exist."),
    list("controller.listener.names")
        .honoured("Which listeners belong to the metadata quorum. A lone node does not open them."),
    list("controller.quorum.bootstrap.servers").default("").honoured(
        "Where to find the metadata quorum, as `host:port`. It may name only this node, \
             which then founds a cluster without being asked.",
    ),
    list("controller.quorum.voters").default("").honoured(
        "The members of the metadata quorum, as `id@host:port`. It may name only this node, \
             which then founds a cluster without being asked.",
    ),
    int("default.replication.factor")
        .default("-1")
        .allow(Allowed::PositiveOrMinusOne(i16::MAX as i64))
        .honoured(
            "The replicas of a topic that is created without a count. -1 is automatic: the size \
             of the cluster, at most 3.",
        ),
    boolean("delete.topic.enable").default("true").honoured("Whether topics may be deleted."),
    string("metadata.log.dir").allow(Allowed::NotEmpty).honoured(
        "The directory that holds the metadata log. By default it is the first data \
             directory.",
    ),
    long("metadata.log.max.record.bytes.between.snapshots")
        .default("20971520")
        .min(1)
        .honoured("How much the metadata log grows before a snapshot replaces it."),
    int("min.insync.replicas")
        .default("2")
        .min(1)
        .live()
        .honoured("The default of a topic's `min.insync.replicas`."),
    int("num.partitions")
        .default("1")
        .min(1)
        .honoured("The partitions of a topic that is created without a count."),
    list("process.roles")
        .default("broker,controller")
        .one_of(&["broker", "controller"])
        .honoured("What this node does. It must be `broker,controller`."),
    int("alter.log.dirs.replication.quota.window.num").default("11").min(1).unused(CLUSTER),
    int("alter.log.dirs.replication.quota.window.size.seconds").default("1").min(1).unused(CLUSTER),
    boolean("auto.leader.rebalance.enable").default("true").unused(CLUSTER),
    int("broker.heartbeat.interval.ms").default("2000").unused(CLUSTER),
    int("broker.session.timeout.ms").default("9000").unused(CLUSTER),
    boolean("controlled.shutdown.enable").default("true").unused(CLUSTER),
    int("controller.quorum.append.linger.ms").default("25").min(0).unused(CLUSTER),
    boolean("controller.quorum.auto.join.enable").default("false").unused(CLUSTER),
    int("controller.quorum.election.backoff.max.ms").default("1000").min(0).unused(CLUSTER),
    int("controller.quorum.election.timeout.ms").default("1000").min(0).unused(CLUSTER),
    int("controller.quorum.fetch.max.bytes").default("1048576").min(1).unused(CLUSTER),
    int("controller.quorum.fetch.snapshot.max.bytes").default("1048576").min(1).unused(CLUSTER),
    int("controller.quorum.fetch.timeout.ms").default("2000").min(0).unused(CLUSTER),
    int("controller.quorum.request.timeout.ms").default("2000").min(0).unused(CLUSTER),
    int("controller.quorum.retry.backoff.ms").default("20").min(0).unused(CLUSTER),
    int("controller.socket.timeout.ms").default("30000").unused(CLUSTER),
    long("follower.replication.throttled.rate")
        .default(LONG_MAX)
        .min(0)
        .change(Change::OnlyLive)
        .unused(CLUSTER),
    int("initial.broker.registration.timeout.ms").default("60000").unused(CLUSTER),
    string("inter.broker.listener.name").unused(CLUSTER),
    long("internal.metadata.delete.delay.millis").default("60000").internal().unused(STORAGE),
    int("internal.metadata.log.segment.bytes").internal().unused(STORAGE),
    int("internal.metadata.max.batch.size.in.bytes").default("8388608").internal().unused(STORAGE),
    long("leader.imbalance.check.interval.seconds").default("300").min(1).unused(CLUSTER),
    long("leader.replication.throttled.rate")
        .default(LONG_MAX)
        .min(0)
        .change(Change::OnlyLive)
        .unused(CLUSTER),
    long("metadata.log.max.snapshot.interval.ms").default("3600000").min(0).unused(STORAGE),
    int("metadata.log.segment.bytes").default("1073741824").min(8_388_608).unused(STORAGE),
    long("metadata.log.segment.ms").default("604800000").unused(STORAGE),
    int("metadata.max.idle.interval.ms").default("500").min(0).unused(STORAGE),
    long("metadata.max.retention.bytes").default("104857600").unused(STORAGE),
    long("metadata.max.retention.ms").default("604800000").unused(STORAGE),
    int("num.replica.fetchers").default("1").min(1).live().unused(CLUSTER),
    long("replica.alter.log.dirs.io.max.bytes.per.second")
        .default(LONG_MAX)
        .min(0)
        .change(Change::OnlyLive)
        .unused(CLUSTER),
    int("replica.fetch.backoff.ms").default("1000").min(0).unused(CLUSTER),
    int("replica.fetch.max.bytes").default("1048576").min(0).unused(CLUSTER),
    int("replica.fetch.min.bytes").default("1").unused(CLUSTER),
    int("replica.fetch.response.max.bytes").default("10485760").min(0).unused(CLUSTER),
    int("replica.fetch.wait.max.ms").default("500").unused(CLUSTER),
    long("replica.lag.time.max.ms").default("30000").unused(CLUSTER),
    string("replica.selector.class").unused(CLUSTER),
    int("replica.socket.receive.buffer.bytes").default("65536").unused(CLUSTER),
    int("replica.socket.timeout.ms").default("30000").unused(CLUSTER),
    int("replication.quota.window.num").default("11").min(1).unused(CLUSTER),
    int("replication.quota.window.size.seconds").default("1").min(1).unused(CLUSTER),
    int("request.timeout.ms").default("30000").unused(CLUSTER),
    long("socket.connection.setup.timeout.max.ms").default("30000").unused(CLUSTER),
    long("socket.connection.setup.timeout.ms").default("10000").unused(CLUSTER),
    boolean("unclean.leader.election.enable").default("false").live().unused(CLUSTER),
    long("unclean.leader.election.interval.ms").default("300000").min(1).internal().unused(CLUSTER),
];

//! Broker settings for the metadata quorum, topic creation and replication.

use super::reasons::*;
use crate::setting::*;

pub(crate) const RACK_AWARE_SELECTOR: &str =
    "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const LEADER_SELECTOR: &str = "org.apache.kafka.common.replica.LeaderSelector";

pub(super) const SETTINGS: &[Setting] = &[
    boolean("auto.create.topics.enable")
        .default("true")
        .honoured("Whether a client's Metadata request may create a topic that does not exist."),
    boolean("auto.leader.rebalance.enable")
        .default("true")
        .honoured("Whether leadership goes back to each partition's preferred replica by itself."),
    int("broker.heartbeat.interval.ms")
        .default("200")
        .min(1)
        .honoured("How often a broker tells the controller that it is alive."),
    int("broker.session.timeout.ms").default("2000").min(1).honoured(
        "How long a broker may be silent before its partitions get other leaders. It must be \
         at least twice `broker.heartbeat.interval.ms`.",
    ),
    boolean("controlled.shutdown.enable").default("true").honoured(
        "Whether a broker that is asked to stop first hands its partitions to other leaders.",
    ),
    list("controller.listener.names").honoured(
        "Which listeners belong to the metadata quorum. Other nodes use the first. A node that \
         has none is reached at its inter-broker listener.",
    ),
    list("controller.quorum.bootstrap.servers").default("").honoured(
        "Where to find the metadata quorum, as `host:port`, when `controller.quorum.voters` is \
         not set. If all of these nodes are blank, they found a cluster.",
    ),
    int("controller.quorum.election.timeout.ms").default("1000").min(10).honoured(
        "How long a voter goes without word from the controller before it stands for election.",
    ),
    list("controller.quorum.voters").default("").honoured(
        "The nodes that found the metadata quorum, as `id@host:port`, and at which others find \
         it. If it is set, a controller must be in it, and any other node must not.",
    ),
    int("default.replication.factor")
        .default("-1")
        .allow(Allowed::PositiveOrMinusOne(i16::MAX as i64))
        .honoured(
            "The replicas of a topic that is created without a count. -1 is automatic: the size \
             of the cluster, at most 3.",
        ),
    boolean("delete.topic.enable").default("true").honoured("Whether topics may be deleted."),
    long("follower.replication.throttled.rate")
        .default(LONG_MAX)
        .min(0)
        .change(Change::OnlyLive)
        .honoured(
            "The most bytes a second that this broker takes for the replicas in topics' \
             `follower.replication.throttled.replicas`.",
        ),
    string("inter.broker.listener.name").allow(Allowed::NotEmpty).honoured(
        "The listener at which other brokers reach this one. By default it is `PLAINTEXT`, or \
         else the first listener for clients.",
    ),
    long("leader.imbalance.check.interval.seconds")
        .default("300")
        .min(1)
        .honoured("How often `auto.leader.rebalance.enable` acts."),
    long("leader.replication.throttled.rate")
        .default(LONG_MAX)
        .min(0)
        .change(Change::OnlyLive)
        .honoured(
            "The most bytes a second that this broker sends from the replicas in topics' \
             `leader.replication.throttled.replicas`.",
        ),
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
        .honoured("A broker holds partitions, and a controller may vote in the metadata quorum."),
    long("replica.alter.log.dirs.io.max.bytes.per.second")
        .default(LONG_MAX)
        .min(0)
        .change(Change::OnlyLive)
        .honoured(
            "The most bytes a second that a broker copies to move replicas between its `log.dirs`.",
        ),
    long("replica.lag.time.max.ms")
        .default("10000")
        .min(1)
        .honoured("How long a follower may stay behind its leader before it leaves the ISR."),
    string("replica.selector.class").one_of(&[RACK_AWARE_SELECTOR, LEADER_SELECTOR]).honoured(
        "With `RackAwareReplicaSelector`, a consumer that sets `client.rack` reads from a \
         replica in that rack. Otherwise it reads from the leader.",
    ),
    boolean("unclean.leader.election.enable")
        .default("false")
        .live()
        .honoured("The default of a topic's `unclean.leader.election.enable`."),
    int("alter.log.dirs.replication.quota.window.num").default("11").min(1).unused(RATES),
    int("alter.log.dirs.replication.quota.window.size.seconds").default("1").min(1).unused(RATES),
    int("controller.quorum.append.linger.ms").default("25").min(0).unused(QUORUM),
    boolean("controller.quorum.auto.join.enable").default("false").unused(ALWAYS_JOINS),
    int("controller.quorum.election.backoff.max.ms").default("1000").min(0).unused(QUORUM),
    int("controller.quorum.fetch.max.bytes").default("1048576").min(1).unused(QUORUM),
    int("controller.quorum.fetch.snapshot.max.bytes").default("1048576").min(1).unused(QUORUM),
    int("controller.quorum.fetch.timeout.ms").default("2000").min(0).unused(QUORUM),
    int("controller.quorum.request.timeout.ms").default("2000").min(0).unused(QUORUM),
    int("controller.quorum.retry.backoff.ms").default("20").min(0).unused(QUORUM),
    int("controller.socket.timeout.ms").default("30000").unused(LINKS),
    int("initial.broker.registration.timeout.ms").default("60000").unused(WAITS),
    long("internal.metadata.delete.delay.millis").default("60000").internal().unused(STORAGE),
    int("internal.metadata.log.segment.bytes").internal().unused(STORAGE),
    int("internal.metadata.max.batch.size.in.bytes").default("8388608").internal().unused(STORAGE),
    long("metadata.log.max.snapshot.interval.ms").default("3600000").min(0).unused(STORAGE),
    int("metadata.log.segment.bytes").default("1073741824").min(8_388_608).unused(STORAGE),
    long("metadata.log.segment.ms").default("604800000").unused(STORAGE),
    int("metadata.max.idle.interval.ms").default("500").min(0).unused(STORAGE),
    long("metadata.max.retention.bytes").default("104857600").unused(STORAGE),
    long("metadata.max.retention.ms").default("604800000").unused(STORAGE),
    int("num.replica.fetchers").default("1").min(1).live().unused(STREAMS),
    int("replica.fetch.backoff.ms").default("1000").min(0).unused(STREAMS),
    int("replica.fetch.max.bytes").default("1048576").min(0).unused(STREAMS),
    int("replica.fetch.min.bytes").default("1").unused(STREAMS),
    int("replica.fetch.response.max.bytes").default("10485760").min(0).unused(STREAMS),
    int("replica.fetch.wait.max.ms").default("500").unused(STREAMS),
    int("replica.socket.receive.buffer.bytes").default("65536").unused(LINKS),
    int("replica.socket.timeout.ms").default("30000").unused(LINKS),
    int("replication.quota.window.num").default("11").min(1).unused(RATES),
    int("replication.quota.window.size.seconds").default("1").min(1).unused(RATES),
    int("request.timeout.ms").default("30000").unused(LINKS),
    long("socket.connection.setup.timeout.max.ms").default("30000").unused(LINKS),
    long("socket.connection.setup.timeout.ms").default("10000").unused(LINKS),
    long("unclean.leader.election.interval.ms").default("300000").min(1).internal().unused(ELECTS),
];

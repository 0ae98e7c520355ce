//! Broker settings for the process, its listeners and its requests.

use super::reasons::*;
use crate::setting::*;

pub(crate) const MIN_MEMORY_BYTES: i64 = 64 * 1024;

pub(super) const SETTINGS: &[Setting] = &[
    list("advertised.listeners").allow(Allowed::NotEmpty).honoured(
        "The address that clients are given for each listener. By default it is the \
             listener's own, with the machine's name in place of every interface.",
    ),
    int("broker.id")
        .default("-1")
        .min(-1)
        .honoured("The older name of `node.id`. If both are set they must agree."),
    string("broker.rack").honoured(
        "The rack or zone that this broker is in. A partition's replicas are spread over racks.",
    ),
    long("connections.max.idle.ms").default("600000").honoured(
        "How long a connection may be silent before it is closed. Zero or less means for \
             ever.",
    ),
    int("fetch.max.bytes")
        .default("57671680")
        .min(1024)
        .honoured("The most record bytes in one Fetch reply, unless its first batch is larger."),
    string("listener.security.protocol.map")
        .default("SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT")
        .per_broker()
        .honoured(
            "The protocol of each listener, as `NAME:PROTOCOL`. Every listener in use must be \
             `PLAINTEXT`.",
        ),
    list("listeners")
        .default("PLAINTEXT://127.0.0.1:9092")
        .allow(Allowed::NotEmpty)
        .per_broker()
        .honoured(
            "Where to accept connections, as `NAME://host:port`. An empty host means every \
             interface, and port 0 any free port.",
        ),
    int("max.incremental.fetch.session.cache.slots")
        .default("1000")
        .min(0)
        .honoured("How many fetch sessions the node keeps."),
    int("max.request.partition.size.limit")
        .default("2000")
        .min(1)
        .honoured("The most partitions in one DescribeTopicPartitions reply."),
    long("memory.budget.bytes").min(MIN_MEMORY_BYTES).origin(Origin::Ottla).honoured(
        "The memory that the whole node may use for buffers and caches. By default, 128 MiB \
             a shard, but at most a quarter of what the machine or its cgroup has.",
    ),
    int("node.id")
        .default("1")
        .min(0)
        .honoured("This node's number in its cluster. The data directories remember it."),
    int("num.shards").range(1, 1024).origin(Origin::Ottla).honoured(
        "How many threads serve clients and partitions. By default, half the cores of the \
             machine or its cgroup, from 1 to 32.",
    ),
    int("socket.request.max.bytes")
        .default("104857600")
        .min(1)
        .honoured("The largest request. A larger one closes its connection."),
    int("background.threads").default("10").min(1).live().unused(JVM),
    long("controller.performance.always.log.threshold.ms")
        .default("2000")
        .min(0)
        .internal()
        .unused(JVM),
    long("controller.performance.sample.period.ms")
        .default("60000")
        .min(100)
        .internal()
        .unused(JVM),
    int("controller.quota.window.num").default("11").min(1).unused(QUOTAS),
    int("controller.quota.window.size.seconds").default("1").min(1).unused(QUOTAS),
    int("delete.records.purgatory.purge.interval.requests").default("1").unused(JVM),
    list("early.start.listeners").unused(JVM),
    int("fetch.purgatory.purge.interval.requests").default("1000").unused(JVM),
    int("group.coordinator.background.threads").default("2").min(1).unused(JVM),
    int("group.coordinator.threads").default("4").min(1).unused(JVM),
    int("kafka.metrics.polling.interval.secs").default("10").min(1).unused(METRICS),
    list("kafka.metrics.reporters").default("").unused(METRICS),
    int("log.cleaner.threads").default("1").min(0).live().unused(JVM),
    long("log.initial.task.delay.ms").default("30000").min(0).internal().unused(JVM),
    int("max.connection.creation.rate").default(INT_MAX).min(0).live().unused(QUOTAS),
    int("max.connections").default(INT_MAX).min(0).live().unused(QUOTAS),
    int("max.connections.per.ip").default(INT_MAX).min(0).live().unused(QUOTAS),
    string("max.connections.per.ip.overrides").default("").live().unused(QUOTAS),
    list("metric.reporters")
        .default("org.apache.kafka.common.metrics.JmxReporter")
        .live()
        .unused(METRICS),
    int("metrics.num.samples").default("2").min(1).unused(METRICS),
    string("metrics.recording.level").default("INFO").unused(METRICS),
    long("metrics.sample.window.ms").default("30000").min(1).unused(METRICS),
    int("num.io.threads").default("8").min(1).live().unused(JVM),
    int("num.network.threads").default("3").min(1).live().unused(JVM),
    int("num.recovery.threads.per.data.dir").default("2").min(1).live().unused(JVM),
    int("num.replica.alter.log.dirs.threads").unused(JVM),
    int("producer.id.expiration.check.interval.ms").default("600000").min(1).internal().unused(JVM),
    int("producer.purgatory.purge.interval.requests").default("1000").unused(JVM),
    long("queued.max.request.bytes").default("-1").unused(JVM),
    int("queued.max.requests").default("500").min(1).unused(JVM),
    int("quota.window.num").default("11").min(1).unused(QUOTAS),
    int("quota.window.size.seconds").default("1").min(1).unused(QUOTAS),
    long("server.max.startup.time.ms").default(LONG_MAX).min(0).internal().unused(JVM),
    int("socket.listen.backlog.size").default("50").min(1).unused(JVM),
    int("socket.receive.buffer.bytes").default("102400").unused(JVM),
    int("socket.send.buffer.bytes").default("102400").unused(JVM),
    int("telemetry.max.bytes").default("1048576").min(1).unused(METRICS),
    boolean("unstable.api.versions.enable").default("false").internal().unused(JVM),
    boolean("unstable.feature.versions.enable").default("false").internal().unused(JVM),
];

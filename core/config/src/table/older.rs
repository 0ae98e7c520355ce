//! Names that are not among Kafka 4.4's broker settings, and yet are found in people's files.

use super::reasons::*;
use crate::setting::*;

/// Every name that starts with this is one of [`ZOOKEEPER`]'s kind.
pub(super) const ZOOKEEPER_PREFIX: &str = "zookeeper.";
pub(super) const ZOOKEEPER: Setting = retired("zookeeper.*");

pub(super) const SETTINGS: &[Setting] = &[
    string("advertised.host.name").origin(Origin::Older).honoured(
        "The host that clients are given for the first listener, when `advertised.listeners` is \
         not set.",
    ),
    int("advertised.port").range(0, 65535).origin(Origin::Older).honoured(
        "The port that clients are given for the first listener, when `advertised.listeners` is \
         not set.",
    ),
    string("host.name")
        .default("127.0.0.1")
        .origin(Origin::Older)
        .honoured("The host to listen on, when `listeners` is not set."),
    int("port")
        .default("9092")
        .range(0, 65535)
        .origin(Origin::Older)
        .honoured("The port to listen on, when `listeners` is not set."),
    // An authorizer reads these two, and `authorizer.class.name` is refused.
    string("allow.everyone.if.no.acl.found").origin(Origin::Older).unused(ACCESS_CONTROL),
    string("super.users").origin(Origin::Older).unused(ACCESS_CONTROL),
    // A client's setting, but whoever gives it to a broker counts on its protection.
    string("security.protocol").default("PLAINTEXT").origin(Origin::Older).refused(SECURITY),
    retired("auto.include.jmx.reporter"),
    retired("broker.id.generation.enable"),
    retired("control.plane.listener.name"),
    retired("controlled.shutdown.max.retries"),
    retired("controlled.shutdown.retry.backoff.ms"),
    retired("controller.message.queue.size"),
    retired("group.coordinator.new.enable"),
    retired("group.share.enable"),
    retired("inter.broker.protocol.version"),
    retired("leader.imbalance.per.broker.percentage"),
    retired("log.cleanup.interval.mins"),
    retired("log.delete.delay.ms"),
    retired("log.message.downconversion.enable"),
    retired("log.message.format.version"),
    retired("log.message.timestamp.difference.max.ms"),
    retired("offsets.commit.required.acks"),
    retired("quota.consumer.default"),
    retired("quota.producer.default"),
    retired("replica.lag.max.messages"),
    retired("reserved.broker.max.id"),
    ZOOKEEPER,
];

const fn retired(name: &'static str) -> Setting {
    string(name).origin(Origin::Older).unused(RETIRED)
}

//! The settings of a node: who it is, where it listens, and what it allows.

use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use kafka_protocol::ResponseError;
use ottla_tests::{
    Connection, Launch, Node, Resource, accepted, refusal, wait, wait_until_removed,
};

use crate::{TOPIC, append, assert_line, node_with_topic};

/// The id, host and port by which the node tells this connection to reach it.
fn advertised(address: &str) -> Result<(i32, String, i32)> {
    let brokers = Connection::open(address)?.metadata(&[])?.brokers;
    let [broker] = &brokers[..] else { anyhow::bail!("expected one broker, not {brokers:?}") };
    Ok((broker.node_id.0, broker.host.to_string(), broker.port))
}

/// Asks for [`TOPIC`] as a producer does, until it is there. Returns its number of partitions.
fn auto_create(broker: &mut Connection) -> Result<usize> {
    wait::for_value("the topic to be created", || {
        let topic = broker.metadata(&[TOPIC])?.topics.remove(0);
        Ok((topic.error_code == 0).then_some(topic.partitions.len()))
    })
}

#[test]
fn node_id_or_the_older_broker_id_names_the_node() -> Result<()> {
    for key in ["node.id", "broker.id"] {
        let (node, mut broker) = node_with_topic(&[(key, "42")])?;
        assert_eq!(advertised(&node.address)?.0, 42);
        assert_eq!(broker.metadata(&[TOPIC])?.topics[0].partitions[0].leader_id.0, 42);
    }
    Ok(())
}

#[test]
fn a_listener_is_advertised_at_the_address_that_it_got() -> Result<()> {
    let node = Node::start(&[])?;
    let (_, host, port) = advertised(&node.address)?;
    assert_eq!(format!("{host}:{port}"), node.address);
    Ok(())
}

#[test]
fn each_listener_tells_its_clients_its_own_advertised_address() -> Result<()> {
    let mut node = Node::start(&[
        ("listeners", "INSIDE://127.0.0.1:0,OUTSIDE://127.0.0.1:0"),
        ("listener.security.protocol.map", "INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT"),
        ("inter.broker.listener.name", "INSIDE"),
        ("advertised.listeners", "INSIDE://127.0.0.1:1111,OUTSIDE://localhost:2222"),
    ])?;
    assert_eq!(advertised(&node.listener("INSIDE")?)?, (1, "127.0.0.1".into(), 1111));
    assert_eq!(advertised(&node.listener("OUTSIDE")?)?, (1, "localhost".into(), 2222));
    Ok(())
}

const BROKER: Resource = Resource::Broker("1");
const OWN_LISTENER: &str = "PLAINTEXT://127.0.0.1:0";

/// Has the node listen as EXTRA too, at this address.
fn set_extra_listener(broker: &mut Connection, address: &str) -> Result<()> {
    let protocols = "PLAINTEXT:PLAINTEXT,EXTRA:PLAINTEXT";
    broker.alter(BROKER, "listener.security.protocol.map", Some(protocols))?;
    broker.alter(BROKER, "listeners", Some(&format!("{OWN_LISTENER},EXTRA://{address}")))
}

#[test]
fn a_listener_that_is_added_live_serves_survives_a_restart_and_can_be_removed() -> Result<()> {
    let (mut node, mut broker) = node_with_topic(&[])?;
    set_extra_listener(&mut broker, "127.0.0.1:0")?;
    let extra = node.listener("EXTRA")?;
    let (_, host, port) = advertised(&extra)?;
    assert_eq!(format!("{host}:{port}"), extra);
    append(&mut Connection::open(&extra)?, "first")?;

    let mut node = node.kill()?.start()?;
    let extra = node.listener("EXTRA")?;
    let mut client = Connection::open(&extra)?;
    assert_eq!(client.values(TOPIC, 0)?, ["first"]);

    let mut broker = node.connect()?;
    broker.alter(BROKER, "listeners", None)?;
    wait::until("its connection to close", || Ok(client.metadata(&[]).is_err()))?;
    wait::until("its port to close", || Ok(TcpStream::connect(&extra).is_err()))?;
    assert_eq!(append(&mut broker, "second")?, 1);
    Ok(())
}

#[test]
fn a_listener_moves_live_once_its_new_port_is_free() -> Result<()> {
    let (mut node, mut broker) = node_with_topic(&[])?;
    set_extra_listener(&mut broker, "127.0.0.1:0")?;
    let old = node.listener("EXTRA")?;
    let mut client = Connection::open(&old)?;
    append(&mut client, "first")?;
    let holder = TcpListener::bind("127.0.0.1:0")?;
    let new = holder.local_addr()?;

    set_extra_listener(&mut broker, &new.to_string())?;
    let line = node.process.wait_for_line("not in force")?;
    assert_line(&line, &["WARN", &new.to_string(), "EXTRA", "already in use"]);
    let (_, host, port) = advertised(&old)?;
    assert_eq!(format!("{host}:{port}"), old);

    drop(holder);
    broker.alter(BROKER, "log.retention.ms", Some("-1"))?;
    node.process.wait_for_line(&format!("listening on {new}"))?;
    assert_eq!(advertised(&new.to_string())?.2, i32::from(new.port()));
    assert_eq!(append(&mut client, "second")?, 1);
    Ok(())
}

#[test]
fn turning_syncing_off_live_is_warned_of_once() -> Result<()> {
    let (node, mut broker) = node_with_topic(&[])?;
    broker.create_topic("unsynced", 1, &[("flush.messages", "100")])?;
    broker.alter(Resource::Topic("unsynced"), "retention.ms", Some("-1"))?;
    for messages in ["1", "2", "3"] {
        broker.alter(Resource::Topic(TOPIC), "flush.messages", Some(messages))?;
    }
    for resource in [BROKER, Resource::Broker("")] {
        broker.alter(resource, "log.flush.interval.messages", Some("100"))?;
    }
    let log = node.process.log()?;
    assert_eq!(log.matches("before they are synced").count(), 4, "{log}");
    for owner in ["topic unsynced:", "topic events:", "broker 1:", "all brokers:"] {
        assert_line(&log, &["WARN", owner, "before they are synced"]);
    }
    Ok(())
}

#[test]
fn the_older_port_and_host_name_stand_in_for_listeners() -> Result<()> {
    let mut node = Launch::bare()?.set("port", 0).set("host.name", "localhost").start()?;
    let address = node.listener("PLAINTEXT")?;
    let (_, host, port) = advertised(&address)?;
    assert_eq!(host, "localhost");
    assert!(port != 9092 && address.ends_with(&format!(":{port}")), "{port} at {address}");
    Ok(())
}

#[test]
fn a_topic_is_created_on_first_use_with_num_partitions() -> Result<()> {
    for (settings, partitions) in [(&[][..], 1), (&[("num.partitions", "5")], 5)] {
        let node = Node::start(settings)?;
        let mut broker = node.connect()?;
        assert_eq!(auto_create(&mut broker)?, partitions);
        assert_eq!(append(&mut broker, "first")?, 0);
        broker.create_topic("unsized", -1, &[])?;
        assert_eq!(broker.metadata(&["unsized"])?.topics[0].partitions.len(), partitions);
    }
    Ok(())
}

#[test]
fn auto_creation_can_be_turned_off() -> Result<()> {
    let node = Node::start(&[("auto.create.topics.enable", "false")])?;
    let mut broker = node.connect()?;
    let code = broker.metadata(&[TOPIC])?.topics[0].error_code;
    assert_eq!(refusal(accepted(code))?, ResponseError::UnknownTopicOrPartition);
    // This would find the topic there, even if the node were creating it in the background.
    broker.create_topic(TOPIC, 1, &[])
}

#[test]
fn a_deleted_topic_leaves_no_files_and_comes_back_empty() -> Result<()> {
    let (node, mut broker) = node_with_topic(&[])?;
    append(&mut broker, "old")?;
    let node = node.stop()?.start()?;
    let mut broker = node.connect()?;
    assert!(node.launch.data().join("events-0").exists());
    broker.delete_topic(TOPIC)?;
    wait_until_removed(&node.launch.data(), TOPIC)?;
    broker.create_topic(TOPIC, 1, &[])?;
    append(&mut broker, "new")?;
    assert_eq!(broker.values(TOPIC, 0)?, ["new"]);
    Ok(())
}

#[test]
fn deletion_can_be_turned_off() -> Result<()> {
    let (_node, mut broker) = node_with_topic(&[("delete.topic.enable", "false")])?;
    assert_eq!(refusal(broker.delete_topic(TOPIC))?, ResponseError::TopicDeletionDisabled);
    assert_eq!(broker.topics()?, [TOPIC]);
    Ok(())
}

#[test]
fn a_live_change_that_is_not_allowed_changes_nothing() -> Result<()> {
    let (_node, mut broker) = node_with_topic(&[])?;
    for (resource, key, value, code) in [
        (
            Resource::Broker("1"),
            "auto.create.topics.enable",
            "false",
            ResponseError::InvalidRequest,
        ),
        (
            BROKER,
            "listeners",
            "PLAINTEXT://127.0.0.1:0,SSL://127.0.0.1:0",
            ResponseError::InvalidRequest,
        ),
        (
            BROKER,
            "listeners",
            "PLAINTEXT://127.0.0.1:0,UNMAPPED://127.0.0.1:0",
            ResponseError::InvalidRequest,
        ),
        (BROKER, "listener.security.protocol.map", "PLAINTEXT:SSL", ResponseError::InvalidRequest),
        (BROKER, "advertised.listeners", "PLAINTEXT://localhost:1", ResponseError::InvalidRequest),
        (Resource::Topic(TOPIC), "segment.bytes", "5", ResponseError::InvalidConfig),
    ] {
        let before = broker.setting(resource, key)?;
        assert_eq!(refusal(broker.alter(resource, key, Some(value)))?, code, "{key}");
        assert_eq!(broker.setting(resource, key)?, before);
    }
    Ok(())
}

#[test]
fn a_kafka_4_properties_file_is_taken_as_it_is_and_overrides_win() -> Result<()> {
    let launch = Launch::bare()?.properties(include_str!("kafka4.properties"))?;
    let node = launch.set("num.partitions", 4).start()?;
    let mut broker = node.connect()?;
    assert_eq!(advertised(&node.address)?.0, 3);
    assert_eq!(auto_create(&mut broker)?, 4);
    append(&mut broker, "first")?;
    let retention = broker.setting(Resource::Topic(TOPIC), "retention.ms")?;
    assert_eq!(retention.as_deref(), Some("259200000"));
    assert!(node.stop()?.home().join("kraft-logs/events-0").exists());
    Ok(())
}

#[test]
fn unused_and_unknown_settings_are_each_named_once() -> Result<()> {
    let settings = [
        ("num.io.threads", "8"),
        ("num.network.threads", "3"),
        ("zookeeper.session.timeout.ms", "18000"),
        ("replica.lag.max.messages", "4000"),
        ("acme.billing.team", "payments"),
    ];
    let (node, _) = node_with_topic(&[&settings[..], &[("num.shards", "3")]].concat())?;
    let log = node.process.log()?;
    for (key, _) in settings {
        assert_eq!(log.matches(key).count(), 1, "{key} in:\n{log}");
    }
    assert_line(&log, &["WARN", "acme.billing.team"]);
    Ok(())
}

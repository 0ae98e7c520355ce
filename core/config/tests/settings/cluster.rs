//! A node's roles, whom it takes for its quorum, and when it may found one.

use std::time::Duration;

use ottla_config::{BrokerConfig, Founding, NodeConfig, TopicConfig, live_caution};
use ottla_wire::BrokerId;

use crate::{assert_says, broker, error, load, node, overrides, warnings};

const COMBINED: &str = "listeners=PLAINTEXT://:9092,CONTROLLER://:9093
    advertised.listeners=PLAINTEXT://kafka:9092
    controller.listener.names=CONTROLLER
    ";
const CONTROLLER: &str = "process.roles=controller
    listeners=CONTROLLER://:9093
    controller.listener.names=CONTROLLER
    ";
const BROKER: &str = "process.roles=broker
    node.id=4
    listeners=PLAINTEXT://:9092
    inter.broker.listener.name=PLAINTEXT
    controller.listener.names=CONTROLLER
    ";
const STATIC: &str = "controller.quorum.voters=1@a:9093,2@b:9093,3@[fd00::3]:9093\n";
const DYNAMIC: &str = "controller.quorum.bootstrap.servers=a:9093,b:9093,[fd00::3]:9093\n";

fn kinds(config: &NodeConfig) -> Vec<(&str, bool)> {
    config.listeners.iter().map(|listener| (&*listener.name, listener.is_controller)).collect()
}

#[test]
fn the_files_of_a_kafka_cluster_load_with_either_kind_of_quorum() {
    let (clients, controllers) = (("PLAINTEXT", false), ("CONTROLLER", true));
    for quorum in [STATIC, DYNAMIC] {
        for (file, roles, founding, listeners, quorum_listener) in [
            (
                COMBINED,
                (true, true),
                Founding::WithSeeds,
                &[clients, controllers][..],
                "CONTROLLER",
            ),
            (CONTROLLER, (false, true), Founding::WithSeeds, &[controllers], "CONTROLLER"),
            (BROKER, (true, false), Founding::Never, &[clients], "PLAINTEXT"),
        ] {
            let (config, warnings) = load(format!("{file}{quorum}"), &[]).unwrap();
            let cluster = &config.cluster;
            assert_eq!(cluster.seeds, ["a:9093", "b:9093", "[fd00::3]:9093"]);
            assert_eq!((cluster.is_broker, cluster.is_controller), roles);
            assert_eq!((cluster.founding, &*cluster.quorum_listener), (founding, quorum_listener));
            assert_eq!(kinds(&config), listeners);
            assert_eq!((config.check_seeds(), warnings), (Ok(()), Vec::new()));
        }
    }
}

#[test]
fn a_controller_is_reached_as_it_advertises_or_else_as_the_voters_have_it() {
    let address = |rest: &str| node(format!("{CONTROLLER}{rest}")).quorum_address();
    assert_eq!(address(&format!("{STATIC}advertised.listeners=CONTROLLER://z:1")), "z:1");
    assert_eq!(address(&format!("{STATIC}node.id=3")), "[fd00::3]:9093");
    assert_eq!(address(DYNAMIC), "rack1-a:9093");
    assert_eq!(address("listeners=A://a:1,B://b:2\ncontroller.listener.names=b,a"), "b:2");
}

#[test]
fn without_a_controller_listener_the_quorum_uses_the_inter_broker_listener() {
    let map = "listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT,PLAINTEXT:PLAINTEXT";
    let address = |rest| node(format!("{map}\n{rest}")).quorum_address();
    assert_eq!(address("listeners=A://a:1,B://b:2\ninter.broker.listener.name=b"), "b:2");
    assert_eq!(address("listeners=A://a:1,PLAINTEXT://b:2"), "b:2");
    assert_eq!(address("listeners=A://a:1,B://b:2"), "a:1");
}

#[test]
fn a_node_that_others_can_reach_founds_unasked_only_as_its_own_quorum() {
    let cluster = |line: &str| node(format!("{COMBINED}{line}")).cluster;
    assert_eq!(cluster("").founding, Founding::IfAsked);
    for line in [
        "controller.quorum.voters=1@kafka:9093",
        "controller.quorum.bootstrap.servers=localhost:9093",
        "controller.quorum.bootstrap.servers=kafka:9093,rack1-a:9093",
    ] {
        assert_eq!((cluster(line).founding, cluster(line).seeds.len()), (Founding::Alone, 0));
    }
}

#[test]
fn another_node_on_the_same_machine_is_not_taken_for_this_one() {
    for seed in ["127.0.0.1:9092", "localhost:9092", "127.0.0.2:9094"] {
        let file = "listeners=PLAINTEXT://127.0.0.2:9092\ncontroller.quorum.bootstrap.servers";
        assert_eq!(node(format!("{file}={seed}")).cluster.founding, Founding::WithSeeds);
    }
}

#[test]
fn the_voters_win_over_the_bootstrap_servers() {
    let file = format!("{COMBINED}{STATIC}controller.quorum.bootstrap.servers=z:1");
    assert_eq!(node(&file).cluster.seeds.len(), 3);
    assert_says(&warnings(&file).concat(), &["bootstrap.servers is unused"]);
}

#[test]
fn a_node_that_is_told_to_join_never_founds() {
    let mut config = node("");
    config.join(&[]).unwrap();
    assert_eq!(config.cluster.founding, Founding::Alone);
    config.join(&["a:1", "[::1]:2", "a:1"].map(String::from)).unwrap();
    assert_eq!(config.cluster.founding, Founding::Never);
    assert_eq!(config.cluster.seeds, ["a:1", "[::1]:2"]);
    for address in ["", "a", ":1", "a:0", "0.0.0.0:1", "1@a:1", "PLAINTEXT://a:1"] {
        let refusal = config.join(&[address.into()]).unwrap_err();
        assert_says(&refusal.to_string(), &["--join", "host:port"]);
    }
}

#[test]
fn a_broker_that_may_not_vote_must_be_told_where_its_cluster_is() {
    let mut config = node(BROKER);
    assert_says(&config.check_seeds().unwrap_err().to_string(), &["bootstrap.servers", "--join"]);
    config.join(&["a:1".into()]).unwrap();
    assert_eq!(config.check_seeds(), Ok(()));
}

#[test]
fn a_file_for_zookeeper_founds_nothing_until_it_has_the_line_that_is_printed() {
    let file = "broker.id=7\nzookeeper.connect=zk:2181\n";
    let mut config = node(file);
    assert_eq!(config.cluster.founding, Founding::IfAsked);
    let message = config.why_not_found().unwrap();
    let line = message.split('`').nth(1).unwrap();
    assert_eq!(line, "controller.quorum.voters=7@127.0.0.1:9092");

    let mended = node(format!("{file}{line}"));
    assert_eq!((mended.cluster.founding, mended.why_not_found()), (Founding::Alone, None));
    config.join(&["a:1".into()]).unwrap();
    assert_eq!(config.why_not_found(), None);
    assert_eq!(node(COMBINED).why_not_found(), None);
}

#[test]
fn roles_listeners_and_quorums_that_disagree_are_explained() {
    let both = "inter.broker.listener.name=PLAINTEXT\nsecurity.inter.broker.protocol=PLAINTEXT";
    let secured = "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:SSL";
    for (file, line, cause) in [
        (COMBINED, "process.roles=", "broker, controller or both"),
        (COMBINED, "process.roles=broker", "no controller"),
        (COMBINED, "process.roles=controller", "no broker"),
        (COMBINED, "listeners=PLAINTEXT://:9092", "lacks CONTROLLER"),
        (COMBINED, "controller.quorum.voters=2@b:9093", "lacks this node, 1"),
        (COMBINED, "controller.quorum.voters=1@a:9093,1@b:9093", "node 1 twice"),
        (COMBINED, "controller.quorum.voters=1@a:9093,2@a:9093", "two nodes at a:9093"),
        (COMBINED, "controller.quorum.voters=1@a:9093,2@:9093", "no node can connect"),
        (COMBINED, "controller.quorum.voters=localhost:9093", "id@host:port"),
        (COMBINED, "controller.quorum.bootstrap.servers=1@a:9093", "host:port"),
        (COMBINED, "inter.broker.listener.name=CONTROLLER", "may be one of PLAINTEXT"),
        (COMBINED, "security.inter.broker.protocol=SSL", "no TLS"),
        (COMBINED, both, "remove one"),
        (BROKER, "controller.quorum.voters=4@a:9093", "another node.id"),
        (BROKER, "controller.quorum.bootstrap.servers=localhost:9092", "only this node"),
        (BROKER, secured, "uses SSL"),
    ] {
        assert_says(&error(format!("{file}{line}")), &["server.properties:", cause]);
    }
}

#[test]
fn a_live_change_keeps_the_listeners_that_other_nodes_use() {
    let live =
        |config: &NodeConfig, text| config.live_listeners(&overrides(&[("listeners", text)]));
    let config = node(format!("{COMBINED}{STATIC}"));
    for text in ["PLAINTEXT://:9092", "CONTROLLER://:9093,PLAINTEXT://:9092"] {
        assert_eq!(live(&config, text).unwrap(), config.listeners);
    }
    let moved = live(&config, "PLAINTEXT://:9092,CONTROLLER://:1").unwrap_err();
    assert_says(&moved.to_string(), &["CONTROLLER", "restart"]);

    let config = node(
        "listeners=A://:1,PLAINTEXT://:2
         advertised.listeners=A://a:1
         listener.security.protocol.map=A:PLAINTEXT,PLAINTEXT:PLAINTEXT",
    );
    assert_says(&live(&config, "A://:1").unwrap_err().to_string(), &["lacks PLAINTEXT"]);
}

#[test]
fn a_session_must_outlast_two_heartbeats() {
    let cluster = node("broker.heartbeat.interval.ms=1000").cluster;
    assert_eq!(cluster.session_timeout, 2 * cluster.heartbeat_interval);
    let refusal = error("broker.heartbeat.interval.ms=1001");
    assert_says(&refusal, &["the default broker.session.timeout.ms is 2000", "raise it to 2002"]);
}

#[test]
fn rebalancing_and_reading_by_rack_follow_kafkas_settings() {
    let interval = |file| node(file).cluster.rebalance_interval;
    assert_eq!(interval("leader.imbalance.check.interval.seconds=5"), Some(Duration::from_secs(5)));
    assert_eq!(interval("auto.leader.rebalance.enable=false"), None);

    let selector = |name| format!("replica.selector.class=org.apache.kafka.common.replica.{name}");
    assert!(node(selector("RackAwareReplicaSelector")).cluster.reads_by_rack);
    assert!(!node(selector("LeaderSelector")).cluster.reads_by_rack);
    assert!(!node("").cluster.reads_by_rack);
    assert_says(&error(selector("MySelector")), &["RackAwareReplicaSelector"]);
}

#[test]
fn a_throttle_is_a_brokers_rate_and_a_topics_replicas() {
    let rate = overrides(&[("leader.replication.throttled.rate", "1000")]);
    let config = BrokerConfig::resolve(&node(""), &overrides(&[]), &rate);
    assert_eq!((config.leader_throttle, config.follower_throttle), (Some(1000), None));

    let own = overrides(&[
        ("leader.replication.throttled.replicas", "0:1, 2:3,,99999999999:1"),
        ("follower.replication.throttled.replicas", "*"),
    ]);
    let topic = TopicConfig::resolve(&config, &own);
    let leads = |(index, id)| topic.throttled_leaders.contains(index, BrokerId(id));
    assert_eq!([(0, 1), (2, 3), (0, 3), (1, 0)].map(leads), [true, true, false, false]);
    assert!(topic.throttled_followers.contains(7, BrokerId(8)));
    let plain = TopicConfig::resolve(&config, &overrides(&[]));
    assert!(!plain.throttled_followers.contains(0, BrokerId(1)));
}

#[test]
fn unclean_election_is_off_unless_the_topic_or_its_broker_turns_it_on() {
    let name = "unclean.leader.election.enable";
    let is_on =
        |file, own: &[_]| TopicConfig::resolve(&broker(file), &overrides(own)).unclean_election;
    let file = format!("{name}=true");
    assert!(!is_on("", &[]) && !is_on(&file, &[(name, "false")]));
    assert!(is_on(&file, &[]) && is_on("", &[(name, "true")]));
}

#[test]
fn a_live_change_is_warned_of_for_each_value_that_newly_weakens_the_promise() {
    let weak = [
        ("flush.messages", "2"),
        ("min.insync.replicas", " 1"),
        ("unclean.leader.election.enable", "TRUE"),
    ];
    let all = overrides(&weak);
    assert_says(&live_caution(None, &all).unwrap(), &weak.map(|(name, _)| name));
    let last = live_caution(Some(&overrides(&weak[..2])), &all).unwrap();
    assert!(last.starts_with("unclean.leader.election.enable weakens"), "{last}");
    assert_eq!(live_caution(Some(&all), &all), None);
    assert_eq!(live_caution(Some(&all), &overrides(&[("min.insync.replicas", "2")])), None);
}

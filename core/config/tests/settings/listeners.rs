//! Where a node listens, and what it advertises.

use ottla_config::NodeConfig;

use crate::{assert_says, error, node, overrides};

const COMBINED: &str = "listeners=PLAINTEXT://:9092,CONTROLLER://:9093
    advertised.listeners=PLAINTEXT://kafka:9092
    controller.listener.names=CONTROLLER
    ";

fn listeners(config: &NodeConfig) -> Vec<String> {
    let lines = config.listeners.iter().map(|listener| {
        let (name, host, port) = (&listener.name, &listener.host, listener.port);
        format!("{name} {host}:{port} as {}:{}", listener.advertised_host, listener.advertised_port)
    });
    lines.collect()
}

#[test]
fn each_listener_advertises_its_own_address_unless_it_is_given_another() {
    let config = node(
        "listeners=inside://[::1]:1, OUTSIDE://0.0.0.0:2, PLAINTEXT://:3
         advertised.listeners=Outside://example.com:22
         listener.security.protocol.map=INSIDE:plaintext, outside:PLAINTEXT,PLAINTEXT:PLAINTEXT",
    );
    let expected = [
        "INSIDE ::1:1 as ::1:1",
        "OUTSIDE 0.0.0.0:2 as example.com:22",
        "PLAINTEXT :3 as rack1-a:3",
    ];
    assert_eq!(listeners(&config), expected);
}

#[test]
fn the_older_names_make_one_listener() {
    assert_eq!(listeners(&node("port=7")), ["PLAINTEXT 127.0.0.1:7 as 127.0.0.1:7"]);
    assert_eq!(listeners(&node("host.name=")), ["PLAINTEXT :9092 as rack1-a:9092"]);
    let config = node("host.name=10.0.0.1\nadvertised.host.name=out\nadvertised.port=8");
    assert_eq!(listeners(&config), ["PLAINTEXT 10.0.0.1:9092 as out:8"]);
    assert_eq!(listeners(&node("port=7\nlisteners=PLAINTEXT://a:8")), ["PLAINTEXT a:8 as a:8"]);
}

#[test]
fn port_zero_is_advertised_as_the_port_that_was_bound() {
    for (advertised, expected) in [(0, 4000), (5000, 5000)] {
        let mut config = node(format!(
            "listeners=PLAINTEXT://:0\nadvertised.listeners=PLAINTEXT://a:{advertised}"
        ));
        config.listeners[0].bound(4000);
        assert_eq!(listeners(&config), [format!("PLAINTEXT :4000 as a:{expected}")]);
    }
}

#[test]
fn a_listener_that_is_not_plaintext_stops_the_start() {
    assert_says(&error("listeners=SSL://:9093"), &["listeners", "SSL", "PLAINTEXT"]);
    assert_says(&error("listener.security.protocol.map=PLAINTEXT:SASL_SSL"), &["SASL_SSL"]);
    let map = "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:SSL";
    assert_says(&error(format!("{COMBINED}{map}")), &["CONTROLLER", "uses SSL"]);
}

#[test]
fn listeners_that_make_no_sense_are_explained() {
    for (file, cause) in [
        ("listeners=localhost:9092", "NAME://host:port"),
        ("listeners=PLAINTEXT://localhost:99999", "65535"),
        ("listeners=PLAINTEXT://:1,plaintext://:2", "PLAINTEXT twice"),
        ("listeners=A://:1,B://:1", "A and B on port 1"),
        ("listeners=INSIDE://:1", "add INSIDE:PLAINTEXT to listener.security.protocol.map"),
        ("listeners=C://:1\ncontroller.listener.names=C", "only controller listeners"),
        ("advertised.listeners=OTHER://a:1", "not among the listeners"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "no client can connect"),
        ("listener.security.protocol.map=PLAINTEXT", "NAME:PROTOCOL"),
        ("host.name=a b", "host name"),
    ] {
        assert_says(&error(file), &["server.properties:1", cause]);
    }
}

#[test]
fn a_live_change_may_remove_only_a_listener_that_is_not_advertised() {
    let file = "listeners=A://:1,B://:2\nlistener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT\n";
    let (only_a, only_b) =
        (overrides(&[("listeners", "A://:1")]), overrides(&[("listeners", "B://:2")]));
    assert_says(&node(file).live_listeners(&only_a).unwrap_err().to_string(), &["lacks B"]);

    let config = node(format!("{file}advertised.listeners=A://a:1"));
    assert_eq!(config.live_listeners(&only_a).unwrap(), config.listeners[..1]);
    let refusal = config.live_listeners(&only_b).unwrap_err().to_string();
    assert_says(&refusal, &["advertised.listeners has A"]);
}

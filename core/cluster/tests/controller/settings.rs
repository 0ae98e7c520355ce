//! Changing settings through the controller.

use futures_util::future::join_all;
use ottla_cluster::{AlterSettings, Resource};
use ottla_config::{Alteration, Edit};
use ottla_wire::{BrokerId, ErrorCode};

use crate::node::{Node, topic};

fn alter<const N: usize>(edits: [(Resource, &str, Edit); N]) -> AlterSettings {
    let alterations = edits.map(|(resource, key, edit)| {
        (resource, Alteration { replaces_all: false, edits: [(key.to_owned(), edit)].into() })
    });
    AlterSettings { alterations: alterations.into(), validate_only: false }
}

fn named(name: &str) -> Resource {
    Resource::Topic(name.to_owned())
}

fn set(text: &str) -> Edit {
    Edit::Set(text.to_owned())
}

#[test]
fn each_resource_has_its_own_result_and_good_changes_survive_a_restart() {
    let mut node = Node::found();
    node.create(topic("a", 1)).unwrap();
    node.create(topic("b", 1)).unwrap();
    let results = node.submit(alter([
        (named("a"), "retention.ms", set("1")),
        (named("b"), "retention.ms", set("soon")),
        (named("c"), "retention.ms", set("1")),
        (Resource::Broker(BrokerId(1)), "log.roll.ms", set("2")),
        (Resource::Cluster, "log.roll.ms", set("3")),
    ]));
    let codes: Vec<_> =
        results.unwrap().into_values().map(|each| each.err().map(|e| e.code)).collect();
    let (invalid, unknown) = (ErrorCode::InvalidConfig, ErrorCode::UnknownTopicOrPartition);
    assert_eq!(codes, [None, Some(invalid), Some(unknown), None, None]);

    let image = node.restart().image();
    assert_eq!(image.topic("a").unwrap().settings["retention.ms"], "1");
    assert!(image.topic("b").unwrap().settings.is_empty());
    assert_eq!(image.broker_settings(BrokerId(1))["log.roll.ms"], "2");
    assert_eq!(image.cluster_settings()["log.roll.ms"], "3");
}

#[test]
fn appends_that_arrive_together_both_have_their_way() {
    let mut node = Node::found();
    node.create(topic("a", 1)).unwrap();
    let key = "leader.replication.throttled.replicas";
    let appends = ["0:1", "0:2"].map(|item| alter([(named("a"), key, Edit::Append(item.into()))]));
    let member = node.member.clone();
    node.process.run(async move { join_all(appends.map(|each| member.submit(each))).await });
    assert_eq!(node.image().topic("a").unwrap().settings[key], "0:1,0:2");
}

#[test]
fn neither_validating_nor_repeating_a_change_writes_anything() {
    let mut node = Node::found();
    let change = |text| alter([(Resource::Cluster, "log.roll.ms", set(text))]);
    node.submit(change("1")).unwrap();
    let before = node.image();
    for operation in [change("1"), AlterSettings { validate_only: true, ..change("2") }] {
        assert_eq!(node.submit(operation).unwrap()[&Resource::Cluster], Ok(()));
    }
    assert_eq!(node.image(), before);
}

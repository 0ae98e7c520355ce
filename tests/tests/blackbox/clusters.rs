//! How nodes become a cluster, and which nodes a cluster turns away.

use anyhow::Result;
use ottla_tests::{Cluster, Launch, Node};

use crate::refusals::{assert_reason, tree};
use crate::replication::{ALL, assert_everywhere, put, three_with_topic, values};
use crate::{TOPIC, assert_line};

/// A node with the lone Kafka 4 node's file, and the lines that make it one of several.
fn from_kafkas_file(cluster: &Cluster, id: i32, roles: &str, quorum: &str) -> Result<Launch> {
    let plain = format!("PLAINTEXT://{}", cluster.address(id));
    let controller = format!("CONTROLLER://{}", cluster.controller_address(id));
    let listeners = match roles {
        "broker" => plain,
        "controller" => controller,
        _ => format!("{plain},{controller}"),
    };
    let is_shared = |line: &&str| {
        let own = ["process.roles", "node.id", "controller.quorum", "://", "log.dirs"];
        !own.iter().any(|text| line.contains(text))
    };
    let shared: Vec<_> = include_str!("kafka4.properties").lines().filter(is_shared).collect();
    Launch::bare()?.properties(&format!(
        "process.roles={roles}\nnode.id={id}\n{quorum}\nlisteners={listeners}\n\
         advertised.listeners={listeners}\n{}\n",
        shared.join("\n")
    ))
}

fn static_quorum(cluster: &Cluster) -> String {
    format!("controller.quorum.voters={}", cluster.voters(ALL))
}

fn dynamic_quorum(cluster: &Cluster) -> String {
    let servers = ALL.map(|id| cluster.controller_address(id)).join(",");
    format!("controller.quorum.bootstrap.servers={servers}")
}

/// A node with no quorum setting, and one listener.
fn plain(cluster: &Cluster, id: i32) -> Result<Launch> {
    let listener = format!("PLAINTEXT://{}", cluster.address(id));
    Ok(Launch::bare()?.set("node.id", id).set("listeners", listener))
}

fn joining(launch: Launch, address: &str) -> Launch {
    launch.argument("--join").argument(address)
}

#[test]
fn kafkas_files_for_three_nodes_start_a_cluster_with_either_kind_of_quorum() -> Result<()> {
    for quorum in [static_quorum, dynamic_quorum] {
        let mut cluster = Cluster::reserve(3)?;
        for id in ALL {
            let launch = from_kafkas_file(&cluster, id, "broker,controller", &quorum(&cluster))?;
            cluster.add_broker(id, launch)?;
        }
        cluster.wait_for_brokers()?;
        cluster.wait_for_voters(&ALL)?;

        // Any broker creates a topic, and all know it when that returns.
        for creator in ALL {
            let topic = format!("by-{creator}");
            cluster.connect(creator)?.create_topic(&topic, 3, &[])?;
            for id in ALL {
                let placements = cluster.connect(id)?.placements(&topic)?;
                assert!(placements.iter().all(|it| it.replicas == ALL), "{placements:?}");
            }
        }
        cluster.connect(1)?.create_topic(TOPIC, 1, &[])?;
        put(&cluster, "shared")?;
        assert_everywhere(cluster, &["shared"])?;
    }
    Ok(())
}

#[test]
fn separate_controllers_vote_and_hold_no_partition() -> Result<()> {
    let mut cluster = Cluster::reserve(5)?;
    let quorum = static_quorum(&cluster);
    for id in ALL {
        cluster.add_node(id, from_kafkas_file(&cluster, id, "controller", &quorum)?)?;
    }
    for id in [4, 5] {
        cluster.add_broker(id, from_kafkas_file(&cluster, id, "broker", &quorum)?)?;
    }
    cluster.wait_for_brokers()?;
    cluster.wait_for_voters(&ALL)?;
    cluster.connect(4)?.create_topic(TOPIC, 1, &[])?;
    assert_eq!(cluster.connect(5)?.placements(TOPIC)?[0].replicas, [4, 5]);
    put(&cluster, "before")?;

    let first = cluster.quorum()?.leader;
    cluster.kill(&[first])?;
    cluster.connect(5)?.create_topic("later", 1, &[])?;
    put(&cluster, "after")?;
    assert_eq!(values(&cluster)?, ["before", "after"]);
    Ok(())
}

#[test]
fn a_lone_node_grows_into_a_cluster_that_outlives_it() -> Result<()> {
    let mut cluster = Cluster::reserve(3)?;
    cluster.add_broker(1, plain(&cluster, 1)?)?;
    cluster.wait_for_brokers()?;
    cluster.connect(1)?.create_topic(TOPIC, 1, &[])?;
    put(&cluster, "alone")?;

    for id in [2, 3] {
        cluster.add_broker(id, joining(plain(&cluster, id)?, &cluster.address(1)))?;
    }
    cluster.wait_until_in_sync(TOPIC)?;
    cluster.wait_for_voters(&ALL)?;
    cluster.kill(&[1])?;
    put(&cluster, "without the founder")?;
    assert_eq!(values(&cluster)?, ["alone", "without the founder"]);
    Ok(())
}

#[test]
fn a_node_that_waits_for_others_says_for_whom() -> Result<()> {
    let mut cluster = Cluster::reserve(3)?;
    let launch = from_kafkas_file(&cluster, 1, "broker,controller", &static_quorum(&cluster))?;
    cluster.add_broker(1, launch)?;
    let line = cluster.process(1)?.wait_for_line("waiting for")?;
    assert_line(&line, &[&cluster.controller_address(2), &cluster.controller_address(3)]);
    Ok(())
}

#[test]
fn a_blank_node_with_a_zookeeper_file_prints_the_line_to_add() -> Result<()> {
    let launch =
        Launch::new()?.properties("broker.id=4\nzookeeper.connect=zookeeper.invalid:2181\n")?;
    for _ in 0..2 {
        assert_reason(&launch.refused()?, &["zookeeper.connect", "controller.quorum.voters=4@"]);
    }
    Ok(())
}

#[test]
fn a_node_of_another_cluster_is_refused_and_keeps_its_records() -> Result<()> {
    let cluster = three_with_topic()?;
    let stranger = Node::start(&[("node.id", "4")])?;
    let mut broker = stranger.connect()?;
    broker.create_topic("foreign", 1, &[])?;
    broker.produce("foreign", 0, &ottla_tests::batch::build(&["its own"]))?;
    let own = broker.metadata(&[])?.cluster_id.unwrap_or_default();
    let launch = stranger.stop()?;

    let log = joining(launch.clone(), &cluster.controller_address(1)).turned_away()?;
    assert_reason(&log, &["cluster", &own]);
    assert!(!cluster.connect(1)?.brokers()?.contains(&4));
    assert_eq!(cluster.connect(1)?.topics()?, [TOPIC]);
    assert_eq!(launch.start()?.connect()?.values("foreign", 0)?, ["its own"]);
    Ok(())
}

#[test]
fn a_second_node_with_an_id_in_use_is_refused_and_does_the_first_no_harm() -> Result<()> {
    let cluster = three_with_topic()?;
    put(&cluster, "before")?;
    let voters = cluster.quorum()?.voters;
    let twin = joining(Launch::new()?.set("node.id", 2), &cluster.controller_address(1));
    assert_reason(&twin.turned_away()?, &["node.id 2", "in use", &cluster.controller_address(2)]);

    assert_eq!(cluster.quorum()?.voters, voters);
    twin.set("node.id", 7).start()?.stop()?;
    put(&cluster, "after")?;
    assert_everywhere(cluster, &["before", "after"])
}

#[test]
fn the_directory_of_another_member_is_refused_untouched() -> Result<()> {
    let mut cluster = three_with_topic()?;
    put(&cluster, "kept")?;
    cluster.stop(2)?;
    cluster.stop(3)?;
    let (data, before) = (cluster.data(2), tree(&cluster.data(2))?);
    let log = cluster.launch(3).clone().set("log.dirs", data.display()).refused()?;
    assert_reason(&log, &[&data.to_string_lossy(), "node 2", "node.id is 3"]);
    assert!(tree(&data)? == before, "the directory was changed");

    cluster.start(2)?;
    cluster.start(3)?;
    assert_everywhere(cluster, &["kept"])
}

#[test]
fn a_quorum_is_rebuilt_from_one_survivor_and_an_old_voter_returns_only_as_a_new_one() -> Result<()>
{
    let mut cluster = three_with_topic()?;
    put(&cluster, "before")?;
    cluster.kill(&[2, 3])?;
    cluster.stop(1)?;

    let mut trial = cluster.launch(1).spawn_command(&["quorum", "recover"])?;
    assert!(!trial.wait_for_exit()?.success());
    assert_line(&trial.log()?, &["node 1", "voters are nodes [1, 2, 3]"]);
    assert_line(&trial.log()?, &["nothing was changed", "--yes"]);
    let mut rebuild = cluster.launch(1).spawn_command(&["quorum", "recover", "--yes"])?;
    assert!(rebuild.wait_for_exit()?.success(), "{}", rebuild.log()?);
    cluster.start(1)?;
    cluster.wait_for_voters(&[1])?;

    assert_line(&cluster.launch(2).turned_away()?, &["rebuilt", "remove the directory `metadata`"]);
    for id in [2, 3] {
        std::fs::remove_dir_all(cluster.data(id).join("metadata"))?;
        cluster.start(id)?;
    }
    cluster.wait_for_voters(&ALL)?;
    put(&cluster, "after")?;
    assert_everywhere(cluster, &["before", "after"])
}

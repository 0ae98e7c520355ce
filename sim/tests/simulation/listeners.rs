use std::net::SocketAddr;
use std::time::Duration;

use madsim::time::{sleep, timeout};
use ottla_client::{Resource, SettingChange};
use ottla_sim::Shape;
use ottla_wire::BrokerId;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::stage::{Stage, partition, play};

/// Gives the node these listeners beside its own, and waits until it has acted on that.
async fn set_listeners(stage: &Stage, others: &str) {
    let own = stage.node.address();
    let set = |name: &str, value: String| SettingChange::Set(name.to_owned(), value);
    let protocols = "PLAINTEXT:PLAINTEXT,A:PLAINTEXT,B:PLAINTEXT".to_owned();
    let changes = [
        set("listeners", format!("PLAINTEXT://{own}{others}")),
        set("listener.security.protocol.map", protocols),
    ];
    let admin = stage.world.client().await.admin();
    admin.alter_settings(&Resource::Broker(BrokerId(1)), &changes).await.unwrap();
    sleep(Duration::from_secs(1)).await;
}

/// Those of two ports on which ApiVersions is answered.
async fn served_ports(stage: &Stage) -> Vec<u16> {
    const API_VERSIONS: [u8; 14] = [0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 0, 0, 0];
    let mut served = Vec::new();
    for port in [7001, 7002] {
        let ask = async {
            let address = SocketAddr::new(stage.node.address().ip(), port);
            let mut stream = stage.world.connect(address).await?;
            stream.write_all(&API_VERSIONS).await?;
            stream.flush().await?;
            stream.read_i32().await
        };
        if timeout(Duration::from_secs(5), ask).await.expect("no client is left waiting").is_ok() {
            served.push(port);
        }
    }
    served
}

#[test]
fn listeners_come_move_and_go_while_the_node_serves_and_outlive_a_power_cut() {
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[]).await;
        for (others, served) in [
            (",A://:7001", &[7001][..]),
            (",A://:7002,B://:7001", &[7001, 7002]),
            (",B://:7002", &[7002]),
            ("", &[]),
        ] {
            set_listeners(stage, others).await;
            assert_eq!(served_ports(stage).await, served, "{others}");
            stage.write(partition(0), 1).await;
            stage.node.cut_power();
            stage.start().await;
            assert_eq!(served_ports(stage).await, served, "{others}, after a restart");
        }
    });
}

#[test]
fn a_change_of_listeners_that_cannot_all_be_bound_is_undone() {
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[]).await;
        set_listeners(stage, ",A://:7001").await;
        set_listeners(stage, ",A://:7002,B://10.9.9.9:7003").await;
        assert_eq!(served_ports(stage).await, [7001]);
        stage.node.kill();
        stage.start().await;
        assert!(served_ports(stage).await.is_empty());
        stage.write(partition(0), 1).await;
    });
}

//! The client against a real broker: a fresh Ottla node for each test, or else the cluster that
//! `OTTLA_TEST_BOOTSTRAP` names, which is how these run against Apache Kafka.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Result, ensure};
use futures_util::future::{BoxFuture, try_join_all};
use kafka_protocol::messages::DescribeClusterRequest;
use ottla_client::*;
use ottla_tests::{Node, free_port};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// Only a test that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// A broker, and a topic on it that no other test uses.
struct Stage {
    _node: Option<Node>,
    address: String,
    client: Client,
    admin: Admin,
    topic: String,
}

impl Stage {
    async fn new(partitions: i32, settings: &[(&str, &str)]) -> Result<Self> {
        let (node, address) = match env::var("OTTLA_TEST_BOOTSTRAP") {
            Ok(address) => (None, address),
            Err(_) => {
                let node = Node::start(&[])?;
                let address = node.address.clone();
                (Some(node), address)
            }
        };
        let client = Client::connect(&address).await?;
        let (admin, topic) = (client.admin(), format!("client-test-{:x}", rand::random::<u64>()));
        let new = NewTopic::new(&topic).with_partitions(partitions);
        admin
            .create_topic(settings.iter().fold(new, |new, (k, v)| new.with_setting(*k, *v)))
            .await?;
        Ok(Self { _node: node, address, client, admin, topic })
    }

    fn partition(&self, index: i32) -> TopicPartition {
        TopicPartition::new(&*self.topic, index)
    }

    fn record(&self, value: impl ToString) -> ProducerRecord {
        ProducerRecord::new(&*self.topic, value.to_string())
    }

    fn consumer(&self, from: Seek) -> Consumer {
        let mut consumer = self.client.consumer(ConsumerConfig::default());
        consumer.assign(self.partition(0), from);
        consumer
    }

    /// Stores a record at each of these times.
    async fn store_at(&self, times: &[i64]) -> Result<()> {
        let records = times.iter().map(|&time| self.record(time).with_timestamp(Timestamp(time)));
        send_all(&self.client.producer(ProducerConfig::default()), records).await.map(drop)
    }
}

async fn send_all(
    producer: &Producer,
    records: impl IntoIterator<Item = ProducerRecord>,
) -> Result<Vec<Receipt>> {
    let mut deliveries = Vec::new();
    for record in records {
        deliveries.push(producer.send(record).await?);
    }
    producer.flush().await;
    Ok(try_join_all(deliveries).await?)
}

async fn receive(consumer: &mut Consumer, count: usize) -> Result<Vec<ConsumerRecord>> {
    let mut records = Vec::new();
    while records.len() < count {
        let polled = consumer.poll(PATIENCE).await?;
        ensure!(!polled.is_empty(), "only {} of {count} records came", records.len());
        records.extend(polled);
    }
    Ok(records)
}

#[tokio::test]
async fn a_record_comes_back_as_it_was_sent_in_every_codec_and_acks() -> Result<()> {
    let stage = Stage::new(1, &[]).await?;
    let mut consumer = stage.consumer(Seek::Earliest);
    let all_acks = [Acks::All, Acks::Leader, Acks::None].into_iter().cycle();
    for (offset, (compression, acks)) in (0..).zip(Compression::ALL.into_iter().zip(all_acks)) {
        let producer =
            stage.client.producer(ProducerConfig { compression, acks, ..Default::default() });
        let sent = stage.record("x".repeat(100_000)).with_key("key").with_header("name", "value");
        let receipt = producer.send(sent.clone()).await?.await?;
        assert_eq!(receipt.offset, (acks != Acks::None).then_some(Offset(offset)));
        let got = receive(&mut consumer, 1).await?.remove(0);
        assert_eq!((got.offset, got.timestamp), (Offset(offset), receipt.timestamp));
        assert_eq!((got.key, got.value, got.headers), (sent.key, sent.value, sent.headers));
    }
    Ok(())
}

#[tokio::test]
async fn every_record_is_where_its_receipt_says_through_small_buffers() -> Result<()> {
    let stage = Stage::new(4, &[]).await?;
    let config = ProducerConfig { batch_bytes: 500, buffer_bytes: 20_000, ..Default::default() };
    let records = (0..3_000).map(|n| stage.record(n).with_key((n % 50).to_string()));
    let receipts = send_all(&stage.client.producer(config), records).await?;

    let limits =
        ConsumerConfig { max_bytes: 1_500, max_partition_bytes: 700, ..Default::default() };
    let mut consumer = stage.client.consumer(ConsumerConfig { max_poll_records: 7, ..limits });
    (0..4).for_each(|index| consumer.assign(stage.partition(index), Seek::Earliest));
    let mut last_of_key = BTreeMap::new();
    for record in receive(&mut consumer, receipts.len()).await? {
        let n: usize = str::from_utf8(&record.value.unwrap())?.parse()?;
        let place = (record.partition.index, Some(record.offset));
        assert_eq!(place, (receipts[n].partition, receipts[n].offset));
        assert_eq!(last_of_key.insert(n % 50, n), n.checked_sub(50));
    }
    Ok(())
}

#[tokio::test]
async fn a_refused_record_is_known_not_to_be_stored_and_the_producer_goes_on() -> Result<()> {
    let stage = Stage::new(1, &[("max.message.bytes", "30000")]).await?;
    let producer = stage.client.producer(ProducerConfig::default());
    producer.send(stage.record("before")).await?.await?;
    let large = producer.send(stage.record("x".repeat(40_000))).await?;
    let after = producer.send(stage.record("after")).await?;
    let error = large.await.unwrap_err();
    assert_eq!(
        (error.fate, error.cause.code()),
        (Fate::NotStored, Some(ErrorCode::MessageTooLarge))
    );
    assert_eq!(after.await?.offset, Some(Offset(1)));

    let error = producer.send(stage.record("x".repeat(2_000_000))).await.unwrap_err();
    assert!(matches!(error.cause, Error::RecordTooLarge { .. }));
    let error = producer.send(stage.record("x").with_partition(1)).await.unwrap_err();
    assert_eq!(error.cause.code(), Some(ErrorCode::UnknownTopicOrPartition));
    Ok(())
}

#[tokio::test]
async fn a_dropped_producer_still_delivers_what_it_holds() -> Result<()> {
    let stage = Stage::new(1, &[]).await?;
    let producer =
        stage.client.producer(ProducerConfig { linger: Duration::MAX, ..Default::default() });
    let delivery = producer.send(stage.record("last words")).await?;
    drop(producer);
    assert_eq!(delivery.await?.offset, Some(Offset(0)));
    Ok(())
}

#[tokio::test]
async fn a_consumer_starts_where_it_seeks() -> Result<()> {
    let stage = Stage::new(1, &[("retention.ms", "-1")]).await?;
    stage.store_at(&[100, 300, 200]).await?;
    let mut consumer = stage.consumer(Seek::Latest);
    for (seek, offset) in
        [(Seek::Offset(Offset(2)), 2), (Seek::Time(Timestamp(101)), 1), (Seek::Earliest, 0)]
    {
        consumer.seek(&stage.partition(0), seek)?;
        assert_eq!(receive(&mut consumer, 1).await?[0].offset, Offset(offset), "{seek:?}");
    }
    for seek in [Seek::Latest, Seek::Time(Timestamp(301))] {
        consumer.seek(&stage.partition(0), seek)?;
        while consumer.position(&stage.partition(0)).is_none() {
            assert_eq!(consumer.poll(Duration::from_millis(10)).await?, []);
        }
        assert_eq!(consumer.position(&stage.partition(0)), Some(Offset(3)));
    }
    Ok(())
}

#[tokio::test]
async fn a_position_that_was_deleted_is_an_error_until_the_consumer_seeks() -> Result<()> {
    let stage = Stage::new(1, &[("retention.ms", "-1")]).await?;
    stage.store_at(&[100, 300, 200]).await?;
    let partition = stage.partition(0);
    let greatest =
        stage.admin.list_offset(&partition, OffsetQuery::GreatestTimestamp).await?.unwrap();
    assert_eq!((greatest.offset, greatest.timestamp), (Offset(1), Some(Timestamp(300))));
    assert_eq!(stage.admin.delete_records(&partition, Offset(2)).await?, Offset(2));

    let mut consumer = stage.consumer(Seek::Offset(Offset(1)));
    let error = Error::OffsetOutOfRange { partition: partition.clone(), offset: Offset(1) };
    assert_eq!(consumer.poll(PATIENCE).await, Err(error.clone()));
    assert_eq!(consumer.poll(PATIENCE).await, Err(error));
    consumer.seek(&partition, Seek::Earliest)?;
    assert_eq!(receive(&mut consumer, 1).await?[0].offset, Offset(2));
    Ok(())
}

#[tokio::test]
async fn a_consumer_does_not_carry_its_position_into_a_topic_created_anew() -> Result<()> {
    let stage = Stage::new(1, &[]).await?;
    let producer =
        stage.client.producer(ProducerConfig { create_topics: false, ..Default::default() });
    let mut consumer = stage.consumer(Seek::Earliest);
    send_all(&producer, [stage.record("old")]).await?;
    receive(&mut consumer, 1).await?;

    stage.admin.delete_topic(&stage.topic).await?;
    stage.admin.create_topic(NewTopic::new(&stage.topic)).await?;
    assert_eq!(
        consumer.poll(PATIENCE).await,
        Err(Error::Recreated { partition: stage.partition(0) })
    );
    Ok(())
}

#[tokio::test]
async fn an_admin_sees_the_changes_that_it_makes() -> Result<()> {
    let Stage { _node, admin, topic, .. } = Stage::new(1, &[("retention.ms", "5000")]).await?;
    assert!(admin.list_topics().await?.contains(&topic));
    let again = admin.create_topic(NewTopic::new(&topic)).await.unwrap_err();
    assert_eq!(again.code(), Some(ErrorCode::TopicAlreadyExists));

    let resource = Resource::Topic(topic.clone());
    let set = SettingChange::Set("retention.bytes".into(), "7".into());
    admin.alter_settings(&resource, &[set, SettingChange::Delete("retention.ms".into())]).await?;
    admin.grow_topic(&topic, 3).await?;
    // Kafka answers before its brokers have applied a change. They apply changes in order.
    let started = Instant::now();
    while admin.describe_topic(&topic).await?.partitions.len() != 3 {
        ensure!(started.elapsed() < PATIENCE, "the topic did not grow");
    }
    let mut own = admin.describe_settings(&resource).await?;
    own.retain(|setting| setting.source == SettingSource::Topic);
    let own: Vec<_> =
        own.iter().map(|setting| (&*setting.name, setting.value.as_deref())).collect();
    assert_eq!(own, [("retention.bytes", Some("7"))]);

    let cluster = admin.send_raw(None, &DescribeClusterRequest::default()).await?;
    let broker = Resource::Broker(BrokerId(cluster.brokers[0].broker_id.0));
    assert!(
        admin.describe_settings(&broker).await?.iter().any(|setting| setting.name == "log.dirs")
    );
    Ok(())
}

/// A network that cuts a connection instead of passing on every seventh reply.
struct Lossy {
    started: Instant,
    replies: Arc<AtomicUsize>,
}

impl Runtime for Lossy {
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let (address, replies) = (address.to_owned(), self.replies.clone());
        Box::pin(async move {
            let (mut from_broker, mut to_broker) = TcpStream::connect(address).await?.into_split();
            let (socket, far_end) = tokio::io::duplex(1 << 16);
            let (mut from_client, mut to_client) = tokio::io::split(far_end);
            tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_broker).await });
            tokio::spawn(async move {
                while let Ok(len) = from_broker.read_u32().await
                    && replies.fetch_add(1, Ordering::Relaxed) % 7 != 6
                {
                    to_client.write_u32(len).await?;
                    tokio::io::copy(&mut (&mut from_broker).take(len.into()), &mut to_client)
                        .await?;
                }
                to_client.shutdown().await
            });
            Ok(Box::new(socket) as Box<dyn Socket>)
        })
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn wall_clock(&self) -> Timestamp {
        Timestamp(0)
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn random(&self) -> u64 {
        rand::random()
    }
}

#[tokio::test]
async fn records_are_stored_once_and_in_order_though_acknowledgements_are_lost() -> Result<()> {
    let stage = Stage::new(1, &[("retention.ms", "-1")]).await?;
    let replies = Arc::new(AtomicUsize::new(0));
    let config = ClientConfig {
        bootstrap_servers: vec![stage.address.clone()],
        retry_backoff: Duration::from_millis(1),
        ..ClientConfig::default()
    };
    let lossy = Lossy { started: Instant::now(), replies: replies.clone() };
    let client = Client::connect_on(Arc::new(lossy), config).await?;
    let producer = client.producer(ProducerConfig { batch_bytes: 0, ..Default::default() });
    let receipts = send_all(&producer, (0..100).map(|n| stage.record(n))).await?;

    assert!(replies.load(Ordering::Relaxed) > 100);
    assert!(receipts.iter().map(|receipt| receipt.offset.unwrap().0).eq(0..100));
    let end = stage.admin.list_offset(&stage.partition(0), OffsetQuery::Latest).await?;
    assert_eq!(end.unwrap().offset, Offset(100));
    Ok(())
}

#[tokio::test]
async fn an_address_that_is_not_a_brokers_gives_one_error_that_says_why() -> Result<()> {
    async fn cause(address: String, connect_timeout: Duration) -> String {
        let bootstrap_servers = vec![address];
        let config = ClientConfig { bootstrap_servers, connect_timeout, ..Default::default() };
        match Client::connect_with(config).await.err() {
            Some(Error::Unreachable { cause, .. }) => cause,
            other => panic!("{other:?}"),
        }
    }
    assert!(cause(format!("127.0.0.1:{}", free_port()?), PATIENCE).await.contains("refused"));

    let silent = TcpListener::bind("127.0.0.1:0").await?;
    let timeout = Duration::from_millis(50);
    assert_eq!(cause(silent.local_addr()?.to_string(), timeout).await, "no answer in 50ms");

    let web = TcpListener::bind("127.0.0.1:0").await?;
    let serve = async {
        let (mut socket, _) = web.accept().await?;
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.map(|()| socket)
    };
    let (cause, served) = tokio::join!(cause(web.local_addr()?.to_string(), PATIENCE), serve);
    served?;
    assert!(cause.contains("not in Kafka's plaintext protocol"));
    Ok(())
}

//! An async client for Ottla and Apache Kafka. It runs on tokio.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use ottla_client::{Client, NewTopic, ProducerRecord, Seek, TopicPartition};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect("localhost:9092").await?;
//! client.admin().create_topic(NewTopic::new("orders")).await?;
//!
//! let producer = client.producer(Default::default());
//! let delivery = producer.send(ProducerRecord::new("orders", "two teas")).await?;
//! let receipt = delivery.await?;
//!
//! let mut consumer = client.consumer(Default::default());
//! consumer.assign(TopicPartition::new("orders", receipt.partition), Seek::Earliest);
//! for record in consumer.poll(Duration::from_secs(1)).await? {
//!     println!("{}: {:?}", record.offset, record.value);
//! }
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod admin;
mod client;
mod cluster;
mod connection;
mod consumer;
mod error;
mod group;
mod leaders;
mod offsets;
mod producer;
mod runtime;
mod topic;

pub use admin::{
    Admin, Election, NewTopic, Reassignment, Resource, Setting, SettingChange, SettingSource,
    StoredReplica,
};
pub use client::{Client, ClientConfig};
pub use consumer::{Consumer, ConsumerConfig, ConsumerRecord, Seek};
pub use error::Error;
pub use group::{GroupConfig, GroupConsumer, GroupProtocol};
pub use offsets::{ListedOffset, OffsetQuery};
pub use ottla_wire::{
    ApiError, BatchError, BrokerId, Compression, ErrorCode, LeaderEpoch, Offset, RecordHeader,
    Timestamp, TopicId,
};
pub use producer::{
    Acks, Delivery, DeliveryError, Fate, Producer, ProducerConfig, ProducerRecord, Receipt,
};
#[doc(hidden)]
pub use runtime::{Runtime, Socket};
pub use topic::{Partition, Topic, TopicPartition};

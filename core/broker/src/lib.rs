//! The shard: connections and one handler per Kafka API.

#![forbid(unsafe_code)]

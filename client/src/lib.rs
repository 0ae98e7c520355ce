//! An async client for Ottla and Apache Kafka.

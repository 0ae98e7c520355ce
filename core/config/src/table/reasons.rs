//! Why a setting is unused or refused. Each reads on from "because".

pub(super) const ACCESS_CONTROL: &str = "Ottla has no access control yet";
pub(super) const CLUSTER: &str = "Ottla runs as one node so far";
pub(super) const COMPACTION: &str = "Ottla does not compact logs yet";
pub(super) const CORDON: &str = "Ottla places partitions in every data directory";
pub(super) const GROUPS: &str = "Ottla has no consumer groups yet";
pub(super) const JVM: &str = "Ottla sizes its own threads, queues and buffers";
pub(super) const LZ4: &str = "Ottla's lz4 has one level";
pub(super) const METRICS: &str = "Ottla has no JMX or metrics reporters";
pub(super) const PLUG_IN: &str = "Ottla cannot load Java classes";
pub(super) const QUOTAS: &str = "Ottla has no quotas or connection limits yet";
pub(super) const RETIRED: &str = "Kafka 4 has dropped them too";
pub(super) const SECURITY: &str = "Ottla has no TLS or SASL yet";
pub(super) const SHARE: &str = "Ottla has no share groups or Streams groups";
pub(super) const STORAGE: &str = "Ottla manages its files in another way";
pub(super) const TIERS: &str = "Ottla has no tiered storage";
pub(super) const TRANSACTIONS: &str = "Ottla has no transactions yet";

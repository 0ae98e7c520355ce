//! Why a setting is unused or refused. Each reads on from "because".

pub(super) const ACCESS_CONTROL: &str = "Ottla has no access control yet";
pub(super) const ALWAYS_JOINS: &str = "a controller always joins the quorum by itself";
pub(super) const COMPACTION: &str =
    "Ottla sizes its own compaction, which is always on and never throttled";
pub(super) const CORDON: &str = "Ottla places partitions in every data directory";
pub(super) const ELECTS: &str = "Ottla elects a leader as soon as it can";
pub(super) const GROUPS: &str = "Ottla's coordinator has no such limit or choice";
pub(super) const JVM: &str = "Ottla sizes its own threads, queues and buffers";
pub(super) const LINKS: &str = "Ottla sizes and times its own links between nodes";
pub(super) const LZ4: &str = "Ottla's lz4 has one level";
pub(super) const METRICS: &str = "Ottla has no JMX or metrics reporters";
pub(super) const PLUG_IN: &str = "Ottla cannot load Java classes";
pub(super) const QUORUM: &str =
    "Ottla's quorum has another protocol, timed by the election timeout";
pub(super) const QUOTAS: &str = "Ottla has no quotas or connection limits yet";
pub(super) const RATES: &str = "Ottla measures a throttled rate in another way";
pub(super) const RETIRED: &str = "Kafka 4 has dropped them too";
pub(super) const SECURITY: &str = "Ottla has no TLS or SASL yet";
pub(super) const SHARE: &str = "Ottla has no share groups or Streams groups";
pub(super) const STORAGE: &str = "Ottla manages its files in another way";
pub(super) const STREAMS: &str = "Ottla's leaders stream to their followers, which do not poll";
pub(super) const TIERS: &str = "Ottla has no tiered storage";
pub(super) const TRANSACTIONS: &str = "Ottla has no transactions yet";
pub(super) const WAITS: &str = "a starting node waits for its cluster for as long as that takes";

//! The one table of Ottla's settings, and all that follows from it.
//!
//! The table has a row for each broker, topic and group setting of Kafka 4.4. It drives the reading of a
//! node's file ([`NodeConfig`]), the values in force ([`BrokerConfig`], [`TopicConfig`]), live
//! changes, DescribeConfigs and the reference page.

#![forbid(unsafe_code)]

mod alter;
mod broker;
mod describe;
mod layers;
mod node;
mod reference;
mod setting;
mod spelling;
mod table;
mod topic;
mod value;

use std::collections::BTreeMap;

pub use alter::{Alteration, Edit, Scope, check_topic_overrides};
pub use broker::{BrokerConfig, broker_value};
pub use describe::{Description, Synonym};
pub use layers::Source;
pub use node::{
    ClusterConfig, ConfigError, ElectionRules, Founding, GroupsConfig, Host, InternalTopic,
    Listener, NodeConfig, Pace, Property, live_caution,
};
pub use reference::reference_page;
pub use setting::{Kind, Origin, Setting, Support};
pub use spelling::{find_broker_setting, find_topic_setting, misspelt};
pub use table::{broker_settings, topic_settings};
pub use topic::{CompactionConfig, ThrottledReplicas, TopicConfig};
pub use value::{Quoted, Rejection};

/// The settings that were set in one place, by name, as their text.
pub type Overrides = BTreeMap<String, String>;

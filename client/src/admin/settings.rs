//! Reads and changes the settings of topics and brokers.

use std::fmt;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::BrokerId;

use crate::error::check;
use crate::topic::TopicSubject;
use crate::{Admin, Error};

/// Something that has settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    Topic(String),
    Broker(BrokerId),
    /// The defaults that all brokers share.
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub name: String,
    /// `None` if it is unset or secret.
    pub value: Option<String>,
    pub source: SettingSource,
    pub is_read_only: bool,
}

/// Where a setting's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingSource {
    Topic,
    Broker,
    Cluster,
    /// What the broker was started with.
    File,
    Default,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingChange {
    /// A name and its new value.
    Set(String, String),
    /// Returns the named setting to what it inherits.
    Delete(String),
}

impl Resource {
    fn to_wire(&self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, name.clone().into()),
            Self::Broker(id) => (4, id.to_string().into()),
            Self::Cluster => (4, StrBytes::new()),
        }
    }

    /// Only a broker itself knows the file that it started from.
    fn owner(&self) -> Option<BrokerId> {
        if let Self::Broker(id) = self { Some(*id) } else { None }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => TopicSubject(name).fmt(formatter),
            Self::Broker(id) => write!(formatter, "broker {id}"),
            Self::Cluster => formatter.write_str("the cluster"),
        }
    }
}

pub(super) async fn describe(admin: &Admin, resource: &Resource) -> Result<Vec<Setting>, Error> {
    let (kind, name) = resource.to_wire();
    let entry = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name)
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![entry]);
    let response = admin.send_raw(resource.owner(), &request).await?;
    let result = response.results.first().ok_or_else(|| Error::unanswered(resource))?;
    check(resource, result.error_code, result.error_message.as_ref())?;
    let settings = result.configs.iter().map(|setting| Setting {
        name: setting.name.to_string(),
        value: setting.value.as_ref().map(StrBytes::to_string),
        source: match setting.config_source {
            1 => SettingSource::Topic,
            2 => SettingSource::Broker,
            3 => SettingSource::Cluster,
            4 => SettingSource::File,
            5 => SettingSource::Default,
            _ => SettingSource::Other,
        },
        is_read_only: setting.read_only,
    });
    let mut settings: Vec<_> = settings.collect();
    settings.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(settings)
}

pub(super) async fn alter(
    admin: &Admin,
    resource: &Resource,
    changes: &[SettingChange],
) -> Result<(), Error> {
    let changes = changes.iter().cloned().map(|change| {
        let (operation, name, value) = match change {
            SettingChange::Set(name, value) => (0, name, Some(value.into())),
            SettingChange::Delete(name) => (1, name, None),
        };
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(name.into())
            .with_value(value)
    });
    let (kind, name) = resource.to_wire();
    let entry = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name)
        .with_configs(changes.collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![entry]);
    let response = admin.send_raw(resource.owner(), &request).await?;
    let result = response.responses.first().ok_or_else(|| Error::unanswered(resource))?;
    check(resource, result.error_code, result.error_message.as_ref())
}

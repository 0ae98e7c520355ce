//! AlterConfigs, which replaces a resource's overrides, and IncrementalAlterConfigs, which edits them.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;
use ottla_cluster::{AlterSettings, Resource};
use ottla_config::{Alteration, Edit, Quoted, Scope};
use ottla_wire::{ApiError, BrokerId};

use super::describe_configs::{BROKER, invalid_request, resource};
use super::{Call, listener_changes};
use crate::control::Control;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// One resource of either request.
struct Wish {
    resource: Result<Resource, ApiError>,
    edits: Result<BTreeMap<String, Edit>, ApiError>,
    replaces_all: bool,
}

pub(super) async fn replace(call: &Call, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let wishes = request.resources.iter().map(|asked| Wish {
        resource: target(call, asked.resource_type, &asked.resource_name),
        edits: edits(asked.configs.iter().map(|config| (&config.name, SET, &config.value))),
        replaces_all: true,
    });
    let outcomes = alter(call, wishes.collect(), request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(asked, (code, message))| {
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub(super) async fn edit(
    call: &Call,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let wishes = request.resources.iter().map(|asked| Wish {
        resource: target(call, asked.resource_type, &asked.resource_name),
        edits: edits(
            asked.configs.iter().map(|each| (&each.name, each.config_operation, &each.value)),
        ),
        replaces_all: false,
    });
    let outcomes = alter(call, wishes.collect(), request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(asked, (code, message))| {
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

/// A client of the controllers sends the changes of every broker to one of them.
fn target(call: &Call, resource_type: i8, name: &str) -> Result<Resource, ApiError> {
    let is_registered = |id| call.broker.image().broker(id).is_some();
    match name.parse().map(BrokerId) {
        Ok(id)
            if resource_type == BROKER && call.is_on_controller_listener() && is_registered(id) =>
        {
            Ok(Resource::Broker(id))
        }
        _ => resource(call, resource_type, name),
    }
}

/// Reads one resource's keys, each with its operation and value.
fn edits<'a>(
    configs: impl Iterator<Item = (&'a StrBytes, i8, &'a Option<StrBytes>)>,
) -> Result<BTreeMap<String, Edit>, ApiError> {
    let mut edits = BTreeMap::new();
    for (key, operation, value) in configs {
        let refuse =
            |why: &str| invalid_request(format!("The setting {} {why}.", Quoted::new(key)));
        let edit = match (operation, value.as_deref().map(str::to_owned)) {
            (DELETE, _) => Edit::Delete,
            (_, None) => return Err(refuse("has a null value; give it one, or delete it")),
            (SET, Some(text)) => Edit::Set(text),
            (APPEND, Some(text)) => Edit::Append(text),
            (SUBTRACT, Some(text)) => Edit::Subtract(text),
            (other, _) => {
                return Err(refuse(&format!("has operation {other}, and there are only 0 to 3")));
            }
        };
        if edits.insert(key.to_string(), edit).is_some() {
            return Err(refuse("is named twice"));
        }
    }
    Ok(edits)
}

/// Gives each wish its error code and message.
async fn alter(
    call: &Call,
    wishes: Vec<Wish>,
    validate_only: bool,
) -> Vec<(i16, Option<StrBytes>)> {
    let mut mentions = BTreeMap::<Resource, usize>::new();
    for resource in wishes.iter().flat_map(|wish| wish.resource.clone()) {
        *mentions.entry(resource).or_default() += 1;
    }
    let is_alone = call.ask_control(async |control: Rc<Control>| control.member.is_alone()).await;
    let mut alterations = BTreeMap::new();
    let admit = |Wish { resource, edits, replaces_all }| {
        let resource = resource?;
        if mentions[&resource] > 1 {
            return Err(invalid_request("The request names this resource more than once."));
        }
        if resource == Resource::Topic(String::new()) {
            return Err(invalid_request(
                "Name a topic. The defaults of topics are set on brokers.",
            ));
        }
        let alteration = Alteration { replaces_all, edits: edits? };
        let (node, image) = (call.broker.node(), call.broker.image());
        if let Resource::Broker(id) = resource {
            listener_changes::check(node, is_alone, (id, image.broker_settings(id)), &alteration)?;
        } else if let Resource::Group(id) = &resource {
            node.groups
                .consumer
                .check(&alteration.apply(Scope::Group, image.group_settings(id))?)?;
        }
        alterations.insert(resource.clone(), alteration);
        Ok(resource)
    };
    let admitted: Vec<_> = wishes.into_iter().map(admit).collect();

    let results = call.broker.submit(AlterSettings { alterations, validate_only }).await;
    let result_of = |resource| results.as_ref().map_err(ApiError::clone)?[&resource].clone();
    let outcome = |resource: Result<Resource, ApiError>| match resource.and_then(result_of) {
        Ok(()) => (0, None),
        Err(ApiError { code, message }) => (code.code(), message.map(StrBytes::from_string)),
    };
    admitted.into_iter().map(outcome).collect()
}

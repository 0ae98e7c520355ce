//! DeleteTopics, by name or by id.

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use ottla_cluster::{CatchUp, DeleteTopics, Image};
use ottla_wire::{ApiError, ErrorCode, TopicId};

use super::Call;
use super::changes::{error_fields, refuse_repeats, submit_each};
use super::metadata::name_of;
use crate::routing;

/// The first version whose clients know TOPIC_DELETION_DISABLED.
const KNOWS_DELETION_DISABLED: i16 = 3;

/// One topic of the request, with the name and id that its result will carry.
struct Target {
    spelling: DeleteTopicState,
    found: Result<TopicId, ApiError>,
}

pub(super) async fn handle(call: &Call, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    // A broker that is out of touch must not call a topic unknown, which passes for deleted.
    let allowed = check_enabled(call).and(call.broker.submit(CatchUp).await);
    let image = call.broker.image();
    let named = |name| DeleteTopicState::default().with_name(Some(name));
    let asked = request.topics.into_iter().chain(request.topic_names.into_iter().map(named));
    let targets = refuse_repeats(asked, identity).into_iter().map(|(spelling, once)| match allowed
        .clone()
        .and(once)
    {
        Ok(()) => find(&image, spelling),
        Err(error) => Target { spelling, found: Err(error) },
    });
    // One topic can be there twice even now: once by its name, and once by its id.
    let (spellings, topics): (Vec<_>, Vec<_>) =
        refuse_repeats(targets, |target| identity(&target.spelling))
            .into_iter()
            .map(|(target, once)| (target.spelling, once.and(target.found)))
            .unzip();
    let results = submit_each(&call.broker, request.timeout_ms, topics, DeleteTopics).await;

    let responses = spellings.into_iter().zip(results).map(|(spelling, result)| {
        let (code, message) = error_fields(&result);
        DeletableTopicResult::default()
            .with_name(spelling.name)
            .with_topic_id(spelling.topic_id)
            .with_error_code(code)
            .with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(responses.collect())
}

fn identity(topic: &DeleteTopicState) -> impl Ord + use<> {
    (topic.name.clone(), topic.topic_id)
}

fn check_enabled(call: &Call) -> Result<(), ApiError> {
    let code = match call.version {
        _ if call.broker.config().delete_topics => return Ok(()),
        KNOWS_DELETION_DISABLED.. => ErrorCode::TopicDeletionDisabled,
        _ => ErrorCode::InvalidRequest,
    };
    Err(ApiError::new(code, "Topics cannot be deleted while delete.topic.enable is false."))
}

fn find(image: &Image, spelling: DeleteTopicState) -> Target {
    let unknown = |code| ApiError::new(code, "There is no such topic.");
    let found = match (&spelling.name, TopicId::from_wire(spelling.topic_id)) {
        (Some(name), None) => routing::by_name(image, name).map_err(unknown),
        (None, Some(id)) => routing::by_id(image, id.0).map_err(unknown),
        _ => Err(ApiError::new(ErrorCode::InvalidRequest, "Give either a topic's name or its id.")),
    };
    match found {
        Ok(topic) => {
            let spelling = spelling.with_name(Some(name_of(topic))).with_topic_id(topic.id.0);
            Target { spelling, found: Ok(topic.id) }
        }
        Err(error) => Target { spelling, found: Err(error) },
    }
}

//! Incremental fetch sessions: what a reply leaves out, and when a session ends.

use anyhow::Result;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::ForgottenTopic;

use super::fetch::filled;
use crate::requests::{Topic, delete_records, delete_topics, fetch, message};
use crate::session::Session;

super::cases![
    Fetch since 7: increments,
    Fetch since 7: session_lifetime,
    Fetch since 7: fairness,
    Fetch since 7: errors_in_a_session,
];

fn next(id: i32, epoch: i32, changed: &[(&Topic, i32, i64)]) -> FetchRequest {
    fetch(changed).with_session_id(id).with_session_epoch(epoch)
}

fn increments(s: &mut Session) -> Result<()> {
    let topic = filled(s)?;
    let id = s.fetch("opening", &next(0, 0, &[(&topic, 0, 0), (&topic, 1, 6)]))?;
    s.fetch("an offset that stands still", &next(id, 1, &[]))?;
    s.fetch("caught up", &next(id, 2, &[(&topic, 1, 9)]))?;
    s.append(&topic, 0, &s.batch(1))?;
    s.fetch("new records", &next(id, 3, &[]))?;
    s.fetch("a new partition at its end", &next(id, 4, &[(&topic, 0, 1), (&topic, 2, 9)]))?;
    s.arrange(&delete_records(&[(&topic, 2, 3)]))?;
    s.fetch("a new log start", &next(id, 5, &[]))?;

    let pending = s.begin(&next(id, 6, &[]).with_min_bytes(1).with_max_wait_ms(20_000))?;
    s.append(&topic, 2, &s.batch(1))?;
    let reply = s.end_fetch(pending)?;
    s.note("waking", reply);

    let forget = |partitions| {
        vec![message!(ForgottenTopic { topic: topic.name(), topic_id: topic.id, partitions })]
    };
    s.fetch("forgetting", &next(id, 7, &[]).with_forgotten_topics_data(forget(vec![2, 7])))?;
    s.fetch(
        "adding and forgetting at once",
        &next(id, 8, &[(&topic, 2, 0)]).with_forgotten_topics_data(forget(vec![2])),
    )?;
    s.fetch(
        "forgetting the rest",
        &next(id, 9, &[]).with_forgotten_topics_data(forget(vec![0, 1])),
    )?;
    s.fetch("after that", &next(id, 10, &[])).map(drop)
}

fn session_lifetime(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?;
    let all = [(&topic, 0, 0)];
    let first = s.fetch("opening", &next(0, 0, &all))?;
    s.fetch("an epoch ahead", &next(first, 2, &all))?;
    s.fetch("a negative epoch", &next(first, -2, &all))?;
    let same = s.fetch("the right epoch", &next(first, 1, &[]))?;
    s.note("the id stays", same == first);
    s.fetch("an epoch again", &next(first, 1, &[]))?;
    s.fetch("an unknown session", &next(first ^ 0x5555, 1, &all))?;
    s.fetch("an epoch without a session", &next(0, 1, &all))?;

    let second = s.fetch("starting over", &next(first, 0, &all))?;
    s.fetch("the session that was replaced", &next(first, 2, &[]))?;
    s.fetch("closing", &next(second, -1, &all))?;
    s.fetch("the session that was closed", &next(second, 1, &[]))?;
    s.fetch("opening with no partitions", &next(0, 0, &[])).map(drop)
}

/// A partition that was served goes to the back, so a tight limit starves none.
fn fairness(s: &mut Session) -> Result<()> {
    let topic = filled(s)?;
    let id = s.fetch(
        "opening",
        &next(0, 0, &[(&topic, 0, 0), (&topic, 1, 0), (&topic, 2, 0)]).with_max_bytes(1),
    )?;
    for epoch in 1..=4 {
        s.fetch(&format!("round {epoch}"), &next(id, epoch, &[]).with_max_bytes(1))?;
    }
    Ok(())
}

fn errors_in_a_session(s: &mut Session) -> Result<()> {
    let (topic, absent) = (s.create("topic", 2, &[])?, s.absent("absent"));
    let id = s.fetch("opening", &next(0, 0, &[(&topic, 0, 0), (&topic, 1, 5), (&absent, 0, 0)]))?;
    s.fetch("errors are repeated", &next(id, 1, &[]))?;
    s.fetch("an error is mended", &next(id, 2, &[(&topic, 1, 0)]))?;
    s.fetch("after that", &next(id, 3, &[]))?;
    s.arrange(&delete_topics(&[&topic.name], 6))?;
    s.fetch("the topic is deleted", &next(id, 4, &[]))?;
    s.create("topic", 1, &[])?;
    s.fetch("and made again", &next(id, 5, &[])).map(drop)
}

//! The cases, by subject. Each file lists its own in `cases`.

mod classic_groups;
mod cluster;
mod commits;
mod configs;
mod consumer_groups;
mod fetch;
mod fetch_sessions;
mod framing;
mod idempotence;
mod metadata;
mod offsets;
mod produce;
mod topics;

use anyhow::Result;
use kafka_protocol::messages::ApiKey;

use crate::session::Session;

#[derive(Clone)]
pub(crate) struct Case {
    pub(crate) name: &'static str,
    /// The case runs in every version of this API from `since` on.
    pub(crate) api: ApiKey,
    pub(crate) since: i16,
    pub(crate) run: fn(&mut Session) -> Result<()>,
}

/// `cases![Fetch: limits, Fetch since 7: sessions]` makes the file's `CASES`.
macro_rules! cases {
    ($($api:ident $(since $since:literal)?: $run:ident),* $(,)?) => {
        pub(super) const CASES: &[super::Case] = &[$(super::Case {
            name: stringify!($run),
            api: kafka_protocol::messages::ApiKey::$api,
            since: 0 $(+ $since)?,
            run: $run,
        }),*];
    };
}
use cases;

pub(crate) fn all() -> Vec<Case> {
    [
        framing::CASES,
        metadata::CASES,
        topics::CASES,
        configs::CASES,
        produce::CASES,
        idempotence::CASES,
        fetch::CASES,
        fetch_sessions::CASES,
        offsets::CASES,
        cluster::CASES,
        commits::CASES,
        classic_groups::CASES,
        consumer_groups::CASES,
    ]
    .concat()
}

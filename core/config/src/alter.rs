//! Changing settings while the cluster runs.

use ottla_wire::{ApiError, ErrorCode};

use crate::table::TOPIC;
use crate::value::Quoted;
use crate::{Overrides, spelling};

/// Whether a topic may have these overrides.
pub fn check_topic_overrides(overrides: &Overrides) -> Result<(), ApiError> {
    let invalid = |message| ApiError { code: ErrorCode::InvalidConfig, message: Some(message) };
    for (key, text) in overrides {
        let setting = TOPIC.get(key).ok_or_else(|| {
            let hint =
                spelling::meant_for_topic(key).map(|meant| format!("; did you mean {meant}?"));
            invalid(format!(
                "{} is not a topic setting{}",
                Quoted::new(key),
                hint.unwrap_or_default()
            ))
        })?;
        setting.check(text).map_err(|why| invalid(format!("{key} {why}")))?;
    }
    Ok(())
}

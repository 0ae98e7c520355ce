//! The history of one simulation, as it is written.

use tracing::debug;

use crate::history::{Answer, Event, History, Moment};
use crate::shared::Shared;
use crate::trace;

#[derive(Clone, Default)]
pub(crate) struct Recorder(Shared<History>);

impl Recorder {
    pub(crate) fn now(&self) -> Moment {
        self.history(History::now)
    }

    pub(crate) fn record(&self, event: Event) {
        trace::digest(&event);
        match &event {
            Event::Observed { partition, answer: Answer::Records { from, entries }, .. } => {
                let values = || entries.iter().filter_map(|entry| entry.value).collect::<Vec<_>>();
                debug!("{partition:?} from {from} holds {:?}", values());
            }
            Event::Observed { partition, answer, .. } => debug!("{partition:?}: {answer:?}"),
            event => debug!("{event:?}"),
        }
        self.0.lock().push(event);
    }

    pub(crate) fn history<T>(&self, look: impl FnOnce(&History) -> T) -> T {
        look(&self.0.lock())
    }
}

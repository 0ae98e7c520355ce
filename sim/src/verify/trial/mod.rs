//! One run: the real core and client under the user's settings, through one plan of faults.

mod application;
mod diary;
mod nemesis;
mod plan;
mod scene;
mod story;

use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::select;
use madsim::time::{sleep, timeout};
use tracing::Level;

use self::application::Sender;
use self::diary::{Diary, Event};
pub(crate) use self::diary::{Kind, Outcome, Service};
use self::nemesis::Nemesis;
use self::plan::Plan;
pub(crate) use self::plan::{Fault, Run};
use self::scene::Scene;
use self::story::Teller;
use super::report::Story;
use super::settings::Subject;
use crate::chronicle::Chronicle;
use crate::simulate;

/// The producer rests after so many, so that a long outage makes no long log.
const MAX_RECORDS: u32 = 40;

pub(crate) struct Trial<'a> {
    subject: &'a Subject,
    run: Run,
    plan: Plan,
    events: Vec<(Duration, Event)>,
    chronicle: Chronicle,
    pub(crate) outcome: Outcome,
    /// All that the nodes and clients did, if that was asked for.
    pub(crate) timeline: Vec<String>,
}

impl<'a> Trial<'a> {
    pub(crate) fn make(subject: &'a Subject, run: Run) -> Result<Trial<'a>> {
        Trial::of_plan(subject, run, Plan::draw(subject, run), None)
    }

    /// The same again, with its timeline.
    pub(crate) fn in_detail(&self) -> Result<Trial<'a>> {
        Trial::of_plan(self.subject, self.run, self.plan.clone(), Some(Level::DEBUG))
    }

    /// One that still has this kind of loss, and no fault that it can do without.
    pub(crate) fn shrink(self, kind: Kind) -> Result<Trial<'a>> {
        for plan in self.plan.simpler() {
            let simpler = Trial::of_plan(self.subject, self.run, plan, None)?;
            if simpler.outcome.has(kind) {
                return simpler.shrink(kind);
            }
        }
        Ok(self)
    }

    /// Of two stories, that of the lesser is the better: it needs its named fault, and less else.
    pub(crate) fn clutter(&self) -> (bool, usize) {
        (self.plan.fault.is_none(), self.plan.troubles.len())
    }

    pub(crate) fn story(&self, kind: Kind) -> Story {
        let Trial { subject, events, chronicle, .. } = self;
        let lines = Teller { subject, events, chronicle }.tell(&self.outcome, kind);
        Story {
            kind,
            lines,
            needs_fault: self.plan.fault.is_some(),
            replay: Some(self.run.to_string()),
        }
    }

    fn of_plan(subject: &'a Subject, run: Run, plan: Plan, detail: Option<Level>) -> Result<Self> {
        let (diary, chronicle) = (Diary::default(), Chronicle::default());
        let inside = (subject.clone(), plan.clone(), diary.clone(), chronicle.clone());
        let report = simulate(plan.seed, detail, move |world| {
            let (subject, plan, diary, chronicle) = inside;
            perform(Rc::new(Scene { world, subject, plan, diary, chronicle }))
        });
        if let Some(violation) = report.violation {
            bail!(
                "run {run} met a bug in Ottla or its simulator, so there is no verdict: {violation}"
            );
        }
        let events = diary.take();
        let outcome = Outcome::judge(&events, subject.producer.checks_results);
        Ok(Trial { subject, run, plan, events, chronicle, outcome, timeline: report.timeline })
    }
}

async fn perform(scene: Rc<Scene>) {
    scene.set_up().await;
    let (nemesis, mut sender) = (Nemesis::new(&scene), Sender::connect(&scene).await);
    let has_begun = || scene.diary.has(|event| matches!(event, Event::ConsumerBegan));
    scene.demand("the consumer to begin", scene.until(has_begun)).await;
    if !scene.plan.is_group_new {
        sender.send(2).await;
        // A producer may be set so that nothing gets through, or not soon.
        let has_committed = || scene.diary.has(|event| matches!(event, Event::Committed(_)));
        _ = timeout(scene.sessions(30.0), scene.until(has_committed)).await;
    }
    let load = async {
        sender.send(MAX_RECORDS).await;
        pending::<()>().await;
    };
    select(pin!(nemesis.rage()), pin!(load)).await;
    sender.send(2).await;
    sender.finish().await;
    // What a cut has held up arrives within this.
    sleep(Duration::from_millis(500)).await;
    scene.audit().await;
}

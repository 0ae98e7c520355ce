//! A clean stop: hand the work over, answer what is in flight, and leave nothing to recover.

use std::rc::Rc;

use ottla_cluster::Standing;
use ottla_machine::probe;

use crate::control::Control;

pub(crate) async fn run(control: Rc<Control>) {
    let Control { io, setup, member, .. } = &*control;
    tracing::info!("stopping");
    if setup.config.cluster.controlled_shutdown && !member.is_alone() {
        hand_over(&control).await;
    }
    control.on_every_shard(async |broker| broker.connections.close_all(&broker.io).await).await;
    let outcomes = control.on_every_shard(async |broker| broker.partitions.stop().await).await;
    if outcomes.into_iter().all(|is_clean| is_clean)
        && let Err(error) = ottla_storage::note_clean_stop(io, &setup.config, member.run()).await
    {
        tracing::warn!("{error}; the next start will not know that this stop was clean");
    }
    member.stop().await;
    io.exit(Ok(()));
}

/// Without a controller it gives up after a while, since the others may all be stopping too.
async fn hand_over(control: &Control) {
    let Control { io, setup, member, .. } = control;
    let (id, cluster) = (setup.config.node_id, &setup.config.cluster);
    control.is_leaving.set(true);
    member.set_wants_relief(true);
    let is_active = || {
        control.published.borrow().broker(id).is_some_and(|own| own.standing == Standing::Active)
    };
    let relieved = control.image_published.wait_while(is_active);
    if io.before(io.now() + cluster.session_timeout, relieved).await.is_some() {
        probe!("leadership handed over before a stop");
    }
    member.step_down().await;
}

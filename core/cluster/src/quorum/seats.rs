//! Who is in the quorum, and who votes.
//!
//! Every node that sends heartbeats becomes a learner. Up to three that may vote become voters, and
//! a wiped voter's seat goes to its own new self once that has caught up.

use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::select;
use openraft::ChangeMembers;
use ottla_machine::probe;
use ottla_wire::{ApiError, BrokerId, DirectoryId, ErrorCode};
use serde::{Deserialize, Serialize};

use super::Quorum;
use crate::sessions::Heartbeat;
use crate::store::{Members, Seat, Seating, VoterId};

const AUTOMATIC_VOTERS: usize = 3;

/// An operator's wish that a node vote, or not. It holds until the next, whatever the voters' number.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SeatChange {
    pub node: BrokerId,
    /// If given, the node must have this one.
    pub disk: Option<DirectoryId>,
    pub votes: bool,
}

enum Step {
    Change(ChangeMembers<VoterId, Seating>),
    StepDown,
}

pub(super) async fn keep(quorum: Rc<Quorum>) {
    let Quorum { io, sessions, election_timeout, .. } = &*quorum;
    loop {
        quorum.wait_until(|| quorum.leads()).await;
        let changed = sessions.changed();
        let step = next_step(&quorum, &quorum.members(), &sessions.all_present());
        let has_moved = match step {
            Some(Step::Change(change)) => quorum.change_members(change).await,
            Some(Step::StepDown) => {
                quorum.step_down().await;
                false
            }
            None if quorum.is_alone() => {
                changed.await;
                continue;
            }
            None => false,
        };
        if !has_moved {
            select(changed, pin!(io.sleep(*election_timeout / 4))).await;
        }
    }
}

fn next_step(quorum: &Quorum, members: &Members, present: &[Heartbeat]) -> Option<Step> {
    let set_voters = |voters| Some(Step::Change(ChangeMembers::ReplaceAllVoters(voters)));
    let voters = match &members.voters[..] {
        [voters] => voters,
        joint => return set_voters(joint.last()?.clone()),
    };
    if let Some(news) = present.iter().find_map(|heartbeat| news_of(members, heartbeat)) {
        return Some(Step::Change(ChangeMembers::SetNodes([news].into())));
    }

    let now_on = |node| present.iter().find(|it| it.from.id.node == node).map(|it| it.from.id);
    let committed = quorum.view().committed;
    let is_ready = |id: &VoterId| {
        let Seating { may_vote, seat, .. } = members.all[id];
        let has_caught_up = quorum.log_end_of(*id) >= Some(committed);
        may_vote && seat != Seat::Barred && now_on(id.node) == Some(*id) && has_caught_up
    };
    let without = |id: &VoterId| voters - &BTreeSet::from([*id]);
    for (id, seating) in &members.all {
        let successor = now_on(id.node).filter(|now| now != id);
        if !voters.contains(id) {
            let is_forgotten =
                now_on(id.node).is_none() && quorum.image().broker(id.node).is_none();
            if successor.is_some() || is_forgotten {
                return Some(Step::Change(ChangeMembers::RemoveNodes([*id].into())));
            }
            let is_wanted = seating.seat == Seat::Wanted || voters.len() < AUTOMATIC_VOTERS;
            if is_wanted && is_ready(id) && voters.iter().all(|voter| voter.node != id.node) {
                probe!("voter added");
                return set_voters(voters | &BTreeSet::from([*id]));
            }
        } else if let Some(successor) = successor.filter(is_ready) {
            probe!("wiped voter replaced");
            return set_voters(&without(id) | &BTreeSet::from([successor]));
        } else if (seating.seat == Seat::Barred || !seating.may_vote)
            && can_spare(voters, *id, present)
        {
            return if *id == quorum.own { Some(Step::StepDown) } else { set_voters(without(id)) };
        }
    }
    None
}

/// Whether a majority of the other voters is there. Or else the quorum would stop for good.
fn can_spare(voters: &BTreeSet<VoterId>, voter: VoterId, present: &[Heartbeat]) -> bool {
    let others =
        present.iter().map(|it| it.from.id).filter(|id| *id != voter && voters.contains(id));
    2 * others.count() > voters.len() - 1
}

/// The node's seating, if the members lack it or have another.
fn news_of(members: &Members, heartbeat: &Heartbeat) -> Option<(VoterId, Seating)> {
    let Heartbeat { from, may_vote, .. } = heartbeat;
    let known = members.all.get(&from.id);
    let mut selves = members.all.iter().filter(|(id, _)| id.node == from.id.node);
    let was_barred = selves.any(|(_, seating)| seating.seat == Seat::Barred);
    let seat = known.map_or(if was_barred { Seat::Barred } else { Seat::Automatic }, |it| it.seat);
    let seating = Seating { address: from.address.clone(), may_vote: *may_vote, seat };
    (known != Some(&seating)).then_some((from.id, seating))
}

impl Quorum {
    /// Ends when the wish is committed, and has been carried out or has had some time to be.
    pub(crate) async fn change_seat(&self, change: SeatChange) -> Result<(), ApiError> {
        let (id, seating) = check(&self.members(), &self.sessions.all_present(), change)?;
        let seat = if change.votes { Seat::Wanted } else { Seat::Barred };
        let wish = ChangeMembers::SetNodes([(id, Seating { seat, ..seating })].into());
        let is_done = || {
            let members = self.members();
            members.voters.len() == 1
                && members.is_voter(id) == change.votes
                && self.are_members_committed()
        };
        let deadline = self.io.now() + 10 * self.election_timeout;
        if self.change_members(wish).await
            && self.io.before(deadline, self.wait_until(is_done)).await.is_some()
        {
            return Ok(());
        }
        let message = "The voters have not changed yet, and may do so later.";
        Err(ApiError::new(ErrorCode::RequestTimedOut, message))
    }

    /// Says whether the change is known to be committed.
    async fn change_members(&self, change: ChangeMembers<VoterId, Seating>) -> bool {
        let before = self.members().voter_ids();
        let changed = self.while_leading(self.raft.change_membership(change, true)).await;
        let Some(Ok(changed)) = changed else { return false };
        // The next step must be planned from the members that this one made.
        self.wait_until(|| self.view().committed > changed.log_id.index).await;
        let voters = self.members().voter_ids();
        if voters != before {
            let nodes: Vec<_> = voters.iter().map(|id| id.node.0).collect();
            tracing::info!("the metadata quorum's voters are now nodes {nodes:?}");
        }
        true
    }
}

fn check(
    members: &Members,
    present: &[Heartbeat],
    change: SeatChange,
) -> Result<(VoterId, Seating), ApiError> {
    let SeatChange { node, disk, votes } = change;
    let is_meant = |id: &VoterId| id.node == node && disk.is_none_or(|disk| disk == id.disk);
    let named = members.all.iter().filter(|(id, _)| is_meant(id));
    let found = named.max_by_key(|(id, _)| members.is_voter(**id));
    let refuse = |code, why: &str| Err(ApiError::new(code, format!("Node {node} {why}.")));
    match found.map(|(id, seating)| (*id, seating, members.is_voter(*id))) {
        None if votes => refuse(ErrorCode::InvalidRequest, "is not in the cluster; start it first"),
        None | Some((_, _, false)) if !votes => refuse(ErrorCode::VoterNotFound, "is not a voter"),
        Some((_, _, true)) if votes => refuse(ErrorCode::DuplicateVoter, "is a voter already"),
        Some((_, Seating { may_vote: false, .. }, _)) if votes => {
            refuse(ErrorCode::InvalidRequest, "does not have the controller role")
        }
        Some(_) if !votes && members.voter_ids().len() == 1 => {
            refuse(ErrorCode::InvalidRequest, "is the only voter")
        }
        Some((id, ..)) if !votes && !members.voters.iter().all(|it| can_spare(it, id, present)) => {
            refuse(
                ErrorCode::InvalidRequest,
                "is needed for a majority; remove the voters that are down first",
            )
        }
        found => Ok(found.map(|(id, seating, _)| (id, seating.clone())).expect("None is refused")),
    }
}

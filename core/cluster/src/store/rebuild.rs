//! Makes one stopped member the whole quorum, for when a majority of the voters is gone for good.

use std::fmt;

use ottla_machine::{Io, probe};
use ottla_wire::{BrokerId, ClusterId};

use super::contents::*;
use super::files::Directory;
use crate::{OpenError, OpenOptions, controller};

/// What a stopped member holds. The best survivor has the greatest term, and then the most entries.
pub struct Survivor {
    node: BrokerId,
    cluster: ClusterId,
    last: Option<EntryId>,
    voters: Vec<BrokerId>,
}

/// Describes the member as it was found. It is changed only if `is_confirmed`.
pub async fn rebuild_quorum(
    io: &Io,
    options: &OpenOptions,
    is_confirmed: bool,
) -> Result<Survivor, OpenError> {
    let (directory, mut contents) =
        Directory::read(io, &options.directory).await?.ok_or(OpenError::Blank)?;
    let cluster = contents.founding.as_ref().ok_or(OpenError::Blank)?.cluster;
    // Any entry that it holds may have been committed by the others.
    contents.committed = contents.last();
    let mut contents = contents.compacted();
    let voters = contents.snapshot.members.voter_ids().iter().map(|id| id.node).collect();
    let survivor = Survivor { node: contents.owner.node, cluster, last: contents.last(), voters };
    if is_confirmed {
        probe!("quorum rebuilt");
        take_over(&mut contents, io, options);
        directory.resume(contents).await?;
    }
    Ok(survivor)
}

fn take_over(contents: &mut Contents, io: &Io, OpenOptions { node, .. }: &OpenOptions) {
    // Old voters that return could form a majority of their own. Now they are refused.
    contents.founding.iter_mut().for_each(|founding| founding.lineage = io.random());
    let (owner, term) = (contents.owner, contents.vote.term + 1);
    contents.apply(Change::Vote(Vote { term, candidate: owner, elected: true }));

    let seating = Seating { address: node.quorum_address(), may_vote: true, seat: Seat::Automatic };
    let members = Members { voters: vec![[owner].into()], all: [(owner, seating)].into() };
    let image = &contents.snapshot.image;
    let records = controller::after_rebuild(image, node, io).into();
    for payload in [Payload::Members(members), Payload::Records { basis: image.version(), records }]
    {
        let id = EntryId { term, index: index_after(contents.last()) };
        contents.apply(Change::Append(Entry { id, payload }));
    }
}

impl Survivor {
    /// Its last term, and its number of entries.
    pub fn rank(&self) -> (u64, u64) {
        (self.last.map_or(0, |last| last.term), index_after(self.last))
    }
}

impl fmt::Display for Survivor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Survivor { node, cluster, voters, .. } = self;
        let (term, entries) = self.rank();
        let voters: Vec<_> = voters.iter().map(|voter| voter.0).collect();
        write!(
            formatter,
            "node {node} of cluster {cluster} holds the metadata log up to term {term}, with \
             {entries} entries; its voters are nodes {voters:?}"
        )
    }
}

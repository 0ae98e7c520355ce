//! The ways in which a network comes apart.

use crate::network::{CLIENTS, Cuts, apart, one_way};
use crate::{Dice, Node};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Split {
    /// The victim is in the minority.
    Halves,
    /// Clients still reach the victim, so it may answer them as a deposed leader.
    FromPeers,
    FromAll,
    /// The victim is not heard, or does not hear.
    OneWay,
    /// Two sides reach each other only through one node.
    Bridge,
    FromController,
}

impl Split {
    pub(super) const ALL: [Split; 6] = {
        use Split::*;
        [Halves, FromPeers, FromAll, OneWay, Bridge, FromController]
    };

    pub(super) fn cuts(
        self,
        victim: &Node,
        nodes: &[Node],
        controller: &Node,
        dice: &mut Dice,
    ) -> Cuts {
        let (own, controller) = (victim.address().ip(), controller.address().ip());
        let mut others = Vec::from_iter(nodes.iter().map(|node| node.address().ip()));
        others.retain(|ip| *ip != own);
        dice.shuffle(&mut others);
        let (near, far) = others.split_at(nodes.len() / 2 - 1);
        let side = [near, &[own]].concat();
        match self {
            Split::Halves => apart(&side, far),
            Split::FromPeers => apart(&[own], &others),
            Split::FromAll => apart(&[own], &[&others[..], &[CLIENTS]].concat()),
            Split::OneWay if dice.chance(0.5) => one_way(&[own], &others),
            Split::OneWay => one_way(&others, &[own]),
            Split::Bridge => apart(&side, &far[1..]),
            Split::FromController if own == controller => apart(&[own], &others[..1]),
            Split::FromController => apart(&[own], &[controller]),
        }
    }
}

//! Situations that take too many steps to arise by chance. A few seeds are built around one.

use crate::Dice;

/// It happens once, amid the seed's other faults, to a first topic that suits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Theme {
    /// More arrives during one slow commit than a round of the journal takes.
    Surge,
    /// The metadata outgrows the room that its log keeps, on a full disk.
    Ballast,
    /// A partition's only replica loses records, and the operator accepts that.
    Salvage,
    /// A replica falls behind its log's start, and is then all that an unclean election has.
    Stranding,
    /// The operator rebuilds the quorum from one node.
    Rebuild,
    /// One node's fault stays, and the others must make progress without it.
    Siege,
}

impl Theme {
    pub(crate) fn draw(nodes: usize, dice: &mut Dice) -> Option<Theme> {
        use Theme::*;
        let odds: &[_] = match nodes {
            1 => &[(Surge, 0.015), (Ballast, 0.025), (Salvage, 0.1)],
            _ => &[
                (Ballast, 0.01),
                (Salvage, 0.04),
                (Stranding, 0.03),
                (Rebuild, 0.05),
                (Siege, 0.1),
            ],
        };
        odds.iter().find(|(_, odds)| dice.chance(*odds)).map(|(theme, _)| *theme)
    }
}

//! Picks the winner among the providers that fit.

use std::cmp::Reverse;

use anyhow::{Result, ensure};

use crate::{
    Choice, Provider, Rejection,
    matching::{FILTERS, Query},
};

/// One contest among providers, for one node or for a pattern that ends at it.
#[derive(Clone, Debug)]
pub struct Decision {
    pub node: usize,
    /// `None` only where no fusion fits, so that the node's own provider stands.
    pub winner: Option<Choice>,
    /// The one that the circuit names first, then the nearest.
    pub losers: Vec<Rejection>,
}

impl Query<'_> {
    /// Applies priority to the providers that passed every filter.
    pub fn decide(&self, node: usize, offers: impl Iterator<Item = Result<Choice, Rejection>>) -> Result<Decision> {
        let (mut fitting, mut losers) = (Vec::new(), Vec::new());
        for offer in offers {
            match offer {
                Ok(choice) => fitting.push(choice),
                Err(rejection) => losers.push(rejection),
            }
        }
        fitting.sort_by_key(|choice| Reverse(choice.provider().map.selection.priority));
        let mut fitting = fitting.into_iter();
        let winner = fitting.next();
        for (best, other) in winner.iter().cycle().zip(fitting) {
            let (best, other) = (best.provider(), other.provider());
            let (ours, theirs) = (&best.map.selection, &other.map.selection);
            let conflict = |key: &str, problem: String| {
                let cite = |provider: &Provider| format!("{} ({})", provider.id(), provider.document.locate(key));
                format!("{}: {} and {} both fit, {problem}", self.graph.nodes[node].span, cite(best), cite(other))
            };
            let across = || format!("and priority cannot rank groups {:?} and {:?}", ours.group, theirs.group);
            ensure!(ours.group == theirs.group, conflict("selection.group", across()));
            ensure!(
                ours.priority != theirs.priority,
                conflict("selection.priority", format!("tied at priority {}", ours.priority))
            );
            let reason = format!("{} is below the {} of {}", theirs.priority, ours.priority, best.id());
            losers.push(Rejection { provider: other.clone(), field: "priority", reason });
        }
        let named = self.graph.nodes[node].requires[self.phase].provider.as_deref();
        let nearness = |loser: &Rejection| FILTERS.iter().position(|field| *field == loser.field);
        let is_named = |loser: &Rejection| named == Some(loser.provider.id());
        losers.sort_by_key(|loser| Reverse((is_named(loser), nearness(loser), loser.provider.serves(self.target))));
        Ok(Decision { node, winner, losers })
    }
}

//! Drafts with the model's own draft head, which goes on from a token and the hidden row that it was drawn from.

use std::collections::HashMap;

use anyhow::Result;
use kerncast_error::require;

use super::{
    Draft, Drafter, Drafting, Lookup, Target,
    levels::{Levels, Network, with_ancestors},
};
use crate::{Sequence, Session, session::Rows};

#[derive(Default)]
pub(crate) struct HeadDrafter {
    /// The hidden row that each expanded node gave.
    hidden: HashMap<Option<usize>, Vec<f32>>,
}

impl HeadDrafter {
    pub fn with(lookup: Lookup) -> Box<dyn Drafter> {
        Box::new(Levels::new(Self::default(), lookup))
    }
}

impl Network for HeadDrafter {
    fn room(&self, drafting: &mut Drafting) -> Option<[usize; 2]> {
        let Target { session, sequence } = &mut drafting.target;
        // Making room in a full pool is for the scheduler, once it has settled on the step.
        let is_ready = !sequence.hidden.is_empty() && sequence.state.reserve(1 + drafting.room).is_ok();
        is_ready.then(|| [drafting.room, session.model.branching_room(drafting.history.len())])
    }

    fn predict(&mut self, drafting: &mut Drafting, draft: &Draft, frontier: &[Option<usize>]) -> Result<Vec<f32>> {
        let Target { session, sequence } = &mut drafting.target;
        let nodes = with_ancestors(draft, frontier);
        let layout = draft.lay_out(&nodes);
        let tokens = [&drafting.history[drafting.history.len() - 1..], &layout.tokens].concat();
        let mut hidden = sequence.hidden.clone();
        nodes.iter().for_each(|&node| hidden.extend(&self.hidden[&draft.nodes[node].parent]));
        let rows = Rows { sequence, tokens: &tokens, paths: &layout.paths, wanted: frontier.len() };
        let logits = session.step_draft_head(rows, &hidden)?.to_vec();
        for (row, &node) in frontier.iter().enumerate() {
            self.hidden.insert(node, session.hidden_row(row).to_vec());
        }
        Ok(logits)
    }
}

impl Session {
    /// Runs the draft head along tokens that might follow the sequence, and gives the logits after each.
    /// The sequence's last step must have given logits.
    pub fn predict_with_head(
        &mut self,
        sequence: &mut Sequence,
        tokens: &[u32],
    ) -> kerncast_error::Result<Vec<Vec<f32>>> {
        self.model.check(sequence, tokens)?;
        require!(tokens.len() <= self.model.max_draft() + 1, Input, "the draft head cannot go that far");
        require!(!sequence.hidden.is_empty(), Input, "the sequence has no hidden row for a draft head");
        let mut hidden = sequence.hidden.clone();
        let mut logits = Vec::new();
        for count in 1..=tokens.len() {
            let paths: Vec<u32> = (1..count).map(|rows| (1 << rows) - 1).collect();
            let rows = Rows { sequence, tokens: &tokens[..count], paths: &paths, wanted: 1 };
            logits.push(self.step_draft_head(rows, &hidden)?.to_vec());
            hidden.extend(self.hidden_row(0));
        }
        Ok(logits)
    }
}

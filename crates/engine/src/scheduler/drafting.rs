//! Gives the spare rows of a step to the likeliest draft tokens of all its answers.

use kerncast_error::{Classify, ErrorKind, Result};

use super::{
    Client, Scheduler,
    task::{Running, Task},
};
use crate::{
    Draft, Drafting, Session,
    draft::{MOST_ROWS, Prices, Target},
};

/// A draft, and those of its nodes that a step could take, likeliest first.
#[derive(Default)]
struct Offer {
    draft: Draft,
    nodes: Vec<usize>,
}

/// The model mostly spells forced text as its tokenizer does. The last token may well reach further.
fn forced_draft(tokens: &[u32]) -> Option<Draft> {
    let (&last, before) = tokens.split_last()?;
    let mut draft = Draft::chain(before, 0.97);
    draft.push(before.len().checked_sub(1), last, if before.is_empty() { 0.9 } else { 0.6 });
    Some(draft)
}

impl<C: Client> Running<'_, C> {
    fn offer(&mut self, session: &mut Session, prices: &Prices, most: usize) -> Result<Offer> {
        let Task { job, context, outcome, .. } = &mut self.task;
        let model = session.model.clone();
        let history = &job.prompt.tokens;
        let room = most.min(model.max_draft()).min(*context - history.len());
        let room = room.min(job.request.max_tokens - outcome.generated - 1);
        let Some(drafter) = job.drafter.as_mut().filter(|_| room > 0) else { return Ok(Offer::default()) };
        let forced = job.constraint.as_mut().map(|constraint| constraint.forced()).transpose();
        let draft = match forced.kind(ErrorKind::Constraint)?.and_then(|tokens| forced_draft(&tokens)) {
            Some(draft) => draft,
            None => {
                let target = Target { session, sequence: &mut self.sequence };
                drafter.draft(&mut Drafting { history, request: &job.request, room, prices, target })?
            }
        };
        let nodes = draft.likeliest(room, model.branching_room(history.len()), model.vocabulary());
        Ok(Offer { draft, nodes })
    }

    fn take_draft(&mut self, offer: &Offer, count: usize) {
        self.draft = offer.draft.lay_out(&offer.draft.depth_first(&offer.nodes[..count]));
        self.input.extend(&self.draft.tokens);
    }
}

impl<C: Client> Scheduler<'_, C> {
    /// For a step that reads no prompt.
    pub(super) fn draft(&mut self) {
        let jobs = self.running.iter().filter(|running| !running.input.is_empty()).count();
        let mut free = MOST_ROWS.min(self.pool.model.max_step()).saturating_sub(jobs);
        let prices = self.session.costs.prices(jobs.max(1)).filter(|prices| prices.least_chance() < 1.0);
        let mut offers = Vec::new();
        let mut index = 0;
        while let Some(running) = self.running.get_mut(index) {
            let offer = match (running.task.job.draft_tokens, &prices) {
                _ if running.input.is_empty() => Ok(Offer::default()),
                (Some(count), _) => running.offer(self.session, &Prices::fixed(), count.min(free)).map(|offer| {
                    running.take_draft(&offer, offer.nodes.len());
                    free -= offer.nodes.len();
                    Offer::default()
                }),
                (None, Some(prices)) => running.offer(self.session, prices, free),
                (None, None) => Ok(Offer::default()),
            };
            match offer {
                Ok(offer) => {
                    offers.push(offer);
                    index += 1;
                }
                Err(error) => self.finish(index, Err(error)),
            }
        }

        let mut bids: Vec<(usize, f32)> = Vec::new();
        for (index, Offer { draft, nodes }) in offers.iter().enumerate() {
            bids.extend(nodes.iter().map(|&node| (index, draft.nodes[node].chance)));
        }
        bids.sort_by(|left, right| right.1.total_cmp(&left.1));
        let chances = bids.iter().take(free).map(|(_, chance)| *chance);
        bids.truncate(prices.map_or(0, |prices| prices.best(chances, 0.0).0));
        for (index, offer) in offers.iter().enumerate().filter(|(_, offer)| !offer.nodes.is_empty()) {
            self.running[index].take_draft(offer, bids.iter().filter(|(bidder, _)| *bidder == index).count());
        }
    }
}

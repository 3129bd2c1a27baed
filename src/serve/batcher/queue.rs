//! The queued parts, grouped by the shape that they would run at, and the choice of the next batch.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::batch::{Batch, Part};
use super::layout::{Layout, round_up};

/// Parts that can be joined and that round up to one length, from the oldest on. It is never empty.
struct Group {
    length: usize,
    parts: VecDeque<Part>,
}

#[derive(Default)]
pub(super) struct Queue {
    groups: Vec<Group>,
}

/// What a free worker is to do.
pub(super) enum Next {
    Run(Batch),
    /// The oldest part may wait for its batch to fill until then.
    WaitUntil(Instant),
    Sleep,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.groups.iter().map(|group| group.parts.len()).sum()
    }

    pub fn push(&mut self, layout: &Layout, part: Part) {
        let length = round_up(&layout.lengths, part.request.length);
        let suits = |it: &&mut Group| {
            it.length == length && layout.can_join(&it.parts[0].request, &part.request)
        };
        match self.groups.iter_mut().find(suits) {
            Some(group) => group.parts.push_back(part),
            None => self.groups.push(Group { length, parts: VecDeque::from([part]) }),
        }
    }

    /// Takes out the parts that nobody waits for, or whose deadline has passed.
    pub fn sweep(&mut self, now: Instant, dropped: &mut Vec<Part>) {
        let is_dead =
            |part: &Part| part.answer.is_canceled() || part.deadline.is_some_and(|it| it <= now);
        for Group { parts, .. } in self.groups.iter_mut().filter(|it| it.parts.iter().any(is_dead))
        {
            for _ in 0..parts.len() {
                let part = parts.pop_front().expect("there are this many");
                if is_dead(&part) { dropped.push(part) } else { parts.push_back(part) }
            }
        }
        self.groups.retain(|group| !group.parts.is_empty());
    }

    /// The next batch is that of the oldest part, so that none starves. Until that has waited for
    /// `patience`, only a full batch is run.
    pub fn next(&mut self, layout: &Layout, now: Instant, patience: Duration) -> Next {
        let indices = 0..self.groups.len();
        let Some(oldest) = indices.clone().min_by_key(|&at| self.groups[at].parts[0].queued) else {
            return Next::Sleep;
        };
        let (most, queued) = (layout.most_rows(), self.groups[oldest].parts[0].queued);
        let is_full = |&at: &usize| {
            self.groups[at].parts.iter().map(|it| it.rows.len()).sum::<usize>() >= most
        };
        let chosen = match now.saturating_duration_since(queued) >= patience {
            true => oldest,
            false => match indices.clone().find(is_full) {
                Some(full) => full,
                None => return queued.checked_add(patience).map_or(Next::Sleep, Next::WaitUntil),
            },
        };
        let mut batch = Batch { parts: Vec::new(), size: most, length: self.groups[chosen].length };
        take(&mut self.groups[chosen].parts, &mut batch);
        batch.size = round_up(&layout.batch_sizes, batch.rows());

        // The spare rows cost nothing more, so shorter parts take them, the longest first.
        self.groups.retain(|group| !group.parts.is_empty());
        self.groups.sort_unstable_by_key(|group| std::cmp::Reverse(group.length));
        for group in &mut self.groups {
            if group.length < batch.length
                && layout.can_join(&group.parts[0].request, &batch.parts[0].request)
            {
                take(&mut group.parts, &mut batch);
            }
        }
        self.groups.retain(|group| !group.parts.is_empty());
        Next::Run(batch)
    }
}

fn take(parts: &mut VecDeque<Part>, batch: &mut Batch) {
    let mut room = batch.size - batch.rows();
    while let Some(rows) = parts.front().map(|part| part.rows.len()).filter(|&rows| rows <= room) {
        room -= rows;
        batch.parts.extend(parts.pop_front());
    }
}

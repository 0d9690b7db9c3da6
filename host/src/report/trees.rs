//! The ticket trees most worth a look, and the stops.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::Serialize;
use workticket::{Cause, Code, EventKind};

use super::leaders::fingerprint;
use crate::store::StoredEvent;

/// Tickets admitted while this many are live are counted, and not followed.
const MOST_LIVE: usize = 200_000;
const TREES_PER_MERIT: usize = 2;
/// Besides a tree's first stopped ticket and its first refused one.
const LANES: usize = 8;
const MARKS: usize = 24;
const STOPS: usize = 12;

/// What makes a tree telling: tickets stopped, refusals, and size.
const MERITS: [fn(&Sketch) -> u64; 3] = [|it| it.stopped, |it| it.refusals, |it| it.tickets];

/// The survey: it follows live tickets, and keeps the best trees by each merit.
#[derive(Default)]
pub(super) struct Forest {
    /// Each live ticket's root and depth.
    live: HashMap<u64, (u64, u8)>,
    growing: HashMap<u64, Sketch>,
    best: [Vec<Sketch>; MERITS.len()],
    roots: u64,
}

#[derive(Clone, Copy, Default)]
struct Sketch {
    root: u64,
    /// Of the root's principal and kind: one tree stands for all that are alike in those.
    likeness: u64,
    tickets: u64,
    refusals: u64,
    stopped: u64,
    /// The id and depth of its first stopped ticket, and of its first refused one.
    pinned: [Option<(u64, u8)>; 2],
}

#[derive(Default, Serialize)]
pub(super) struct Timeline {
    pub(super) trees: Vec<Tree>,
    trees_left_out: u64,
    /// The latest.
    stops: VecDeque<Stop>,
    stops_left_out: u64,
    /// Each drawn ticket's tree.
    #[serde(skip)]
    drawn: HashMap<u64, usize>,
    /// The tree and depth of each root and pinned ticket.
    #[serde(skip)]
    awaited: HashMap<u64, (usize, u8)>,
}

#[derive(Default, Serialize)]
pub(super) struct Tree {
    work_item: Option<String>,
    tickets: u64,
    /// Each follows its parent.
    pub(super) lanes: Vec<Lane>,
}

/// One ticket's life. Times are in nanoseconds since the Unix epoch.
#[derive(Serialize)]
pub(super) struct Lane {
    ticket: u64,
    depth: u8,
    principal: Option<String>,
    kind: Option<String>,
    would_deny: Option<Code>,
    pub(super) start: u64,
    pub(super) end: Option<u64>,
    cause: Option<Cause>,
    refusals: u64,
    /// When its first few refusals were.
    pub(super) marks: Vec<u64>,
}

#[derive(Serialize)]
struct Stop {
    at: u64,
    name: Option<String>,
    reason: Option<String>,
    revoked: u64,
    enforced: bool,
}

impl Forest {
    pub(super) fn survey(&mut self, event: &StoredEvent) {
        match event.event {
            EventKind::Admitted => self.admit(event),
            EventKind::Refused => {
                if let Some((tree, depth)) = self.tree_of(event.ticket) {
                    tree.refusals += u64::from(event.count);
                    tree.pinned[1].get_or_insert((event.ticket, depth));
                }
            }
            EventKind::Ended => self.end(event),
            // No ticket outlives its gate.
            EventKind::Opened => self.fell(),
            _ => {}
        }
    }

    pub(super) fn choose(mut self) -> Timeline {
        self.fell();
        let mut timeline = Timeline::default();
        for sketch in self.best.iter().flatten() {
            if !timeline.awaited.contains_key(&sketch.root) {
                let place = timeline.trees.len();
                let tickets = sketch.pinned.into_iter().flatten().chain([(sketch.root, 0)]);
                timeline.awaited.extend(tickets.map(|(id, depth)| (id, (place, depth))));
                timeline.trees.push(Tree { tickets: sketch.tickets, ..Tree::default() });
            }
        }
        timeline.trees_left_out = self.roots - timeline.trees.len() as u64;
        timeline
    }

    fn admit(&mut self, event: &StoredEvent) {
        let (id, has_room) = (event.ticket, self.live.len() < MOST_LIVE);
        self.roots += u64::from(event.related == 0);
        let (tree, depth) = if event.related == 0 && has_room {
            let likeness = fingerprint((event.principal, event.kind));
            let sketch = Sketch { root: id, likeness, ..Sketch::default() };
            (self.growing.entry(id).or_insert(sketch), 0)
        } else if let Some((tree, depth)) = self.tree_of(event.related) {
            (tree, depth.saturating_add(1))
        } else {
            return;
        };
        tree.tickets += 1;
        if event.shadowed {
            tree.refusals += 1;
            tree.pinned[1].get_or_insert((id, depth));
        }
        let root = tree.root;
        if has_room {
            self.live.insert(id, (root, depth));
        }
    }

    fn end(&mut self, event: &StoredEvent) {
        if event.cause == Some(Cause::Stopped)
            && let Some((tree, depth)) = self.tree_of(event.ticket)
        {
            tree.stopped += 1;
            tree.pinned[0].get_or_insert((event.ticket, depth));
        }
        self.live.remove(&event.ticket);
        if let Some(tree) = self.growing.remove(&event.ticket) {
            self.consider(tree);
        }
    }

    fn tree_of(&mut self, ticket: u64) -> Option<(&mut Sketch, u8)> {
        let &(root, depth) = self.live.get(&ticket)?;
        Some((self.growing.get_mut(&root)?, depth))
    }

    /// Ends every tree that is still growing.
    fn fell(&mut self) {
        self.live.clear();
        for tree in std::mem::take(&mut self.growing).into_values() {
            self.consider(tree);
        }
    }

    fn consider(&mut self, tree: Sketch) {
        for (best, merit) in self.best.iter_mut().zip(MERITS) {
            let rank = |it: &Sketch| std::cmp::Reverse((merit(it), it.tickets, it.root));
            let is_full = best.len() == TREES_PER_MERIT;
            let rival = (best.iter().position(|it| it.likeness == tree.likeness))
                .or(is_full.then_some(TREES_PER_MERIT - 1));
            match rival {
                _ if merit(&tree) == 0 => continue,
                Some(place) if rank(&tree) < rank(&best[place]) => best[place] = tree,
                Some(_) => continue,
                None => best.push(tree),
            }
            best.sort_by_key(rank);
        }
    }
}

impl Timeline {
    pub(super) fn count(&mut self, event: &StoredEvent) {
        match event.event {
            EventKind::Admitted => self.admit(event),
            EventKind::Ended => {
                if let Some(lane) = self.lane(event.ticket) {
                    (lane.end, lane.cause) = (Some(event.at), event.cause);
                }
            }
            EventKind::Refused => {
                if let Some(lane) = self.lane(event.ticket) {
                    lane.refusals += u64::from(event.count);
                    lane.marks.extend((lane.marks.len() < MARKS).then_some(event.at));
                }
            }
            EventKind::Stopped => {
                if self.stops.len() == STOPS {
                    self.stops.pop_front();
                    self.stops_left_out += 1;
                }
                self.stops.push_back(Stop {
                    at: event.at,
                    name: event.name.map(String::from),
                    reason: event.detail.map(String::from),
                    revoked: event.related,
                    enforced: !event.shadowed,
                });
            }
            _ => {}
        }
    }

    /// Retention may have removed a tree since the survey chose it.
    pub(super) fn finish(&mut self) {
        self.trees_left_out += self.trees.extract_if(.., |it| it.lanes.is_empty()).count() as u64;
    }

    fn admit(&mut self, event: &StoredEvent) {
        let awaited = self.awaited.remove(&event.ticket);
        let of_parent = self.drawn.get(&event.related).copied();
        let Some(place) = awaited.map(|(place, _)| place).or(of_parent) else { return };
        let Tree { lanes, work_item, .. } = &mut self.trees[place];
        let parent = lanes.iter().position(|lane| lane.ticket == event.related);
        let depth = match (awaited, parent) {
            (Some((_, depth)), _) => depth,
            (None, Some(parent)) if lanes.len() < LANES => lanes[parent].depth.saturating_add(1),
            _ => return,
        };
        if lanes.is_empty() {
            *work_item = event.work_item.map(String::from);
        }
        let after_kin = parent.map_or(lanes.len(), |parent| {
            parent + 1 + lanes[parent + 1..].iter().take_while(|lane| lane.depth >= depth).count()
        });
        let lane = Lane {
            ticket: event.ticket,
            depth,
            principal: event.principal.or(event.name).map(String::from),
            kind: event.kind.map(String::from),
            would_deny: event.code,
            start: event.at,
            end: None,
            cause: None,
            refusals: 0,
            marks: Vec::new(),
        };
        lanes.insert(after_kin, lane);
        self.drawn.insert(event.ticket, place);
    }

    fn lane(&mut self, ticket: u64) -> Option<&mut Lane> {
        let tree = &mut self.trees[*self.drawn.get(&ticket)?];
        tree.lanes.iter_mut().find(|lane| lane.ticket == ticket)
    }
}

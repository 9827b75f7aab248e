//! The events that wait to be applied, and where a batch of them may end.

use std::collections::{HashMap, VecDeque};

use crate::format::raw::{self, Value};
use crate::mongo::Namespace;
use crate::mongo::changes::ClusterTime;
use crate::mongo::merged_changes::{Event, Events};
use crate::replica::side::MOST_BYTES;

/// Each shard records its part of a transaction at a time of its own, and no event says how many
/// parts there are. They come within moments of each other, so a batch waits this long for them.
const SECONDS_BETWEEN_SHARDS: u32 = 2;

/// The fields of an event that a replica needs. One that it lacks is null.
pub struct Fields<'a> {
    pub operation: &'a [u8],
    pub namespace: Value<'a>,
    pub uuid: Value<'a>,
    pub key: Value<'a>,
    pub document: Value<'a>,
    pub update: Value<'a>,
    pub description: Value<'a>,
    pub to: Value<'a>,
    /// The session and the number of its transaction.
    pub transaction: Option<(&'a [u8], &'a [u8])>,
}

impl<'a> Fields<'a> {
    pub fn of(event: &'a [u8]) -> Self {
        let [
            mut operation,
            mut namespace,
            mut uuid,
            mut key,
            mut document,
            mut update,
            mut description,
            mut to,
        ] = [Value::NULL; 8];
        let (mut session, mut number) = (None, None);
        for (name, value) in raw::elements(event) {
            match name {
                b"operationType" => operation = value,
                b"ns" => namespace = value,
                b"collectionUUID" => uuid = value,
                b"documentKey" => key = value,
                b"fullDocument" => document = value,
                b"rawUpdateDescription" => update = value,
                b"operationDescription" => description = value,
                b"to" => to = value,
                b"lsid" => session = Some(value.bytes),
                b"txnNumber" => number = Some(value.bytes),
                _ => {}
            }
        }
        let (operation, transaction) = (operation.text(), session.zip(number));
        Self { operation, namespace, uuid, key, document, update, description, to, transaction }
    }

    /// Whether it gives a name another meaning, so that no batch may reach across it.
    pub fn is_barrier(&self) -> bool {
        matches!(self.operation, b"drop" | b"rename")
    }
}

pub fn namespace_in(value: Value) -> Option<Namespace> {
    let name = |key| raw::get(value.as_document()?, key)?.as_str().map(str::to_owned);
    Some(Namespace { database: name("db")?, collection: name("coll")? })
}

struct Waiting {
    event: Event,
    is_barrier: bool,
    transaction: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// The first event is a drop or a rename.
    Barrier,
    /// So many events, which hold only whole transactions.
    Whole(usize),
    /// So many events of a transaction that is too large to wait for.
    Partial(usize),
}

#[derive(Default)]
pub struct Queue {
    waiting: VecDeque<Waiting>,
    bytes: usize,
    /// No event that is yet to be added has this time or an earlier one.
    complete_through: ClusterTime,
    pub has_shards: bool,
}

impl Queue {
    pub fn add(&mut self, Events { events, complete_through, .. }: Events) {
        self.complete_through = complete_through;
        for event in events {
            let fields = Fields::of(&event.bytes);
            let (is_barrier, transaction) =
                (fields.is_barrier(), fields.transaction.map(|(a, b)| [a, b].concat()));
            self.bytes += event.bytes.len();
            self.complete_through = self.complete_through.max(event.time.previous());
            self.waiting.push_back(Waiting { event, is_barrier, transaction });
        }
    }

    pub fn first(&self, count: usize) -> impl Iterator<Item = &Event> {
        self.waiting.iter().take(count).map(|waiting| &waiting.event)
    }

    pub fn remove(&mut self, count: usize) {
        self.waiting.drain(..count).for_each(|waiting| self.bytes -= waiting.event.bytes.len());
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Every event up to this time has been removed.
    pub fn done_through(&self) -> ClusterTime {
        self.waiting.front().map_or(self.complete_through, |next| next.event.time.previous())
    }

    /// The next batch: at most `limit` events, or else as few as a transaction allows. `None` if
    /// more must come first.
    pub fn cut(&self, limit: usize) -> Option<Cut> {
        if self.waiting.front()?.is_barrier {
            return Some(Cut::Barrier);
        }
        let open = self.waiting.iter().position(|it| it.is_barrier).unwrap_or(self.waiting.len());
        let members = self.waiting.iter().take(open).enumerate();
        let last_of: HashMap<_, _> =
            members.clone().filter_map(|(at, it)| Some((it.transaction.as_ref()?, at))).collect();
        let must_go_on = self.bytes > MOST_BYTES || open < self.waiting.len();
        let margin = if self.has_shards && !must_go_on { SECONDS_BETWEEN_SHARDS } else { 0 };
        let (mut reach, mut best) = (0, None);
        for (at, Waiting { event, transaction, .. }) in members {
            if at >= limit && best.is_some() {
                break;
            }
            if let Some(transaction) = transaction {
                if event.time.plus_seconds(margin) > self.complete_through {
                    break;
                }
                reach = reach.max(last_of.get(transaction).copied().unwrap_or(at));
            }
            best = (reach <= at).then_some(Cut::Whole(at + 1)).or(best);
        }
        best.or(must_go_on.then_some(Cut::Partial(open.min(limit))))
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;
    use crate::mongo::changes::Position;

    /// Each event is its second, and the number of its transaction or 0.
    fn queue(events: &[(u32, i64)], complete_through: u32, has_shards: bool) -> Queue {
        let at = |second| ClusterTime(1).plus_seconds(second);
        let event = |(second, number): &(u32, i64)| {
            let fields = if *number == 0 {
                rawdoc! {}
            } else {
                rawdoc! { "lsid": {}, "txnNumber": *number }
            };
            Event {
                time: at(*second),
                position: Position::At(at(*second)),
                bytes: fields.into_bytes(),
            }
        };
        let mut queue = Queue { has_shards, ..Queue::default() };
        let (events, read_up_to) = (events.iter().map(event).collect(), Default::default());
        queue.add(Events { events, complete_through: at(complete_through), read_up_to });
        queue
    }

    #[test]
    fn a_batch_ends_between_transactions() {
        let events = [(1, 0), (2, 7), (2, 7), (2, 7), (3, 0), (4, 8)];
        let cut = |from, limit, through| queue(&events[from..], through, false).cut(limit);
        assert_eq!(cut(0, 3, 3), Some(Cut::Whole(1)));
        assert_eq!(cut(1, 2, 3), Some(Cut::Whole(3)));
        assert_eq!(cut(0, 9, 3), Some(Cut::Whole(5)));
        assert_eq!((cut(5, 9, 3), cut(5, 9, 4)), (None, Some(Cut::Whole(1))));
    }

    #[test]
    fn the_parts_from_several_shards_are_awaited() {
        let events = [(1, 7), (1, 0), (2, 7)];
        assert_eq!(queue(&events, 3, true).cut(1), None);
        assert_eq!(queue(&events, 4, true).cut(1), Some(Cut::Whole(3)));
    }
}

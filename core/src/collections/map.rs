//! A chained hash table whose values keep their place for as long as they are in it.

use core::iter::successors;
use core::marker::PhantomData;
use core::ops::{Index, IndexMut};

use super::Id;
use super::list::{self, Links};
use crate::storage::{Storage, Table};

/// Holds one value, and also heads the chain of whichever values hash to its place. One table
/// thus serves as both, and grows without a second one to rehash into.
#[derive(Clone, Default)]
pub(crate) struct Bucket<V> {
    head: Option<Id>,
    next: Option<Id>,
    /// Odd while the bucket holds a value.
    hash: u32,
    value: V,
}

macro_rules! map_aliases {
    ($($alias:ident: $table:ident),*) => {
        $(pub(crate) type $alias<S, V> = Map<V, <S as Storage>::$table<Bucket<V>>>;)*
    };
}
map_aliases!(NameMap: PerName, StopMap: PerPrincipal, WordMap: PerWord, RuleMap: PerRule, ExtraMap: PerExtra);

/// The caller hashes, and compares the candidates that [`chain`](Self::chain) yields.
pub(crate) struct Map<V, T> {
    buckets: T,
    values: PhantomData<V>,
    free: Option<Id>,
    len: u32,
}

impl<V: Default, T: Table<Bucket<V>>> Map<V, T> {
    pub(crate) fn with_room(values: usize) -> Self {
        Self { buckets: T::with_room(values), values: PhantomData, free: None, len: 0 }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        // The test lets the compiler leave out the users of a map that has no room.
        if T::CEILING == 0 { 0 } else { self.len as usize }
    }

    /// How many more values fit.
    pub(crate) fn room(&self) -> usize {
        T::CEILING - self.len()
    }

    /// Every value stored under `hash`, and rarely another.
    #[inline]
    pub(crate) fn chain(&self, hash: u32) -> impl Iterator<Item = (Id, &V)> {
        let head = if self.len() == 0 { None } else { self.buckets[self.home(hash)].head };
        successors(head, |&id| self.buckets[id].next)
            .filter(move |&id| self.buckets[id].hash == hash | 1)
            .map(|id| (id, &self.buckets[id].value))
    }

    #[cfg_attr(feature = "speed", inline(always))]
    pub(crate) fn find(&self, hash: u32, matches: impl Fn(&V) -> bool) -> Option<Id> {
        let buckets = &*self.buckets;
        let mut next = if self.len() == 0 { None } else { buckets[self.home(hash)].head };
        while let Some(id) = next {
            let bucket = &buckets[id];
            if bucket.hash == hash | 1 && matches(&bucket.value) {
                break;
            }
            next = bucket.next;
        }
        next
    }

    /// Makes a place for the caller to fill. It may still hold a removed value, whose buffers
    /// can be reused.
    pub(crate) fn insert(&mut self, hash: u32) -> Option<Id> {
        if self.room() == 0 {
            return None;
        }
        let id = match self.free {
            Some(id) => {
                self.free = self.buckets[id].next;
                id
            }
            None => self.grow()?,
        };
        self.buckets[id].hash = hash | 1;
        self.link(id);
        self.len += 1;
        Some(id)
    }

    pub(crate) fn remove(&mut self, id: Id) {
        let (home, next) = (self.home(self.buckets[id].hash), self.buckets[id].next);
        let before = successors(self.buckets[home].head, |&other| self.buckets[other].next)
            .find(|&other| self.buckets[other].next == Some(id));
        match before {
            Some(before) => self.buckets[before].next = next,
            None => self.buckets[home].head = next,
        }
        self.buckets[id].hash = 0;
        self.buckets[id].next = self.free.replace(id);
        self.len -= 1;
    }

    /// The value after `id`, or the first. Lets a caller change the map as it walks.
    pub(crate) fn after(&self, id: Option<Id>) -> Option<Id> {
        if self.len() == 0 {
            return None;
        }
        let from = id.map_or(0, |id| id.index() + 1);
        (from..self.buckets.len()).map(Id::at).find(|&id| self.buckets[id].hash != 0)
    }

    /// In the order of insertion, if nothing was ever removed.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Id, &V)> {
        successors(self.after(None), |&id| self.after(Some(id))).map(|id| (id, &self[id]))
    }

    /// [`list::push`], for a list threaded through the values.
    #[must_use]
    pub(crate) fn push_onto(
        &mut self,
        head: Option<Id>,
        id: Id,
        links: fn(&mut V) -> &mut Links,
    ) -> Option<Id> {
        list::push(&mut self.buckets, head, id, |bucket| links(&mut bucket.value))
    }

    /// [`list::remove`], for a list threaded through the values.
    #[must_use]
    pub(crate) fn take_from(
        &mut self,
        head: Option<Id>,
        id: Id,
        links: fn(&mut V) -> &mut Links,
    ) -> Option<Id> {
        list::remove(&mut self.buckets, head, id, |bucket| links(&mut bucket.value))
    }

    #[cfg_attr(feature = "speed", inline(always))]
    fn home(&self, hash: u32) -> usize {
        let chains = 1 << self.buckets.len().ilog2();
        (hash >> 1) as usize & (chains - 1)
    }

    fn link(&mut self, id: Id) {
        let home = self.home(self.buckets[id].hash);
        self.buckets[id].next = self.buckets[home].head.replace(id);
    }

    /// Called only with every bucket in use.
    fn grow(&mut self) -> Option<Id> {
        let used = self.buckets.len();
        self.buckets.try_push(Bucket::default()).ok()?;
        if (used + 1).is_power_of_two() {
            self.buckets.iter_mut().for_each(|bucket| bucket.head = None);
            (0..used).for_each(|index| self.link(Id::at(index)));
        }
        Some(Id::at(used))
    }
}

impl<V, T: Table<Bucket<V>>> Index<Id> for Map<V, T> {
    type Output = V;

    #[inline]
    fn index(&self, id: Id) -> &V {
        assert!(T::CEILING > 0);
        &self.buckets[id].value
    }
}

impl<V, T: Table<Bucket<V>>> IndexMut<Id> for Map<V, T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut V {
        assert!(T::CEILING > 0);
        &mut self.buckets[id].value
    }
}

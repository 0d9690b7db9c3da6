//! Accounts: limits that many tickets share, window by window.

use core::iter::successors;

use crate::amount::{Amounts, Limit, Limits, NO_LIMITS, Room};
use crate::collections::{ExtraMap, Id, hash_text, index_type};
use crate::error::Error;
use crate::limits;
use crate::observer::{Observer, Spender, Spending};
use crate::policy::{Policy, Window};
use crate::storage::{Storage, Text};
use crate::vocabulary::Space;

index_type! {
    /// An account, as events name it. A reload does not change it.
    pub AccountId(u16)
}

/// Where an account stands in its current window. Its sub-accounts count towards it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Balance {
    /// The policy's limit, plus top-ups.
    pub limit: Limits,
    /// What holds were charged.
    pub spent: Amounts,
    /// Reservations and open holds.
    pub held: Amounts,
    /// The limit less both of those, and never below zero.
    pub left: Limits,
}

/// The part of an account that outlives the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WindowSpend {
    /// When the window ends, in nanoseconds since the Unix epoch.
    pub ends: u64,
    /// What was charged in it.
    pub spent: Amounts,
    /// What was added to its limit.
    pub top_up: Amounts,
}

pub(crate) struct Account<T> {
    pub(crate) name: T,
    /// False once a reload has dropped it. Its last terms still bind the tickets in flight.
    pub(crate) declared: bool,
    pub(crate) parent: Option<AccountId>,
    pub(crate) current: WindowSpend,
    held: Amounts,
    limit: Limits,
    window: Window,
    overdraft: bool,
}

impl<T: Default> Default for Account<T> {
    fn default() -> Self {
        Self {
            name: T::default(),
            declared: false,
            parent: None,
            current: WindowSpend::default(),
            held: Amounts::default(),
            limit: NO_LIMITS,
            window: Window::Forever,
            overdraft: false,
        }
    }
}

impl<T> Account<T> {
    #[inline]
    fn limit(&self, unit: usize) -> Limit {
        self.limit[unit].plus(self.current.top_up[unit])
    }

    pub(crate) fn balance(&self) -> Balance {
        let (spent, held) = (self.current.spent, self.held);
        let limit = core::array::from_fn(|unit| self.limit(unit));
        let left = core::array::from_fn(|unit| limit[unit].left(spent[unit], held[unit]));
        Balance { limit, spent, held, left }
    }
}

pub(crate) struct Accounts<S: Storage> {
    table: ExtraMap<S, Account<S::Text>>,
    /// No window ends before this wall-clock time.
    pub(crate) next_turn: u64,
}

impl<S: Storage> Accounts<S> {
    pub(crate) fn new() -> Self {
        Self { table: ExtraMap::<S, _>::with_room(0), next_turn: u64::MAX }
    }

    #[inline(always)]
    pub(crate) fn get(&self, id: AccountId) -> &Account<S::Text> {
        &self.table[Id::at(id.index())]
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, id: AccountId) -> &mut Account<S::Text> {
        &mut self.table[Id::at(id.index())]
    }

    pub(crate) fn ids(&self) -> impl ExactSizeIterator<Item = AccountId> + use<S> {
        (0..self.table.len()).map(AccountId::at)
    }

    fn ever_named(&self, name: &str) -> Option<AccountId> {
        let id =
            self.table.find(hash_text(0, name.as_bytes()), |account| *account.name == *name)?;
        Some(AccountId::at(id.index()))
    }

    pub(crate) fn named<'a>(&self, name: &'a str) -> Result<AccountId, Error<'a>> {
        self.ever_named(name)
            .filter(|&id| self.get(id).declared)
            .ok_or(Error::Undeclared(Space::Account, name))
    }

    /// `id` and the accounts above it.
    #[inline]
    pub(crate) fn lineage(&self, id: Option<AccountId>) -> impl Iterator<Item = AccountId> {
        successors(id, |&id| self.get(id).parent)
    }

    #[inline]
    pub(crate) fn limits(&self, id: Option<AccountId>, unit: usize) -> bool {
        self.lineage(id).any(|id| self.get(id).limit[unit].is_finite())
    }

    /// The room for `wanted` in the tightest account from `id` up, passing over those that let
    /// this ticket overdraw.
    #[inline(always)]
    pub(crate) fn room(
        &self,
        id: Option<AccountId>,
        unit: usize,
        wanted: u64,
        overdraws: bool,
    ) -> Room {
        let mut room = Room::Enough;
        for account in self.lineage(id).map(|id| self.get(id)) {
            if !(overdraws && account.overdraft) {
                let (spent, held) = (account.current.spent[unit], account.held[unit]);
                room = room.max(account.limit(unit).room(spent, held, wanted));
            }
        }
        room
    }

    #[inline(always)]
    pub(crate) fn hold(&mut self, id: Option<AccountId>, unit: usize, amount: u64) {
        self.each_up(id, |_, account| {
            account.held[unit] = account.held[unit].saturating_add(amount)
        });
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, id: Option<AccountId>, unit: usize, amount: u64) {
        self.each_up(id, |_, account| {
            account.held[unit] = account.held[unit].saturating_sub(amount)
        });
    }

    #[inline(always)]
    pub(crate) fn charge(
        &mut self,
        id: Option<AccountId>,
        unit: usize,
        amount: u64,
        observer: &mut S::Observer,
    ) {
        self.each_up(id, |id, account| {
            let before = account.current.spent[unit];
            let after = before.saturating_add(amount);
            account.current.spent[unit] = after;
            if let Some(limit) = account.limit(unit).get() {
                observer.spent(&Spending {
                    spender: Spender::Account(id),
                    unit,
                    before,
                    after,
                    limit,
                });
            }
        });
    }

    #[inline(always)]
    fn each_up(
        &mut self,
        mut next: Option<AccountId>,
        mut change: impl FnMut(AccountId, &mut Account<S::Text>),
    ) {
        while let Some(id) = next {
            let account = self.get_mut(id);
            change(id, account);
            next = account.parent;
        }
    }

    /// Starts a new window wherever one has ended. An end only ever moves forward, so setting the
    /// clock back refills nothing.
    pub(crate) fn turn_windows(&mut self, utc: u64) {
        self.next_turn = u64::MAX;
        for id in self.ids() {
            let account = self.get_mut(id);
            if utc >= account.current.ends && account.current.ends != u64::MAX {
                account.current =
                    WindowSpend { ends: account.window.end(utc), ..Default::default() };
            }
            self.next_turn = self.next_turn.min(self.get(id).current.ends);
        }
    }

    /// Takes over a window's spend from before a restart. If that window has ended, so has its spend.
    pub(crate) fn restore(&mut self, id: AccountId, saved: WindowSpend, utc: u64) {
        let account = self.get_mut(id);
        if utc < saved.ends {
            let was_forever = saved.ends == u64::MAX;
            let ends = account.current.ends.max(if was_forever { 0 } else { saved.ends });
            account.current = WindowSpend { ends, ..saved };
        }
        self.turn_windows(utc);
    }

    pub(crate) fn has_room_for(&self, policy: &Policy<S>) -> bool {
        let new =
            policy.names(Space::Account).filter(|name| self.ever_named(name).is_none()).count();
        new <= self.table.room().min(limits::KINDS - self.table.len())
    }

    /// Takes on the terms of `policy` and keeps all spend. Parents may have changed, so it forgets
    /// what is held, for the caller to hold again.
    pub(crate) fn adopt(&mut self, policy: &Policy<S>, utc: u64) {
        for id in self.ids() {
            let account = self.get_mut(id);
            (account.declared, account.held) = (false, Amounts::default());
        }
        for name in policy.names(Space::Account) {
            if self.ever_named(name).is_none()
                && let Some(id) = self.table.insert(hash_text(0, name.as_bytes()))
            {
                self.table[id].name.set(name);
                self.table[id].current.ends = u64::MAX;
            }
        }
        for (name, terms) in policy.names(Space::Account).zip(policy.accounts.iter()) {
            let parent = self.declared_at(policy, terms.parent);
            let Some(id) = self.ever_named(name) else { continue };
            let account = self.get_mut(id);
            if account.window != terms.window {
                account.current.ends = terms.window.end(utc);
            }
            (account.declared, account.parent) = (true, parent);
            (account.limit, account.window, account.overdraft) =
                (terms.limit, terms.window, terms.overdraft);
        }
        self.turn_windows(utc);
    }

    /// The account that one of `policy`'s own entries refers to.
    pub(crate) fn declared_at(&self, policy: &Policy<S>, word: Option<Id>) -> Option<AccountId> {
        self.ever_named(policy.text(word?))
    }
}

//! Doubly linked lists threaded through a slice. The caller keeps each list's head.

use super::Id;

#[derive(Clone, Copy, Default)]
pub(crate) struct Links {
    previous: Option<Id>,
    pub(crate) next: Option<Id>,
}

impl Links {
    pub(crate) const NONE: Self = Self { previous: None, next: None };
}

/// Puts `item` in front, and returns the new head.
#[cfg_attr(feature = "speed", inline(always))]
#[must_use]
pub(crate) fn push<T>(
    items: &mut [T],
    head: Option<Id>,
    item: Id,
    links: impl Fn(&mut T) -> &mut Links,
) -> Option<Id> {
    *links(&mut items[item]) = Links { previous: None, next: head };
    if let Some(head) = head {
        links(&mut items[head]).previous = Some(item);
    }
    Some(item)
}

/// Takes `item` out, and returns the new head.
#[cfg_attr(feature = "speed", inline(always))]
#[must_use]
pub(crate) fn remove<T>(
    items: &mut [T],
    head: Option<Id>,
    item: Id,
    links: impl Fn(&mut T) -> &mut Links,
) -> Option<Id> {
    let Links { previous, next } = *links(&mut items[item]);
    if let Some(next) = next {
        links(&mut items[next]).previous = previous;
    }
    match previous {
        Some(previous) => {
            links(&mut items[previous]).next = next;
            head
        }
        None => next,
    }
}

//! Names at sinks, made ready for checking.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use workticket::limits::NAME_BYTES;
use workticket::{Access, Effect, Sink};

/// A sink and a name, resolved once so that checking them is wait-free. It follows reloads.
/// [`Gate::target`](crate::Gate::target) makes one.
#[derive(Debug)]
pub struct Target {
    sink: Sink,
    name: Option<Box<str>>,
    /// Only its own gate refreshes it, so one lock orders every write.
    pub(crate) gate: u64,
    classes: AtomicU64,
    epoch: AtomicU32,
}

impl Target {
    pub(crate) fn new(gate: u64, sink: Sink, name: Option<&str>, access: Access) -> Self {
        let (classes, epoch) = access.to_words();
        Self { sink, name: name.map(Box::from), gate, classes: classes.into(), epoch: epoch.into() }
    }

    /// Its sink and name.
    pub fn effect(&self) -> Effect<'_> {
        Effect { name: self.name.as_deref(), ..Effect::at(self.sink) }
    }

    /// A refresh comes after every slot has the new epoch, and writes the epoch last. So new
    /// classes may be read with the old epoch, which passes nothing, but never the reverse.
    #[inline]
    pub(crate) fn access(&self) -> Access {
        let epoch = self.epoch.load(Acquire);
        Access::from_words(self.sink, (self.classes.load(Acquire), epoch))
    }

    /// Under the writer's lock.
    pub(crate) fn refresh(&self, access: Access) {
        if self.access() != access {
            let (classes, epoch) = access.to_words();
            self.classes.store(classes, Release);
            self.epoch.store(epoch, Release);
        }
    }
}

/// The ASCII spelling of an international host, or `None` if it is ASCII already or has none.
pub(crate) fn ascii_host(host: &str) -> Option<String> {
    // Four bytes a letter at most, so anything longer is no host.
    (!host.is_ascii() && host.len() <= 4 * NAME_BYTES).then(|| idna::domain_to_ascii(host).ok())?
}

/// Runs `then` on the effect, with an international host converted.
#[inline(always)]
pub(crate) fn with_ascii_host<R>(effect: &Effect, then: impl FnOnce(&Effect) -> R) -> R {
    let host = effect.name.filter(|_| effect.sink == Sink::Egress).and_then(ascii_host);
    let converted = host.as_deref().map(|host| Effect { name: Some(host), ..*effect });
    then(converted.as_ref().unwrap_or(effect))
}

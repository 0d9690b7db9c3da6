//! Tells which gates have a call in progress, at the price of two plain stores a call.
//!
//! A caller marks a gate's place in a word of its own, and only then loads the gate's pointer. Whoever
//! frees a gate clears that pointer, and only then reads every such word. With a full barrier
//! between the two steps on both sides, at least one sees the other. The freeing side has the
//! kernel run the callers' barriers for them, so that they need only stop the compiler.
//!
//! Nothing here takes a lock, which a forked child could inherit held.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// A thread's own word, between its calls.
const IDLE: usize = usize::MAX;
/// A word that any thread may take.
const SPARE: usize = usize::MAX - 1;

/// Never freed: a thread that exits leaves its word to the next.
#[repr(align(128))]
struct Word {
    place: AtomicUsize,
    next: AtomicPtr<Word>,
}

static WORDS: AtomicPtr<Word> = AtomicPtr::new(null_mut());
/// Stands for the word of a thread that has none, so that one test covers that and a nested call.
static NEVER_IDLE: Word = Word { place: AtomicUsize::new(SPARE), next: AtomicPtr::new(null_mut()) };

thread_local! {
    static OWN: Cell<&'static Word> = const { Cell::new(&NEVER_IDLE) };
    /// Apart from `OWN`, because a destructor would add a test to every use of it.
    static AT_EXIT: GiveUp = const { GiveUp };
}

struct GiveUp;

impl Drop for GiveUp {
    fn drop(&mut self) {
        OWN.replace(&NEVER_IDLE).place.store(SPARE, Release);
    }
}

/// While it lives, the gate at its place is not dropped.
pub(crate) struct Mark {
    word: &'static Word,
    afterwards: usize,
}

impl Mark {
    #[inline(always)]
    pub(crate) fn new(place: usize) -> Self {
        Self::in_own_word(place).unwrap_or_else(|| Self::with_spare_word().on(place))
    }

    /// `None` if the thread has no word yet, or is already inside a call.
    #[inline(always)]
    pub(crate) fn in_own_word(place: usize) -> Option<Self> {
        let word = OWN.get();
        (word.place.load(Relaxed) == IDLE).then(|| Self { word, afterwards: IDLE }.on(place))
    }

    #[inline(always)]
    fn on(self, place: usize) -> Self {
        self.word.place.store(place, Release);
        barrier::light();
        self
    }

    /// For a thread's first call, which keeps the word, and for a call from inside a callback.
    #[cold]
    fn with_spare_word() -> Self {
        let take = |word: &&Word| {
            word.place.load(Relaxed) == SPARE
                && word.place.compare_exchange(SPARE, IDLE, Acquire, Relaxed).is_ok()
        };
        let word = words().find(take).unwrap_or_else(add_word);
        if std::ptr::eq(OWN.get(), &NEVER_IDLE) && AT_EXIT.try_with(|_| ()).is_ok() {
            OWN.set(word);
            return Self { word, afterwards: IDLE };
        }
        Self { word, afterwards: SPARE }
    }
}

impl Drop for Mark {
    #[inline(always)]
    fn drop(&mut self) {
        self.word.place.store(self.afterwards, Release);
    }
}

/// Whether no call can still be using a pointer that was cleared from `place` before this one.
pub(crate) fn is_unmarked(place: usize) -> bool {
    barrier::heavy() && words().all(|word| word.place.load(Acquire) != place)
}

fn words() -> impl Iterator<Item = &'static Word> {
    // SAFETY: the list holds only leaked words.
    let follow = |link: &AtomicPtr<Word>| unsafe { link.load(Acquire).as_ref() };
    std::iter::successors(follow(&WORDS), move |word| follow(&word.next))
}

fn add_word() -> &'static Word {
    let word: &Word = Box::leak(Box::new(Word { place: IDLE.into(), next: AtomicPtr::default() }));
    WORDS.update(AcqRel, Acquire, |first| {
        word.next.store(first, Relaxed);
        std::ptr::from_ref(word).cast_mut()
    });
    word
}

mod barrier {
    use std::sync::atomic::{Ordering::SeqCst, compiler_fence, fence};

    #[inline(always)]
    pub(super) fn light() {
        if cfg!(any(target_os = "linux", windows)) { compiler_fence(SeqCst) } else { fence(SeqCst) }
    }

    /// False if the kernel refuses, as under some sandboxes.
    pub(super) fn heavy() -> bool {
        fence(SeqCst);
        on_every_thread()
    }

    #[cfg(target_os = "linux")]
    fn on_every_thread() -> bool {
        use rustix::thread::MembarrierCommand::{PrivateExpedited, RegisterPrivateExpedited};
        [RegisterPrivateExpedited, PrivateExpedited]
            .into_iter()
            .try_for_each(rustix::thread::membarrier)
            .is_ok()
    }

    /// cbindgen:ignore
    #[cfg(windows)]
    fn on_every_thread() -> bool {
        #[link(name = "kernel32")]
        unsafe extern "system" {
            safe fn FlushProcessWriteBuffers();
        }
        FlushProcessWriteBuffers();
        true
    }

    /// Here the callers have run their own.
    #[cfg(not(any(target_os = "linux", windows)))]
    fn on_every_thread() -> bool {
        true
    }
}

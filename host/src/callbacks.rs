//! Runs the host's callbacks, always outside the writer's lock.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub(crate) type Callback = Box<dyn FnOnce() + Send>;

/// How long a stop waits for one callback before it goes on without it.
const PATIENCE: Duration = Duration::from_millis(250);

/// On this thread. A panic in one does not keep the others from running.
pub(crate) fn run(callbacks: impl IntoIterator<Item = Callback>) {
    for callback in callbacks {
        // The panic hook has already reported it.
        drop(catch_unwind(AssertUnwindSafe(callback)));
    }
}

/// On another thread, and waits for them. One that hangs is left behind, so that it holds up
/// neither the rest nor the caller.
pub(crate) fn run_guarded(callbacks: Vec<Callback>) {
    let queue = Arc::new(Mutex::new(callbacks.into_iter()));
    while queue.lock().is_ok_and(|waiting| waiting.len() > 0) {
        let (finished, progress) = channel();
        let shared = Arc::clone(&queue);
        let worker = thread::Builder::new().name("workticket-callback".into()).spawn(move || {
            while let Some(callback) = next(&shared) {
                run([callback]);
                if finished.send(()).is_err() {
                    break;
                }
            }
        });
        if worker.is_err() {
            return run(std::iter::from_fn(|| next(&queue)));
        }
        while progress.recv_timeout(PATIENCE).is_ok() {}
    }
}

fn next(queue: &Mutex<std::vec::IntoIter<Callback>>) -> Option<Callback> {
    queue.lock().ok()?.next()
}

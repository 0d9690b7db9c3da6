//! The owner's side. One thread finds orders and puts stops in force. Another does all that waits
//! on the disk, so that a slow write delays no stop.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use foldhash::HashSet;
use serde_json::json;
use workticket::{Answer, Stopped};

use super::{
    OperatorKey, Order, REPLIES, Received, Reply, list, order_path, publish, receive, reply_path,
    wall_clock,
};
use crate::error::Error;
use crate::gate::Gate;

const POLL: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(200);
/// Nobody is still waiting for a reply as old as this.
const STALE: Duration = Duration::from_secs(300);

enum Job {
    Save(Stop),
    Obey(Received),
    Decline(io::Error),
}

/// A stop that has been put in force, ahead of the orders that wait for the clerk.
struct Stop {
    name: Option<String>,
    reason: String,
    since: Instant,
    result: Stopped,
}

pub(in crate::store) struct Inbox {
    directory: PathBuf,
    /// The files that have been dealt with and are still there.
    seen: HashSet<String>,
    jobs: Sender<(String, Job)>,
}

impl Inbox {
    /// The stops that were waiting are in force when it returns.
    pub(in crate::store) fn start(
        gate: &Gate,
        directory: &Path,
        key: Option<OperatorKey>,
        run: String,
        is_open: impl Fn() -> bool + Send + 'static,
    ) -> Result<(), Error> {
        let (jobs, queue) = channel();
        let mut inbox = Self { directory: directory.into(), seen: HashSet::default(), jobs };
        let mut clerk = Clerk {
            directory: directory.into(),
            key,
            run,
            obeyed: HashSet::default(),
            unsaved: Vec::new(),
            last_lift: None,
        };
        inbox.look(&|| Some(gate.clone()));
        // Here, so that no thread holds the gate when its maker drops it at once.
        queue.try_iter().for_each(|(file, job)| clerk.work(gate, file, job));

        let (for_inbox, for_clerk) = (gate.weakly(), gate.weakly());
        let named = |name: &str| thread::Builder::new().name(name.into());
        named("workticket-clerk")
            .spawn(move || clerk.run(&queue, &for_clerk))
            .map_err(Error::System)?;
        let watch = move || {
            while is_open() {
                inbox.look(&for_inbox);
                thread::sleep(POLL);
            }
        };
        named("workticket-orders").spawn(watch).map(drop).map_err(Error::System)
    }

    fn look(&mut self, gate: &impl Fn() -> Option<Gate>) {
        let files = list(&self.directory);
        self.seen.retain(|file| files.binary_search(file).is_ok());
        for file in files {
            if !self.seen.insert(file.clone()) {
                continue;
            }
            let job = match receive(&self.directory, &file) {
                Ok(received) => match received.letter.order {
                    Order::Stop { name, reason } => {
                        let since = Instant::now();
                        match gate().map(|gate| gate.stop_in_memory(name.as_deref(), &reason)) {
                            Some(Ok(result)) => Job::Save(Stop { name, reason, since, result }),
                            // The gate has closed, so the order stays for the next one.
                            _ => continue,
                        }
                    }
                    _ => Job::Obey(received),
                },
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) if error.raw_os_error().is_some() => {
                    // It may be a stop, and the fault may pass, as a lack of descriptors does.
                    self.seen.remove(&file);
                    continue;
                }
                Err(error) => Job::Decline(error),
            };
            _ = self.jobs.send((file, job));
        }
    }
}

struct Clerk {
    directory: PathBuf,
    key: Option<OperatorKey>,
    run: String,
    /// The signed orders of this run.
    obeyed: HashSet<String>,
    /// The files of stops that the database does not have yet.
    unsaved: Vec<String>,
    /// When the last order to lift was finished.
    last_lift: Option<Instant>,
}

impl Clerk {
    fn run(&mut self, queue: &Receiver<(String, Job)>, gate: &impl Fn() -> Option<Gate>) {
        loop {
            let next =
                queue.recv_timeout(if self.unsaved.is_empty() { Duration::MAX } else { RETRY });
            let Some(gate) = gate() else { return };
            match next {
                Ok((file, job)) => self.work(&gate, file, job),
                Err(RecvTimeoutError::Timeout) => _ = self.save_stops(&gate),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn work(&mut self, gate: &Gate, file: String, job: Job) {
        let reply = match job {
            Job::Save(Stop { name, reason, since, result }) => {
                let Stopped { known, enforced, mut revoked } = result;
                // A lift that was ordered before it, and carried out after it, must not undo it.
                if self.last_lift >= Some(since) {
                    let Ok(again) = gate.stop_in_memory(name.as_deref(), &reason) else { return };
                    revoked += again.revoked;
                }
                self.unsaved.push(file.clone());
                let unsaved = self.save_stops(gate).err().map(|error| error.to_string());
                Reply::Stopped { known, enforced, revoked, unsaved }
            }
            Job::Obey(received) => {
                let removed = fs::remove_file(order_path(&self.directory, &file));
                if removed.is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                    // Its sender has given up and withdrawn it.
                    return;
                }
                let obeyed = self.obey(gate, &file, received);
                obeyed.unwrap_or_else(|error| Reply::Refused { reason: error.to_string() })
            }
            Job::Decline(error) => {
                _ = fs::remove_file(order_path(&self.directory, &file));
                Reply::Refused { reason: format!("the owner cannot read the order: {error}") }
            }
        };
        let path = reply_path(&self.directory, &file);
        if publish(&self.directory, &path, &json!(reply).to_string(), false).is_err() {
            _ = fs::File::create_new(path);
        }
        self.sweep();
    }

    fn save_stops(&mut self, gate: &Gate) -> Result<(), Error> {
        gate.flush()?;
        for file in self.unsaved.drain(..) {
            _ = fs::remove_file(order_path(&self.directory, &file));
        }
        Ok(())
    }

    fn obey(&mut self, gate: &Gate, file: &str, received: Received) -> Result<Reply, Error> {
        if received.letter.order.gives_authority() {
            if let Err(reason) = self.authenticate(file, &received) {
                _ = gate.note("order_refused", None, &format!("{reason}: {}", received.line));
                return Ok(Reply::Refused { reason: reason.into() });
            }
            // Or an old stop's order could outlive its lift.
            self.save_stops(gate)?;
        }
        match received.letter.order {
            Order::Status => return Ok(Reply::Status { status: json!(gate.status()?) }),
            Order::Stop { name, reason } => _ = gate.stop(name.as_deref(), &reason)?,
            Order::Lift { name } => {
                if !gate.lift(name.as_deref())? {
                    return Err(Error::invalid("there is no such stop to lift"));
                }
                self.last_lift = Some(Instant::now());
            }
            Order::Approve { id } => gate.answer(id, Answer::Approve)?,
            Order::Reject { id } => gate.answer(id, Answer::Reject)?,
            Order::TopUp { account, amounts } => {
                let amounts: Vec<_> =
                    amounts.iter().map(|(unit, &amount)| (unit.as_str(), amount)).collect();
                gate.top_up(&account, &amounts)?;
            }
        }
        // So that the operator finds it in the log. A failure shows in the status.
        _ = gate.flush();
        Ok(Reply::Done)
    }

    fn authenticate(&mut self, file: &str, received: &Received) -> Result<(), &'static str> {
        let Received { letter, line, signature } = received;
        let key = self.key.as_ref().ok_or("the owner was started with no operator key")?;
        if !key.has_signed(&self.run, line, signature) {
            return Err("the order was not signed with this owner's operator key, for this run");
        }
        if letter.file != file || !self.obeyed.insert(letter.file.clone()) {
            return Err("the order was given before");
        }
        if letter.expires < wall_clock() { Err("the order has expired") } else { Ok(()) }
    }

    fn sweep(&self) {
        for entry in fs::read_dir(self.directory.join(REPLIES)).into_iter().flatten().flatten() {
            let written = entry.metadata().and_then(|file| file.modified());
            if written.is_ok_and(|written| written.elapsed().is_ok_and(|age| age > STALE)) {
                _ = fs::remove_file(entry.path());
            }
        }
    }
}

//! Orders: how another process asks a store's owner to do something.
//!
//! Each is a file in `orders/`, answered by a file of the same name in `replies/`. They are files,
//! and not rows, so that a stop gets through while the database is locked, full or damaged.

mod inbox;
mod key;
mod send;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use workticket::limits::{DETAIL_BYTES, NAME_BYTES};

use crate::error::Error;
pub(super) use inbox::Inbox;
pub use key::OperatorKey;
pub use send::send;

const ORDERS: &str = "orders";
const REPLIES: &str = "replies";
const MOST_BYTES: u64 = 64 << 10;

/// What an operator can ask of a store's owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "order", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Order {
    /// [`Gate::status`](crate::Gate::status).
    Status,
    /// [`Gate::stop`](crate::Gate::stop). With no owner, it waits for the next one.
    Stop {
        /// Whom to stop; `None` for the vessel.
        name: Option<String>,
        /// Why.
        reason: String,
    },
    /// [`Gate::lift`](crate::Gate::lift). It must be signed.
    Lift {
        /// Whom to free; `None` for the vessel.
        name: Option<String>,
    },
    /// Grants a pending approval. It must be signed.
    Approve {
        /// The approval's id.
        id: u64,
    },
    /// Rejects a pending approval.
    Reject {
        /// The approval's id.
        id: u64,
    },
    /// [`Gate::top_up`](crate::Gate::top_up). It must be signed.
    TopUp {
        /// The account's name.
        account: String,
        /// What to add, by unit.
        amounts: BTreeMap<String, u64>,
    },
}

impl Order {
    fn gives_authority(&self) -> bool {
        !matches!(self, Self::Status | Self::Stop { .. } | Self::Reject { .. })
    }
}

/// What became of an order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reply {
    /// The owner's status.
    Status {
        /// A [`Status`](crate::Status), as JSON.
        status: serde_json::Value,
    },
    /// The stop is in force.
    Stopped {
        /// Whether the name reached anyone.
        known: bool,
        /// Whether its check and every sink are enforced.
        enforced: bool,
        /// The tickets that it ended.
        revoked: u64,
        /// Why it is not in the database yet. Its order stays until it is.
        unsaved: Option<String>,
    },
    /// The owner did as asked.
    Done,
    /// The owner changed nothing.
    Refused {
        /// Why.
        reason: String,
    },
    /// The owner has dealt with it, and could not write what came of it. A stop is in force.
    Unreported,
    /// No owner is running. A stop waits for the next one; anything else is withdrawn.
    NoOwner,
    /// The owner did not answer in time. A stop stays for it; anything else is withdrawn, though
    /// the owner may have begun on it.
    NoAnswer,
}

/// The first line of an order's file. The second, if there is one, is the signature of the first.
#[derive(Serialize, Deserialize)]
struct Letter {
    /// The name of its file, so that a copy under another name is no new order.
    file: String,
    /// Nanoseconds since the Unix epoch. Only a signed order expires.
    expires: u64,
    #[serde(flatten)]
    order: Order,
}

/// An order as the owner finds it.
struct Received {
    letter: Letter,
    line: String,
    signature: String,
}

/// The stops that have been ordered and that no owner has saved yet, oldest first.
pub fn waiting_stops(directory: &Path) -> Vec<Order> {
    let orders = list(directory).into_iter().filter_map(|file| receive(directory, &file).ok());
    orders.map(|it| it.letter.order).filter(|order| matches!(order, Order::Stop { .. })).collect()
}

/// For a stop that is to be sent: refuses a name that nobody could have, and returns as much of the
/// reason as a gate keeps.
pub(crate) fn fit_stop(name: Option<&str>, reason: &str) -> Result<String, Error> {
    if name.is_some_and(|name| name.is_empty() || name.len() > NAME_BYTES) {
        return Err(Error::invalid(format!("a name has from 1 to {NAME_BYTES} bytes")));
    }
    Ok(reason[..reason.floor_char_boundary(DETAIL_BYTES)].to_owned())
}

pub(super) fn make_directories(directory: &Path) -> io::Result<()> {
    [ORDERS, REPLIES].iter().try_for_each(|name| fs::create_dir_all(directory.join(name)))
}

pub(crate) fn random_hex<const BYTES: usize>() -> io::Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(hex::encode(bytes))
}

fn wall_clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

fn order_path(directory: &Path, file: &str) -> PathBuf {
    directory.join(ORDERS).join(file)
}

fn reply_path(directory: &Path, file: &str) -> PathBuf {
    directory.join(REPLIES).join(file)
}

/// Oldest first, since a name starts with its time.
fn list(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory.join(ORDERS)).into_iter().flatten().flatten();
    let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let mut names: Vec<_> =
        files.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_unstable();
    names
}

/// The name of an empty file that is a stop by itself. A full disk still has room for a name.
fn bare_stop(file: &str, name: Option<&str>) -> String {
    match name {
        Some(name) => format!("{file}.stop-{}", hex::encode(name)),
        None => format!("{file}.stop"),
    }
}

fn receive(directory: &Path, file: &str) -> io::Result<Received> {
    if let Some((_, rest)) = file.split_once(".stop") {
        let decode = |name| String::from_utf8(hex::decode(name).ok()?).ok();
        let name = match rest {
            "" => None,
            _ => Some(rest.strip_prefix('-').and_then(decode).ok_or(io::ErrorKind::InvalidData)?),
        };
        let order = Order::Stop { name, reason: "(the disk had no room for the reason)".into() };
        let letter = Letter { file: file.to_owned(), expires: 0, order };
        return Ok(Received { letter, line: String::new(), signature: String::new() });
    }
    let text = read(&order_path(directory, file), MOST_BYTES)?;
    let (line, signature) = text.split_once('\n').unwrap_or((&text, ""));
    Ok(Received {
        letter: serde_json::from_str(line)?,
        line: line.into(),
        signature: signature.into(),
    })
}

fn read(path: &Path, most_bytes: u64) -> io::Result<String> {
    let mut options = File::options();
    // Whoever can leave an order can leave a pipe, and reading that would hold up every stop.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        libc::O_NONBLOCK | libc::O_NOFOLLOW,
    );
    let mut text = String::new();
    options.read(true).open(path)?.take(most_bytes).read_to_string(&mut text)?;
    Ok(text)
}

/// Makes `path` appear whole or not at all. It is written among the replies, where litter is swept.
fn publish(directory: &Path, path: &Path, text: &str, durably: bool) -> io::Result<()> {
    let draft = reply_path(directory, &format!("{}.draft", random_hex::<8>()?));
    let write = || {
        let mut file = File::create_new(&draft)?;
        // The other side may be another user. The directory's permissions say who can look.
        #[cfg(unix)]
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        file.write_all(text.as_bytes())?;
        fs::rename(&draft, path).map(|()| file)
    };
    let file = write().inspect_err(|_| _ = fs::remove_file(&draft))?;
    if durably {
        // Only now, so that a slow disk delays no stop. The order is in place, and a failure here
        // must not be taken to mean that it is not.
        _ = file.sync_all();
        if cfg!(unix) {
            _ = File::open(directory.join(ORDERS)).and_then(|orders| orders.sync_all());
        }
    }
    Ok(())
}

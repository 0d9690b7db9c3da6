//! Opening the SQLite database, and its tables.

use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::StoreErrorKind;
use super::checksum::Checksum;
use super::error::Fault;
use super::locks;
use super::saved::{Ledger, Row};

pub(super) const FILE: &str = "workticket.sqlite3";
pub(super) const LOG: &str = "workticket.sqlite3-wal";
/// SQLite's index of the log, and its locks on it.
pub(super) const INDEX: &str = "workticket.sqlite3-shm";
/// Goes up whenever an older reader would misread a store, as it would a new sort of event.
const FORMAT: i32 = 1;
const APPLICATION: i32 = i32::from_be_bytes(*b"wktk");
/// How long another program's transaction may hold up a write before that counts as failed.
const PATIENCE: Duration = Duration::from_secs(2);

/// `state` has row ids so that its keys lie apart from its values. Without them, every lookup that
/// passed the policy's row would read all of the policy.
const TABLES: &str = "
CREATE TABLE blocks (
    first INTEGER PRIMARY KEY, count INTEGER NOT NULL,
    earliest INTEGER NOT NULL, latest INTEGER NOT NULL, highest_id INTEGER NOT NULL,
    units TEXT NOT NULL, events BLOB NOT NULL, hash BLOB NOT NULL
);
CREATE TABLE state (
    section TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (section, name)
);
CREATE TABLE outcomes (
    seq INTEGER PRIMARY KEY, at INTEGER NOT NULL,
    principal TEXT NOT NULL, key TEXT NOT NULL, success INTEGER NOT NULL, UNIQUE (principal, key)
);";

pub(super) fn open_to_read(directory: &Path) -> Result<Connection, Fault> {
    if !directory.join(FILE).try_exists()? {
        return Err(Fault::missing());
    }
    let database = connect(directory, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    if is_blank(&database)? { Err(Fault::missing()) } else { Ok(database) }
}

/// `existed` says that a store was made here before, so a blank one has lost its contents.
pub(super) fn open_to_write(directory: &Path, existed: bool) -> Result<Connection, Fault> {
    let emptied = || Fault::damaged(format_args!("{FILE} is missing or empty"));
    // Before SQLite sees it, because SQLite deletes the log of an empty database.
    if existed && !directory.join(FILE).metadata().is_ok_and(|file| file.len() > 0) {
        return Err(emptied());
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
    let mut database = connect(directory, flags)?;
    let is_blank = is_blank(&database)?;
    if is_blank && existed {
        return Err(emptied());
    }
    database.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 16777216;",
    )?;
    if is_blank {
        let transaction = database.transaction()?;
        transaction.execute_batch(TABLES)?;
        transaction.pragma_update(None, "application_id", APPLICATION)?;
        transaction.pragma_update(None, "user_version", FORMAT)?;
        let mut checksum = Checksum::default();
        Row::put(&Ledger::default()).write(&transaction, &mut checksum)?;
        checksum.write(&transaction)?;
        transaction.commit()?;
    }
    Ok(database)
}

/// Moves the log into the main file, unless a reader is in the way.
pub(super) fn tidy(database: &Connection) {
    // On a failure the log stays, and holds everything.
    _ = database.execute_batch("PRAGMA busy_timeout = 50; PRAGMA wal_checkpoint(TRUNCATE);");
    _ = database.busy_timeout(PATIENCE);
}

fn connect(directory: &Path, flags: OpenFlags) -> Result<Connection, Fault> {
    // Absolute, so that SQLite takes no directory's name for a URI.
    let path = std::path::absolute(directory.join(FILE))?;
    locks::prepare(&path)?;
    let database = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    database.busy_timeout(PATIENCE)?;
    // The log's files stay, for readers who may not make them, and a refused store is untouched.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    Ok(database)
}

/// Fails for anything but a blank database or a store that this version can read.
fn is_blank(database: &Connection) -> Result<bool, Fault> {
    let marks = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    match database.query_row(marks, [], |row| <(i32, i32, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(true),
        (APPLICATION, FORMAT, _) => Ok(false),
        (APPLICATION, format, _) if format > FORMAT => Err(Fault(
            StoreErrorKind::Newer,
            format!("it has format {format}, and this version reads {FORMAT}; upgrade workticket"),
        )),
        _ => Err(Fault::damaged(format_args!("{FILE} is not a workticket database"))),
    }
}

//! A gate on the shipped policy, and a task on it whose plan is approved.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use workticket_context::{
    Benchmark, Checkup, Context, Digest, Error, Evidence, Import, Profile, Requirement,
};
use workticket_host::{Enrollment, Gate, Options, Policy, Request, Ticket};

use crate::fixture::Fixture;

pub const TASK: &str = "fix/42";

pub struct Desk {
    pub gate: Gate,
    pub context: Context,
    pub chief: Ticket,
    pub steward: Ticket,
    pub receipt: PathBuf,
    pub fixture: Fixture,
}

pub fn gate(policy: &str, options: Options) -> Gate {
    let gate = Gate::new(Policy::parse(policy).unwrap(), options).unwrap();
    for (id, rank, grants) in [
        ("chief", "chief", &[][..]),
        ("steward", "crew", &["steward"]),
        ("specialist", "crew", &["specialist", "inspect"]),
    ] {
        let role = Enrollment { rank: Some(rank), grants: Some(grants), ..Default::default() };
        gate.enroll(id, &role).unwrap();
    }
    gate
}

pub fn admit(
    gate: &Gate,
    who: &str,
    kind: &str,
    task: &str,
) -> Result<Ticket, workticket_host::Error> {
    gate.admit(&Request { work_item: Some(task), ..Request::new(who, kind) })
}

/// Asserts that `result` is an error whose message has `words`.
#[track_caller]
pub fn fails<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

impl Desk {
    pub fn new() -> Self {
        let (fixture, gate) = (Fixture::new(), gate(Context::POLICY, Options::default()));
        let context = Context::open(&gate, &fixture.base.join("ledger")).unwrap();
        let [chief, steward] =
            ["chief", "steward"].map(|who| admit(&gate, who, "task_work", TASK).unwrap());
        context.open_task(&chief, TASK, "root").unwrap();
        context.approve_plan(&chief, TASK).unwrap();
        Self { gate, context, chief, steward, receipt: fixture.base.join("receipt.json"), fixture }
    }

    /// With the fixture's receipt imported as `r1`.
    pub fn with(requirement: Requirement) -> Self {
        let desk = Self::new();
        desk.record(Import { requirement, ..desk.import("r1", None) }).unwrap();
        desk
    }

    pub fn import<'a>(&'a self, receipt_id: &'a str, supersedes: Option<&'a str>) -> Import<'a> {
        Import {
            receipt_id,
            receipt: &self.receipt,
            receipt_sha256: Digest::of(&fs::read(&self.receipt).unwrap()),
            requirement: Requirement::Optional,
            freshness_profile: Profile::GitV1,
            supersedes_receipt_id: supersedes,
            session_id: "root",
        }
    }

    pub fn record(&self, import: Import) -> Result<Value, Error> {
        self.context.record(&self.chief, TASK, &import)
    }

    pub fn benchmark(&self, benchmark_id: &str, receipt_id: &str) -> Result<Value, Error> {
        let records = ["bench/rg.json", "bench/graph.json"].map(|name| {
            let path = self.fixture.base.join(name);
            (path.clone(), Digest::of(&fs::read(path).unwrap()))
        });
        let benchmark =
            Benchmark { benchmark_id, receipt_id, records: &records, session_id: "root" };
        self.context.record_benchmark(&self.chief, TASK, &benchmark)
    }

    pub fn brief(&self) -> Result<Value, Error> {
        self.context.brief(&self.steward, TASK, &["the cache may be cold".to_owned()])
    }

    pub fn close(&self, category: &str) -> Result<Value, Error> {
        let evidence = Evidence { category: category.parse()?, reference: "run 7".to_owned() };
        self.context.close_task(&self.chief, TASK, &[evidence])
    }

    pub fn doctor(&self) -> Checkup {
        self.context.doctor(None).unwrap()
    }

    /// Edits an indexed file, or with `false` puts it back.
    pub fn set_stale(&self, stale: bool) {
        self.fixture.put("repo/src/draft.py", if stale { "draft = 2\n" } else { "draft = 1\n" });
    }

    pub fn stored(&self, name: &str) -> PathBuf {
        self.fixture.base.join("ledger/task-fix%2F42").join(name)
    }
}

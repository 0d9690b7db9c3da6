//! Telling the gate where a task stands. Evaluating takes milliseconds, so it happens out here,
//! and `decide` only reads the restriction that results.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use workticket_host::{Gate, Policy, Restriction, Sink, Space};

use crate::Context;
use crate::error::{Error, Result, ensure};
use crate::ledger::{Requirement, Standing};
use crate::roles::{CHIEF, SPECIALIST, STEWARD};

const IMPORT_KIND: &str = "context_import";

const UNRESTRICTED: Restriction = Restriction { withhold: &[], only_kinds: None };
const NO_GRAPH: Restriction = Restriction { withhold: &[SPECIALIST], only_kinds: None };
const BLOCKED: Restriction = Restriction { only_kinds: Some(&[IMPORT_KIND]), ..NO_GRAPH };

pub(crate) struct Publisher {
    gate: Gate,
    /// The last verdict in the record for each open task, so that only changes go in.
    recorded: Mutex<HashMap<String, String>>,
}

impl Publisher {
    pub(crate) fn new(gate: &Gate) -> Result<Self> {
        check_policy(gate)?;
        Ok(Self { gate: gate.clone(), recorded: Mutex::default() })
    }

    /// Restricts first, so that a full record cannot leave a stale graph in use.
    pub(crate) fn publish(&self, standing: &Standing) -> Result<()> {
        let task = &standing.task_id;
        let (usable, verdict) = match standing.intact() {
            _ if !standing.open => (true, None),
            Ok(None) => (true, None),
            Ok(Some(provider)) => {
                let (id, report) = (&provider.receipt_id, &provider.report);
                let verdict =
                    format!("{} receipt {id} is {}", provider.requirement, report.verdict());
                (report.is_usable(), Some(verdict))
            }
            Err(damage) => (false, Some(damage.to_string())),
        };
        let restriction = match standing.requirement {
            _ if usable => UNRESTRICTED,
            Some(Requirement::Required) => BLOCKED,
            _ => NO_GRAPH,
        };
        self.gate.restrict(task, &restriction)?;

        // The caller holds the task's lock, so nobody else changes this entry in between.
        let recorded = || self.recorded.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(verdict) = verdict else {
            recorded().remove(task);
            return Ok(());
        };
        if recorded().get(task) != Some(&verdict) {
            self.gate.note("context.verdict", Some(task), &verdict)?;
            recorded().insert(task.clone(), verdict);
        }
        Ok(())
    }
}

/// Refuses a policy under which a restriction could not be made, or would not hold.
fn check_policy(gate: &Gate) -> Result<()> {
    let policy = Policy::parse(&gate.policy_text()?).map_err(|error| Error::Gate(error.into()))?;
    let classes = [CHIEF, SPECIALIST, STEWARD].map(|class| (Space::Class, class));
    for (space, name) in classes.into_iter().chain([(Space::Kind, IMPORT_KIND)]) {
        ensure!(
            policy.names(space).any(|declared| declared == name),
            Invalid,
            "the gate's policy has no {space} {name:?}; start from `workticket context policy`"
        );
    }

    let shipped: toml::Table = Context::POLICY.parse().expect("the tests load this policy");
    let tools = shipped["classes"][SPECIALIST]["tool"].as_array().into_iter().flatten();
    for tool in tools.filter_map(toml::Value::as_str) {
        for class in gate.classes_opening(Sink::Tool, tool)? {
            ensure!(
                class == SPECIALIST,
                Invalid,
                "the class {class:?} also opens the tool {tool}, so a stale graph could not be \
                 withheld; narrow that class's patterns"
            );
        }
    }
    Ok(())
}

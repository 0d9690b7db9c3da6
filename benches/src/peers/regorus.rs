//! Rego on regorus's bytecode VM. It only answers: there is no ticket and no budget.

use regorus::languages::rego::compiler::Compiler;
use regorus::rvm::vm::RegoVM;
use regorus::{Engine, Value};
use serde_json::{Map, json};

use crate::workload::Workload;

const RULE: &str = "data.gate.allow";
const POLICY: &str = "
package gate

default allow := false

allow if {
    agent := data.agents[input.agent]
    agent.stopped == false
    agent.active
    agent.rank >= data.min_ranks[input.kind]
    agent.tools[input.tool]
}
";

/// One reused VM, with the data loaded and each request's input built.
pub struct Regorus {
    vm: RegoVM,
    inputs: Vec<Value>,
}

impl Regorus {
    /// Compiles the policy and loads the workload.
    pub fn new(workload: &Workload) -> Self {
        let mut engine = Engine::new();
        engine.add_policy("gate.rego".into(), POLICY.into()).expect("the policy parses");
        let policy = engine.compile_with_entrypoint(&RULE.into()).expect("the rule exists");
        let mut vm = RegoVM::new();
        vm.load_program(Compiler::compile_from_policy(&policy, &[RULE]).expect("it compiles"));
        vm.set_data(data(workload)).expect("the data does not clash with the rule");

        let inputs = workload.requests.iter().map(|request| {
            Value::from(json!({
                "agent": workload.agents[request.agent].name,
                "kind": workload.kinds[request.kind].name,
                "tool": workload.tools[request.tool],
            }))
        });
        Self { vm, inputs: inputs.collect() }
    }

    /// Answers one request.
    pub fn admit(&mut self, position: usize) -> bool {
        self.vm.set_input(self.inputs[position].clone());
        matches!(self.vm.execute(), Ok(Value::Bool(true)))
    }
}

fn data(workload: &Workload) -> Value {
    let agents = workload.agents.iter().map(|agent| {
        let tools: Map<_, _> =
            workload.granted(agent).map(|tool| (tool.into(), true.into())).collect();
        let fields = json!({
            "rank": agent.rank, "stopped": agent.stopped, "active": agent.active, "tools": tools,
        });
        (agent.name.clone(), fields)
    });
    let min_ranks = workload.kinds.iter().map(|kind| (kind.name.clone(), kind.min_rank.into()));
    json!({ "agents": Map::from_iter(agents), "min_ranks": Map::from_iter(min_ranks) }).into()
}

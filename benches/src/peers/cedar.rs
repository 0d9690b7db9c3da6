//! Cedar, with one policy over entity attributes. It only answers: there is no ticket and no budget.

use cedar_policy::{
    Authorizer, Context, Decision, Entities, EntityUid, PolicySet, Request, RestrictedExpression,
};
use serde_json::json;

use crate::workload::Workload;

const POLICY: &str = "
permit (principal, action, resource) when {
    !principal.stopped &&
    principal.active &&
    principal.rank >= resource.min_rank &&
    principal.tools.contains(context.tool)
};
";

/// The parsed policy and entities, with each request built.
pub struct Cedar {
    authorizer: Authorizer,
    policies: PolicySet,
    entities: Entities,
    requests: Vec<Request>,
}

impl Cedar {
    /// Parses the policy and loads the workload.
    pub fn new(workload: &Workload) -> Self {
        let requests = workload.requests.iter().map(|request| {
            let tool = RestrictedExpression::new_string(workload.tools[request.tool].clone());
            Request::new(
                uid("Agent", &workload.agents[request.agent].name),
                uid("Action", "admit"),
                uid("Kind", &workload.kinds[request.kind].name),
                Context::from_pairs([("tool".into(), tool)]).expect("one key"),
                None,
            )
            .expect("there is no schema to break")
        });
        Self {
            authorizer: Authorizer::new(),
            policies: POLICY.parse().expect("the policy parses"),
            entities: entities(workload),
            requests: requests.collect(),
        }
    }

    /// Answers one request.
    pub fn admit(&self, position: usize) -> bool {
        let request = &self.requests[position];
        let response = self.authorizer.is_authorized(request, &self.policies, &self.entities);
        response.decision() == Decision::Allow
    }
}

fn entities(workload: &Workload) -> Entities {
    let entity = |of: &str, id: &str, attrs| json!({ "uid": { "type": of, "id": id }, "attrs": attrs, "parents": [] });
    let agents = workload.agents.iter().map(|agent| {
        let tools: Vec<_> = workload.granted(agent).collect();
        let attrs = json!({
            "rank": agent.rank, "stopped": agent.stopped, "active": agent.active, "tools": tools,
        });
        entity("Agent", &agent.name, attrs)
    });
    let kinds = workload.kinds.iter();
    let kinds = kinds.map(|kind| entity("Kind", &kind.name, json!({ "min_rank": kind.min_rank })));
    Entities::from_json_value(agents.chain(kinds).collect(), None).expect("the entities parse")
}

fn uid(of: &str, id: &str) -> EntityUid {
    format!("{of}::\"{id}\"").parse().expect("a plain name")
}

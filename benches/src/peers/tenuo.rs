//! Tenuo: a chain of signed warrants, and a proof from their holder with each call.
//!
//! The proofs are signed beforehand, so only the checker's side is timed.

use std::collections::HashMap;
use std::time::Duration;

use tenuo::constraints::{ConstraintSet, ConstraintValue};
use tenuo::crypto::{Signature, SigningKey};
use tenuo::planes::Authorizer;
use tenuo::warrant::Warrant;

use crate::workload::{Agent, Workload};

const TTL: Duration = Duration::from_secs(3600);

/// A chain for one agent's tools, and a proof for each tool.
///
/// A proof from an earlier 30-second window costs Tenuo a second signature check, and soon fails:
/// build this just before each use.
pub struct Tenuo {
    authorizer: Authorizer,
    chain: Vec<Warrant>,
    calls: Vec<(String, Signature)>,
    no_arguments: HashMap<String, ConstraintValue>,
}

impl Tenuo {
    /// Issues a chain of `links` warrants, each to a new holder, and verifies it.
    pub fn new(workload: &Workload, agent: &Agent, links: usize) -> Self {
        let issuer = SigningKey::generate();
        let mut holder = SigningKey::generate();
        let root = workload
            .granted(agent)
            .fold(Warrant::builder(), |root, tool| root.capability(tool, ConstraintSet::new()));
        let root = root.ttl(TTL).holder(holder.public_key()).build(&issuer);
        let mut chain = vec![root.expect("the root is signed")];
        for parent in 0..links - 1 {
            let next = SigningKey::generate();
            let child = chain[parent].attenuate().inherit_all().holder(next.public_key());
            chain.push(child.build(&holder).expect("the child is no wider"));
            holder = next;
        }
        let authorizer = Authorizer::new().with_trusted_root(issuer.public_key());
        authorizer.verify_chain(&chain).expect("the chain verifies");

        let no_arguments = HashMap::new();
        let calls = workload.tools.iter().map(|tool| {
            let proof = chain[links - 1].sign(&holder, tool, &no_arguments);
            (tool.clone(), proof.expect("the proof is signed"))
        });
        Self { authorizer, calls: calls.collect(), chain, no_arguments }
    }

    /// Checks a tool and its proof against the last warrant of the chain, which was verified once.
    pub fn check(&self, tool: usize) -> bool {
        let (tool, proof) = &self.calls[tool];
        let leaf = self.chain.last();
        leaf.is_some_and(|leaf| leaf.authorize(tool, &self.no_arguments, Some(proof)).is_ok())
    }

    /// Verifies the whole chain, already parsed, and checks a tool and its proof.
    pub fn verify_and_check(&self, tool: usize) -> bool {
        let (tool, proof) = &self.calls[tool];
        self.authorizer.check_chain(&self.chain, tool, &self.no_arguments, Some(proof), &[]).is_ok()
    }
}

//! Biscuit: a signed bearer token, which needs no live gate to check.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use biscuit_auth::builder::Term;
use biscuit_auth::macros::{authorizer, biscuit, block};
use biscuit_auth::{AuthorizerBuilder, AuthorizerLimits, KeyPair, PublicKey};

use crate::workload::{Agent, Workload};

const TTL: Duration = Duration::from_secs(3600);

/// A token for one agent's tools, and an authorizer prepared for each tool.
pub struct Biscuit {
    root: PublicKey,
    token: biscuit_auth::Biscuit,
    wire: Vec<u8>,
    authorizers: Vec<AuthorizerBuilder>,
}

impl Biscuit {
    /// Issues a token of `links` blocks. The first names the tools; the rest add only an expiry.
    pub fn new(workload: &Workload, agent: &Agent, links: usize) -> Self {
        let key = KeyPair::new();
        let expiry = SystemTime::now() + TTL;
        let tools: BTreeSet<Term> = workload.granted(agent).map(Term::from).collect();
        let first =
            biscuit!("check if tool($t), time($now), {tools}.contains($t), $now < {expiry};");
        let mut token = first.build(&key).expect("the token is signed");
        for _ in 1..links {
            let link = block!("check if time($now), $now < {expiry};");
            token = token.append(link).expect("the token is not sealed");
        }

        // The default, a millisecond, turns a pause of the thread into a denial.
        let limits = AuthorizerLimits { max_time: TTL, ..AuthorizerLimits::default() };
        let authorizers = workload.tools.iter().map(|tool| {
            authorizer!("tool({tool}); allow if true;", tool = tool.as_str())
                .set_limits(limits.clone())
        });
        Self {
            root: key.public(),
            wire: token.to_vec().expect("the token encodes"),
            token,
            authorizers: authorizers.collect(),
        }
    }

    /// Checks a tool against the token, whose signatures were verified once.
    pub fn check(&self, tool: usize) -> bool {
        self.authorize(&self.token, tool)
    }

    /// Parses the token, verifies every signature, and checks a tool.
    pub fn verify_and_check(&self, tool: usize) -> bool {
        biscuit_auth::Biscuit::from(&self.wire, self.root)
            .is_ok_and(|token| self.authorize(&token, tool))
    }

    fn authorize(&self, token: &biscuit_auth::Biscuit, tool: usize) -> bool {
        let authorizer = self.authorizers[tool].clone().time().build(token);
        authorizer.and_then(|mut authorizer| authorizer.authorize()).is_ok()
    }
}

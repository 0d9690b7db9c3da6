//! tokio-util's `CancellationToken`: revocation that cascades, with no scope, expiry or record.

use tokio_util::sync::CancellationToken;

use crate::workload::REQUESTS;

/// A root token and descendants of it.
pub struct Family {
    root: CancellationToken,
    leaves: Vec<CancellationToken>,
    // Dropping a token hands its children to its parent, which would flatten the chains.
    _ancestors: Vec<CancellationToken>,
}

impl Family {
    /// [`REQUESTS`] separate chains under the root, each of `depth` tokens.
    pub fn chains(depth: usize) -> Self {
        let root = CancellationToken::new();
        let mut leaves: Vec<_> = (0..REQUESTS).map(|_| root.child_token()).collect();
        let mut ancestors = Vec::new();
        for _ in 1..depth {
            let children = leaves.iter().map(CancellationToken::child_token).collect();
            ancestors.extend(std::mem::replace(&mut leaves, children));
        }
        Self { root, leaves, _ancestors: ancestors }
    }

    /// `count` children directly under the root.
    pub fn children(count: usize) -> Self {
        let root = CancellationToken::new();
        let leaves = (0..count).map(|_| root.child_token()).collect();
        Self { root, leaves, _ancestors: Vec::new() }
    }

    /// The tokens to check, with `is_cancelled`.
    pub fn leaves(&self) -> &[CancellationToken] {
        &self.leaves
    }

    /// Cancels the root and every descendant.
    pub fn revoke(&self) {
        self.root.cancel();
    }
}

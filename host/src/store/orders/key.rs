//! The secret that an order must be signed with to give authority.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::error::Error;

const LEAST_BYTES: usize = 16;

/// The secret that a store's owner and its operator share. Keep it where no agent can read it.
#[derive(Clone)]
pub struct OperatorKey(Hmac<Sha256>);

impl OperatorKey {
    /// A key of at least 16 bytes. Space around it, and a byte order mark, are no part of it, so
    /// that the contents of a key's file will do however it was saved.
    pub fn new(secret: &[u8]) -> Result<Self, Error> {
        let text = encoding_rs::Encoding::for_bom(secret)
            .map(|(encoding, _)| encoding.decode_with_bom_removal(secret))
            .filter(|&(_, is_malformed)| !is_malformed);
        let secret = text.as_ref().map_or(secret, |(text, _)| text.as_bytes()).trim_ascii();
        match Hmac::new_from_slice(secret) {
            Ok(mac) if secret.len() >= LEAST_BYTES => Ok(Self(mac)),
            _ => Err(Error::invalid(format!(
                "an operator key has at least {LEAST_BYTES} bytes; `workticket keygen` makes one"
            ))),
        }
    }

    pub(crate) fn sign(&self, run: &str, line: &str) -> String {
        hex::encode(self.over(run, line).finalize().into_bytes())
    }

    pub(crate) fn has_signed(&self, run: &str, line: &str, signature: &str) -> bool {
        hex::decode(signature).is_ok_and(|tag| self.over(run, line).verify_slice(&tag).is_ok())
    }

    fn over(&self, run: &str, line: &str) -> Hmac<Sha256> {
        self.0.clone().chain_update(format!("workticket order\n{run}\n{line}"))
    }
}

impl fmt::Debug for OperatorKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OperatorKey").finish_non_exhaustive()
    }
}

//! The secret that both ends share. It is never sent: each end proves with an HMAC that it has it.

use std::path::Path;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::os::text;

const MAX_BYTES: u64 = 4 << 10;

#[derive(Clone)]
pub struct AuthToken(String);

impl AuthToken {
    /// Reads the token from a file, ignoring leading and trailing white space.
    pub fn read(path: &Path) -> Result<Self, String> {
        let fault = |message| format!("the token file {}: {message}", path.display());
        match text::read(path, MAX_BYTES).map_err(fault)?.trim() {
            "" => Err(fault("it is empty; fill it with `head -c 24 /dev/urandom | base64`".into())),
            // Invalid bytes all decode to U+FFFD, so different files would give the same token.
            token if token.contains(char::REPLACEMENT_CHARACTER) => {
                Err(fault("it is not text; fill it with `head -c 24 /dev/urandom | base64`".into()))
            }
            token => Ok(Self(token.into())),
        }
    }

    /// Reads the token from an environment variable. Returns `None` if the variable is not set.
    pub fn from_variable(name: &str) -> Result<Option<Self>, String> {
        let Some(value) = std::env::var_os(name) else { return Ok(None) };
        let token = value.to_str().map(str::trim).filter(|token| !token.is_empty());
        let fault = || format!("{name} is empty or is not text; unset it, or set it to a secret");
        token.map(|token| Some(Self::of(token))).ok_or_else(fault)
    }

    pub(crate) fn random() -> crate::Result<Self> {
        Ok(Self(format!(
            "{:016x}{:016x}",
            crate::os::random::random()?,
            crate::os::random::random()?
        )))
    }

    pub(crate) fn of(text: &str) -> Self {
        Self(text.into())
    }

    pub(crate) fn reveal(&self) -> &str {
        &self.0
    }

    fn code(&self, challenge: &[u8]) -> Hmac<Sha256> {
        let code = Hmac::new_from_slice(self.0.as_bytes()).expect("HMAC takes a key of any length");
        code.chain_update(challenge)
    }

    pub(super) fn prove(&self, challenge: &[u8]) -> Vec<u8> {
        self.code(challenge).finalize().into_bytes().to_vec()
    }

    /// Checks a proof in constant time.
    pub(super) fn accepts(&self, challenge: &[u8], proof: &[u8]) -> bool {
        self.code(challenge).verify_slice(proof).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(bytes: &[u8]) -> Result<AuthToken, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        AuthToken::read(file.path())
    }

    #[test]
    fn a_proof_fits_one_token_and_one_challenge() {
        let token = saved(b"sesame").unwrap();
        let proof = saved(b"\xef\xbb\xbf sesame\r\n\r\n").unwrap().prove(b"first");
        assert!(token.accepts(b"first", &proof));
        assert!(!token.accepts(b"second", &proof) && !token.accepts(b"first", &[]));
        assert!(!saved(b"Sesame").unwrap().accepts(b"first", &proof));
        assert!(saved(b" \n").err().unwrap().contains("empty"));
        assert!(saved(b"ses\xffame").err().unwrap().contains("not text"));
    }
}

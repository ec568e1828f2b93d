//! The random key with which a home makes the digests of inputs that hold a secret.

use std::{
    fs,
    io::{self, Read, Write},
};

use super::home::Home;

/// It is made at its first use, and only the home's user can read it.
pub fn digest_key(home: &Home) -> io::Result<String> {
    let path = home.state.join("digest-key-v1");
    if !path.exists() {
        let mut key = [0; 32];
        fs::File::open("/dev/urandom")?.read_exact(&mut key)?;
        let mut file = tempfile::NamedTempFile::new_in(&home.state)?;
        file.write_all(hex::encode(key).as_bytes())?;
        // Another run may have been quicker.
        file.persist_noclobber(&path).ok();
    }
    fs::read_to_string(path)
}

//! SHA-256 values, which name every pin, key, file and output.

use std::fmt;
use std::io::{self, Read, Write};
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn of_json(value: &impl Serialize) -> Self {
        Self::of(serde_json::to_vec(value).expect("our types have only string keys"))
    }

    pub fn of_file(path: &Path) -> io::Result<Self> {
        Self::of_copy(fs_err::File::open(path)?, io::sink())
    }

    /// Hashes all that `reader` yields while passing it to `writer`.
    pub fn of_copy(reader: impl Read, writer: impl Write) -> io::Result<Self> {
        let mut hashing = Hashing::new(writer);
        io::copy(&mut io::BufReader::with_capacity(1 << 17, reader), &mut hashing)?;
        Ok(hashing.finish().0)
    }

    /// Enough digits to tell values apart in a message or a folder's name.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

/// Hashes and counts what passes through it to a writer.
pub struct Hashing<W> {
    hasher: Sha256,
    size: u64,
    writer: W,
}

impl<W: Write> Hashing<W> {
    pub fn new(writer: W) -> Self {
        Self { hasher: Sha256::new(), size: 0, writer }
    }

    pub fn finish(self) -> (Digest, u64, W) {
        (Digest(self.hasher.finalize().into()), self.size, self.writer)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.writer.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        formatter.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim().trim_start_matches("sha256:"), &mut bytes)
            .map_err(|_| format!("`{text}` is not a SHA-256, which has 64 hexadecimal digits"))?;
        Ok(Self(bytes))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

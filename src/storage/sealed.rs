//! A temporary copy of an input. In a run that masks, it holds clear values, so it is encrypted
//! with a key that only this process has.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use openssl::symm::{Cipher, Crypter, Mode};

use crate::runtime::trace::redact;

pub struct Sealed<F> {
    file: F,
    key: Option<[u8; 32]>,
    position: u64,
}

impl<F> Sealed<F> {
    /// `file` is empty, and no part of it will be written twice.
    pub fn new(file: F) -> Self {
        Self { file, key: redact::is_masking().then(rand::random), position: 0 }
    }

    /// For what holds no clear value.
    pub fn open(file: F) -> Self {
        Self { file, key: None, position: 0 }
    }

    fn transform(&self, key: &[u8; 32], bytes: &[u8]) -> io::Result<Vec<u8>> {
        transform(key, (self.position / 16).into(), (self.position % 16) as usize, bytes)
    }
}

/// AES in counter mode, which both encrypts and decrypts. It starts `skipped` bytes into a block.
pub fn transform(key: &[u8; 32], block: u128, skipped: usize, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let counter = block.to_be_bytes();
    let mut crypter = Crypter::new(Cipher::aes_256_ctr(), Mode::Encrypt, key, Some(&counter))?;
    let mut out = vec![0; bytes.len() + 32];
    crypter.update(&[0; 16][..skipped], &mut out)?;
    let length = crypter.update(bytes, &mut out)?;
    out.truncate(length);
    Ok(out)
}

impl Sealed<File> {
    /// Another handle, at the start. The two share their place in the file.
    pub fn rewound(&self) -> io::Result<Self> {
        let mut other = Self { file: self.file.try_clone()?, key: self.key, position: 0 };
        other.rewind().map(|()| other)
    }
}

impl<F: Read> Read for Sealed<F> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        if let Some(key) = &self.key {
            let clear = self.transform(key, &buffer[..count])?;
            buffer[..count].copy_from_slice(&clear);
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl<F: Write> Write for Sealed<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = match &self.key {
            Some(key) => self.file.write(&self.transform(key, bytes)?)?,
            None => self.file.write(bytes)?,
        };
        self.position += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl<F: Seek> Seek for Sealed<F> {
    #[inline]
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = self.file.seek(to)?;
        Ok(self.position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_reads_back_and_none_is_clear() {
        let text = b"0123456789".repeat(10);
        let mut sealed = Sealed { key: Some([7; 32]), ..Sealed::open(io::Cursor::new(Vec::new())) };
        text.chunks(7).for_each(|part| sealed.write_all(part).unwrap());
        assert!(!sealed.file.get_ref().windows(4).any(|part| part == b"0123"));
        for start in [0, 1, 16, 37] {
            let mut rest = Vec::new();
            sealed.seek(SeekFrom::Start(start as u64)).and(sealed.read_to_end(&mut rest)).unwrap();
            assert_eq!(rest, text[start..]);
        }
    }
}

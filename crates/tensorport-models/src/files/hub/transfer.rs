//! Bringing one file's bytes to disk, from where an earlier attempt stopped.

use super::api::stray_404;
use super::blob::Blob;
use super::client::{Client, Response, describe, header};
use super::retry::{Backoff, Failure};
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

pub(super) struct Transfer<'a> {
    pub(super) client: &'a Client,
    pub(super) url: &'a str,
    pub(super) blob: Blob,
    /// The file that grows. It outlives a failure, so that the next run resumes.
    pub(super) partial: &'a Path,
    /// Takes the bytes done, and their total.
    pub(super) report: &'a dyn Fn(u64, u64),
}

impl Transfer<'_> {
    /// Succeeds once the partial file is whole, and has the blob's size and hash.
    pub(super) fn run(mut self) -> Result<(), Failure> {
        // A second try, since the fault may lie in the bytes that an earlier run left.
        for _ in 0..2 {
            self.complete()?;
            if self
                .blob
                .matches(self.partial)
                .map_err(Failure::at(self.partial))?
            {
                return Ok(());
            }
            self.discard()?;
        }
        Err(Failure::permanent(
            "what arrived does not have the size and hash that the hub gives",
        ))
    }

    fn complete(&mut self) -> Result<(), Failure> {
        let (mut backoff, mut furthest) = (Backoff::default(), self.length());
        while let Err(failure) = self.resume() {
            // A poor connection gets there in the end, if each attempt gains ground.
            if self.length() > furthest {
                (backoff, furthest) = (Backoff::default(), self.length());
            }
            backoff.wait(failure)?;
        }
        Ok(())
    }

    fn resume(&mut self) -> Result<(), Failure> {
        let offset = self.length();
        if offset > 0 && self.blob.size.is_some_and(|size| offset >= size) {
            return Ok(());
        }
        let response = self.client.get(self.url, offset)?;
        let (start, size) = match (response.status().as_u16(), content_range(&response)) {
            // The whole file, also from a server that ignores ranges.
            (200, _) => (0, response.body().content_length()),
            (206, Some((start, size))) if start <= offset => (start, size),
            (206 | 416, _) => {
                self.discard()?;
                return Err(Failure::transient("the server cannot resume the download"));
            }
            (404, _) => return Err(stray_404()),
            _ => {
                return Err(Failure::permanent(format!(
                    "the answer is {}",
                    response.status()
                )));
            }
        };
        if let Some((size, expected)) = size.zip(self.blob.size).filter(|(a, b)| a != b) {
            return Err(Failure::transient(format!(
                "the answer has {size} bytes, not {expected}"
            )));
        }
        self.blob.size = self.blob.size.or(size);
        if !self.blob.is_checkable() {
            return Err(Failure::permanent(
                "the hub gives neither its size nor its hash",
            ));
        }
        self.receive(response.into_body().into_reader(), start)
    }

    fn receive(&self, body: impl Read, mut done: u64) -> Result<(), Failure> {
        let unwritable = Failure::at(self.partial);
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(done == 0)
            .open(self.partial);
        let mut file = file.map_err(&unwritable)?;
        file.seek(SeekFrom::Start(done)).map_err(&unwritable)?;
        let stopped = |why| Failure::transient(format!("the download stopped: {why}"));
        let size = self.blob.size;
        // One byte more shows that an answer is too long, without filling the disk with it.
        let mut body = body.take(
            size.unwrap_or(u64::MAX)
                .saturating_sub(done)
                .saturating_add(1),
        );
        let mut buffer = vec![0; 1 << 16];
        loop {
            (self.report)(done, size.unwrap_or(done));
            match body
                .read(&mut buffer)
                .map_err(|error| stopped(describe(error.into())))?
            {
                0 if self.blob.allows_size(done) => return file.sync_all().map_err(unwritable),
                0 => return Err(stopped("the answer has the wrong length".into())),
                count => {
                    file.write_all(&buffer[..count]).map_err(&unwritable)?;
                    done += count as u64;
                }
            }
        }
    }

    fn length(&self) -> u64 {
        fs::metadata(self.partial).map_or(0, |metadata| metadata.len())
    }

    fn discard(&self) -> Result<(), Failure> {
        fs::write(self.partial, "").map_err(Failure::at(self.partial))
    }
}

/// The start and the total in `Content-Range: bytes 10-99/100`.
fn content_range(response: &Response) -> Option<(u64, Option<u64>)> {
    let (start, rest) = header(response, "content-range")?
        .strip_prefix("bytes ")?
        .split_once('-')?;
    Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
}

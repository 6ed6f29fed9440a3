//! Compresses a response's body as it streams, with Brotli or gzip.

use std::io::{self, Write};
use std::task::{Context, Poll, ready};

use brotli::CompressorWriter;
use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, VARY};
use http::{HeaderValue, Response};
use postern_core::policy::Variables;
use postern_core::request::{accepts_encoding, declared_length, has_token};
use postern_core::spec::{Compression, ContentCoding, Reason};

use super::representation;
use crate::net::body::{Next, Part};
use crate::net::yielding::Slices;
use crate::upstream::UpstreamBody;

/// Compressed in one go. At gzip's level 9, the worst data takes about a millisecond for this much.
const PIECE_BYTES: usize = 2048;
/// Higher levels work in steps that would hold the worker's other requests up.
const MAX_BROTLI_LEVEL: u32 = 6;
/// 256 KiB. A response holds several times its window.
const BROTLI_WINDOW_BITS: u32 = 18;

pub struct Compressor {
    encoder: Encoder,
    /// Taken from the source, and not yet compressed.
    held: Bytes,
    slices: Slices,
    has_unflushed: bool,
    /// What ended the source, to follow our last bytes.
    end: Option<Option<Part>>,
}

enum Encoder {
    Brotli(Box<CompressorWriter<Vec<u8>>>),
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Finished(Vec<u8>),
}

impl Compressor {
    /// Also edits the response's headers to match.
    pub fn new(
        compression: &Compression,
        variables: &Variables<'_>,
        response: &mut Response<UpstreamBody>,
    ) -> Option<Self> {
        let is_eligible = matches!(response.status().as_u16(), 200 | 403 | 404);
        let headers = response.headers_mut();
        if !is_eligible || headers.contains_key(CONTENT_ENCODING) {
            return None;
        }
        let applies = |coding: &&ContentCoding| {
            declared_length(headers).is_none_or(|length| length >= coding.min_bytes)
                && representation::has_type(headers, coding.types.as_deref())
        };
        let codings = [("br", &compression.brotli), ("gzip", &compression.gzip)];
        let codings =
            codings.map(|(name, coding)| coding.as_ref().filter(applies).map(|coding| (name, coding)));
        if codings.iter().flatten().any(|(_, coding)| coding.varies)
            && !has_token(headers, &VARY, b"accept-encoding")
        {
            headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
        }
        let (name, coding) = codings.into_iter().flatten().find(|(name, coding)| {
            // The backend's copy may have been removed, so that it leaves the compressing to us.
            accepts_encoding(variables.request.client_headers(), name)
                && coding.unless.iter().all(|condition| variables.holds(condition) == Ok(false))
        })?;
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static(name));
        headers.remove(CONTENT_LENGTH);
        headers.remove(ACCEPT_RANGES);
        representation::weaken_etag(headers);
        let encoder = match name {
            "br" => {
                let level = coding.level.min(MAX_BROTLI_LEVEL);
                Encoder::Brotli(Box::new(CompressorWriter::new(
                    Vec::new(),
                    PIECE_BYTES,
                    level,
                    BROTLI_WINDOW_BITS,
                )))
            }
            _ => Encoder::Gzip(Box::new(GzEncoder::new(Vec::new(), flate2::Compression::new(coding.level)))),
        };
        Some(Self { encoder, held: Bytes::new(), slices: Slices::default(), has_unflushed: false, end: None })
    }

    pub fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        mut source: impl FnMut(&mut Context<'_>) -> Poll<Next>,
    ) -> Poll<Next> {
        while self.encoder.output().is_empty() {
            if let Some(end) = &mut self.end {
                return Poll::Ready(Ok(end.take()));
            }
            if !self.held.is_empty() {
                ready!(self.slices.poll_ready(cx));
                let piece = self.held.split_to(self.held.len().min(PIECE_BYTES));
                self.slices
                    .spend(|| self.encoder.writer().write_all(&piece))
                    .map_err(|_| Reason::BadResponse)?;
                continue;
            }
            let written = match source(cx)? {
                Poll::Ready(Some(Part::Data(data))) => {
                    (self.held, self.has_unflushed) = (data, true);
                    Ok(())
                }
                Poll::Ready(end) => {
                    self.end = Some(end);
                    self.encoder.finish()
                }
                // Whenever the backend pauses, so that no event of a stream is held back.
                Poll::Pending if std::mem::take(&mut self.has_unflushed) => self.encoder.writer().flush(),
                Poll::Pending => return Poll::Pending,
            };
            written.map_err(|_| Reason::BadResponse)?;
        }
        Poll::Ready(Ok(Some(Part::Data(std::mem::take(self.encoder.output()).into()))))
    }
}

impl Encoder {
    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Brotli(encoder) => encoder,
            Self::Gzip(encoder) => encoder,
            Self::Finished(output) => output,
        }
    }

    fn output(&mut self) -> &mut Vec<u8> {
        match self {
            Self::Brotli(encoder) => encoder.get_mut(),
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Finished(output) => output,
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        *self = Self::Finished(match std::mem::replace(self, Self::Finished(Vec::new())) {
            Self::Brotli(encoder) => encoder.into_inner(),
            Self::Gzip(encoder) => encoder.finish()?,
            Self::Finished(output) => output,
        });
        Ok(())
    }
}
